//go:build integration

package clients

import (
	"context"
	"os/exec"
	"testing"

	"github.com/varvelog/varve/test/harness/kafka"
)

// Client is one client library in one configuration.
type Client struct {
	Name string
	// Codecs lists the compression codecs that it has.
	Codecs []string
	// Members is how many members one consuming process adds to its group.
	Members int
	// Transactions says whether its program has the transact command.
	Transactions bool
	// ClientIDSetting is its name for the setting that holds the client id.
	ClientIDSetting string

	groupSettings Settings
	// install returns a function that makes the command for one run.
	install func(testing.TB) launcher
	// stopsOnSignal marks a consumer that does not watch its input.
	stopsOnSignal bool
}

type launcher func(ctx context.Context, command string, options, settings Settings) *exec.Cmd

// All returns every client of the suite.
func All() []Client {
	codecs := []string{"gzip", "snappy", "lz4", "zstd"}
	kip848 := Settings{"group.protocol": "consumer"}
	// The Java client needs Jackson and jose4j only to log in with a token.
	java := installJava("JavaClient", []string{"current"}, kafka.Clients,
		"com.fasterxml.jackson.core:jackson-databind:2.21.7", "org.bitbucket.b_c:jose4j:0.9.6")
	oldJava := installJava("JavaClient", []string{"old"}, "org.apache.kafka:kafka-clients:1.0.1")
	spring := installJava("SpringClient", []string{"current", "spring"},
		"org.springframework.kafka:spring-kafka:4.2.1", kafka.Clients)
	confluent := installPython("confluent_client.py")

	all := []Client{
		{Name: "java", install: java, Codecs: codecs, Transactions: true},
		{Name: "java-kip848", install: java, Codecs: codecs, groupSettings: kip848},
		{Name: "java-1.0", install: oldJava, Codecs: codecs[:3]},
		{Name: "spring", install: spring, Codecs: codecs, Members: 2},
		{Name: "kcat", install: installKcat, Codecs: codecs, stopsOnSignal: true},
		{Name: "confluent-kafka", install: confluent, Codecs: codecs, Transactions: true},
		{Name: "confluent-kafka-kip848", install: confluent, Codecs: codecs, groupSettings: kip848},
		{
			Name:            "kafka-python",
			install:         installPython("kafka_python_client.py"),
			Codecs:          codecs,
			ClientIDSetting: "client_id",
		},
		{Name: "kafkajs", install: installKafkaJS, Codecs: codecs[:1], Transactions: true, ClientIDSetting: "clientId"},
		{Name: "franz-go", install: installGo("franzgo"), Codecs: codecs, Transactions: true},
		{Name: "sarama", install: installGo("sarama"), Codecs: codecs, Transactions: true},
		{Name: "kafka-go", install: installGo("kafkago"), Codecs: codecs},
	}
	for i := range all {
		all[i].Members = max(all[i].Members, 1)
		if all[i].ClientIDSetting == "" {
			all[i].ClientIDSetting = "client.id"
		}
	}
	return all
}
