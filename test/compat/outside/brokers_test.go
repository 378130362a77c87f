//go:build outside && linux

package outside

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

// kafka-go's tests have these addresses and users written into them.
const (
	plainAddr = "localhost:9092"
	loginAddr = "localhost:9093"
)

type user struct {
	name, password string
	mechanism      kadm.ScramMechanism
}

var (
	plainUser = user{"adminplain", "admin-secret", kadm.ScramSha512}
	scram256  = user{"adminscram256", "admin-secret-256", kadm.ScramSha256}
	scram512  = user{"adminscram512", "admin-secret-512", kadm.ScramSha512}

	superUsers = "User:ANONYMOUS;User:" + strings.Join([]string{plainUser.name, scram256.name, scram512.name}, ";User:")
)

const (
	onKafka = "Kafka"
	onVarve = "Varve"
)

var starters = map[string]func(*testing.T){onKafka: startKafka, onVarve: startVarve}

func startVarve(t *testing.T) {
	harness.StartCluster(t, harness.Options{Flags: []string{
		"--listen", plainAddr, "--listen", "SASL_PLAINTEXT://" + loginAddr,
		"--acls", "--super-user", superUsers,
	}})
	createUsers(t)
}

func startKafka(t *testing.T) {
	const (
		modules   = "org.apache.kafka.common.security."
		listeners = ",PLAIN://" + plainAddr + ",LOGIN://" + loginAddr
	)
	kafka.Start(t, map[string]string{
		"listeners":            "PLAINTEXT://$ADDR,CONTROLLER://$CONTROLLER" + listeners,
		"advertised.listeners": "PLAINTEXT://$ADDR" + listeners,
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT," +
			"PLAIN:PLAINTEXT,LOGIN:SASL_PLAINTEXT",
		"authorizer.class.name":   "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":             superUsers,
		"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",

		"listener.name.login.plain.sasl.jaas.config": modules + "plain.PlainLoginModule required user_" +
			plainUser.name + `="` + plainUser.password + `";`,
		"listener.name.login.scram-sha-256.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
		"listener.name.login.scram-sha-512.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
		"listener.name.login.oauthbearer.sasl.jaas.config": modules + `oauthbearer.OAuthBearerLoginModule required ` +
			`unsecuredLoginStringClaim_sub="admin";`,

		// This is the default of both brokers, and kafka-go's tests depend on it.
		"group.initial.rebalance.delay.ms": "3000",
		// As in franz-go's own CI.
		"group.share.delivery.count.limit":             "10",
		"share.coordinator.state.topic.num.partitions": "5",
	})
	createUsers(t)
}

// createUsers returns once the last of the users can log in.
func createUsers(t *testing.T) {
	var upserts []kadm.UpsertSCRAM
	for _, u := range []user{plainUser, scram256, scram512} {
		upserts = append(upserts,
			kadm.UpsertSCRAM{User: u.name, Password: u.password, Mechanism: u.mechanism, Iterations: 4096})
	}
	altered, err := kadm.NewClient(connect(t, plainAddr)).AlterUserSCRAMs(harness.Context(t), nil, upserts)
	if err == nil {
		err = altered.Error()
	}
	if err != nil {
		t.Fatalf("create the users: %v", err)
	}
	client := connect(t, loginAddr,
		kgo.SASL(scram.Auth{User: scram512.name, Pass: scram512.password}.AsSha512Mechanism()))
	harness.Eventually(t, "a login", func() bool { return client.Ping(t.Context()) == nil })
}

func connect(t *testing.T, addr string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(addr))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}
