//go:build integration

package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestStartAppliesProperties(t *testing.T) {
	server := Start(t, map[string]string{"num.partitions": "3"})
	client, err := kgo.NewClient(kgo.SeedBrokers(server.Addr()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	created, err := kadm.NewClient(client).CreateTopic(t.Context(), -1, -1, nil, "events")
	if err != nil || created.NumPartitions != 3 {
		t.Fatalf("CreateTopic = %d partitions, %v; want 3", created.NumPartitions, err)
	}
}
