package console_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestAPartitionWithNoCommitHasNoLag(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	seed, tab := newSeeder(t, b), openTab(t, b)
	seed.orders()
	b.Client(kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("fresh"), kgo.ClientID("reader"), kgo.DisableAutoCommit())
	tab.await("/group?name=fresh", "orders / 0 reader").want(200, "Lag 0", "orders / 0 reader none 3 unknown")
	tab.get("/groups").want(200, "fresh Stable orders 1 0")
}

func TestAPartitionBehindAnOpenTransactionIsNotCalledEmpty(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	plain, teller, tab := newSeeder(t, b), newSeeder(t, b, kgo.TransactionalID("teller")), openTab(t, b)
	plain.topic("orders", 1)
	must.Succeed(t, teller.client.BeginTransaction())
	teller.produce(&kgo.Record{Topic: "orders", Value: []byte("still-open")})
	plain.produce(&kgo.Record{Topic: "orders", Value: []byte("held-back")})
	plain.produce(&kgo.Record{Topic: "orders", Value: []byte("held-back")})

	wrong := []string{"No records yet", "No offsets to read", "is empty", "ends before", "still-open", "held-back"}
	for query, status := range map[string]int{
		"": 200, "&follow=1": 200, "&offset=0": 200, "&time=1h+ago": 200,
		"&offset=2": 404, "&offset=3": 404, "&record=0": 404,
	} {
		tab.get("/records?topic=orders"+query).want(status, "Behind an open transaction").without(wrong...)
	}
	tab.get("/records?topic=orders").want(200, "3 behind an open transaction")
	tab.get("/records?topic=orders&offset=9").want(404, "holds offsets 0 to 2").without(wrong...)

	must.Succeed(t, teller.client.EndTransaction(t.Context(), kgo.TryCommit))
	tab.await("/records?topic=orders", "held-back").without("open transaction")
}
