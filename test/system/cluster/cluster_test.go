//go:build integration

package cluster

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

var addressModes = []struct {
	name       string
	oneAddress bool
}{{"direct", false}, {"haproxy", true}}

// awaitSpread waits until that many brokers lead all partitions, in equal shares.
func awaitSpread(t testing.TB, c *harness.Cluster, brokers int) {
	t.Helper()
	harness.Eventually(t, "partitions to spread evenly", func() bool {
		time.Sleep(80 * time.Millisecond) // Each query costs a connection.
		return c.QueryInt(`
SELECT (count(*) = $1 AND max(led) - min(led) <= 1 AND NOT bool_or(fenced))::int
  FROM (SELECT leader, count(*) AS led FROM partitions GROUP BY leader) shares
  JOIN sessions ON id = leader`, brokers) == 1
	})
}

// awaitWatched waits until each broker has a standing connection to every other.
func awaitWatched(c *harness.Cluster) {
	for _, broker := range c.Brokers {
		broker.WaitUntil("to watch the others", func() bool {
			return int(broker.Metrics()["varve_watched_peers"]) == len(c.Brokers)-1
		})
	}
}

// produceToEach writes a record to each of the partitions, and waits for them all.
func produceToEach(t testing.TB, client *kgo.Client, topic string, partitions int32) {
	t.Helper()
	records := make([]*kgo.Record, partitions)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(i), Value: []byte("layer")}
	}
	if err := client.ProduceSync(harness.Context(t), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func byHand() kgo.Opt { return kgo.RecordPartitioner(kgo.ManualPartitioner()) }

func TestAFrozenBrokerKeepsItsLeaseAndAKilledOneDoesNot(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{Brokers: 2, Flags: []string{"--lease", "5s"}})
	watcher, other := c.Brokers[0], c.Brokers[1]
	requireFences := func(late, early int) {
		t.Helper()
		watcher.WaitUntil("to fence the other", func() bool {
			return strings.Count(watcher.Log(), "fenced a session") == late+early
		})
		if got := strings.Count(watcher.Log(), "its process has died"); got != early {
			t.Fatalf("%d fences were early, want %d", got, early)
		}
	}
	awaitWatched(c)
	other.Pause()
	requireFences(1, 0)
	watcher.WaitUntil("to drop its connection", func() bool { return watcher.Metrics()["varve_watched_peers"] == 0 })
	other.Resume()
	awaitWatched(c)
	other.Kill()
	requireFences(1, 1)
}

func TestPostgresOutageMovesNothing(t *testing.T) {
	t.Parallel()
	for _, mode := range addressModes {
		t.Run(mode.name, func(t *testing.T) {
			t.Parallel()
			testPostgresOutage(t, mode.oneAddress)
		})
	}
}

func testPostgresOutage(t *testing.T, oneAddress bool) {
	const (
		partitions = 12
		lease      = 3 * time.Second
		epochsSQL  = `SELECT (SELECT sum(leader_epoch) FROM partitions) + (SELECT sum(leader_epoch) FROM group_shards)`
	)
	c := harness.StartCluster(t,
		harness.Options{Brokers: 3, OneAddress: oneAddress, Flags: []string{"--lease", lease.String()}})
	c.Brokers[0].CreateTopic("events", partitions)
	client := c.Brokers[0].Client(byHand(), kgo.SeedBrokers(c.Seeds()...))
	produceToEach(t, client, "events", partitions)
	late := c.Brokers[0].Client(byHand(), kgo.SeedBrokers(c.Seeds()...))
	produceToEach(t, late, "events", partitions)
	awaitSpread(t, c, 3)
	harness.Eventually(t, "group shards to spread", func() bool {
		return c.QueryInt(
			`SELECT max(led) FROM (SELECT count(*) AS led FROM group_shards GROUP BY leader) shares`,
		) == 22
	})
	epochs := c.QueryInt(epochsSQL)
	awaitWatched(c)

	c.Postgres.Crash()
	const sent = 2
	acknowledged := make(chan error, sent)
	send := func(client *kgo.Client, partition int32) {
		client.Produce(t.Context(), &kgo.Record{Topic: "events", Partition: partition},
			func(_ *kgo.Record, err error) { acknowledged <- err })
	}
	send(client, 0)
	for _, broker := range c.Brokers {
		broker.WaitUntil("to outlast its lease", func() bool { return !broker.Ready() })
		if n := strings.Count(broker.Log(), "service=postgres error="); n != 1 {
			t.Errorf("a broker logged %d errors for one outage, want 1", n)
		}
	}
	// This client is refused, which makes it ask the brokers for metadata one after the other.
	send(late, 1)
	time.Sleep(lease)
	if len(acknowledged) > 0 {
		t.Fatalf("a producer got the final answer %v while Postgres was down", <-acknowledged)
	}
	c.Postgres.Restart()
	produceToEach(t, client, "events", partitions)
	for range sent {
		if err := <-acknowledged; err != nil {
			t.Errorf("a record sent during the outage: %v", err)
		}
	}

	// No broker fences another during its first lease after the outage, so the test looks after the second.
	harness.Eventually(t, "two leases to pass", func() bool {
		return c.QueryInt(
			`SELECT count(*) FROM sessions WHERE fenced OR lease_expires > pg_postmaster_start_time() + $1::interval`,
			3*lease,
		) >= 3
	})
	if after, sessions := c.QueryInt(epochsSQL), c.QueryInt(`SELECT count(*) FROM sessions`); after != epochs ||
		sessions != 3 {
		t.Errorf("%d leaderships moved and there have been %d sessions, want 0 and 3", after-epochs, sessions)
	}
}
