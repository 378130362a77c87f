package broker_test

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

const lag = "varve_consumer_lag_offsets"

// commit stores a group's offsets in the topic orders, from partition 0 on.
func commit(t *testing.T, b *brokertest.Broker, group string, at ...int64) {
	t.Helper()
	offsets := kadm.Offsets{}
	for partition, offset := range at {
		offsets.AddOffset("orders", int32(partition), offset, -1)
	}
	if err := kadm.NewClient(b.Client()).CommitAllOffsets(t.Context(), group, offsets); err != nil {
		t.Fatal(err)
	}
}

func TestLagIsReportedOnceAndCoversTheJournal(t *testing.T) {
	b := brokertest.Start(t, rarelyCheckpoint)
	createTopic(t, b, "orders", 3)
	five := recordtest.Values("1", "2", "3", "4", "5")
	for partition := range int32(3) {
		produce(t, b.Dial(), "orders", partition, five)
	}
	b.Stop()
	b = b.Restart()
	produce(t, b.Dial(), "orders", 1, five)
	commit(t, b, "billing", 2, 4)
	commit(t, b, "ahead", 99)
	await(t, b, (5-2)+(10-4), lag, "group", "billing", "topic", "orders")
	await(t, b, 0, lag, "group", "ahead")

	brokers := []*brokertest.Broker{b, b.Start(rarelyCheckpoint), b.Start(rarelyCheckpoint)}
	for _, b := range brokers {
		await(t, b, 1, "varve_partitions", "state", "serving")
	}
	// Each broker in turn leaves, so the census has to move.
	for ; len(brokers) > 0; brokers = brokers[1:] {
		brokertest.Eventually(
			t,
			"one broker reports",
			func() bool { return sum(t, brokers, "varve_census_success") == 1 && sum(t, brokers, lag) == 9 },
		)
		brokers[0].Stop()
	}
}

func TestLagGoesWithItsGroupOrTopic(t *testing.T) {
	b := brokertest.Start(t)
	createTopic(t, b, "orders", 1)
	produce(t, b.Dial(), "orders", 0, recordtest.Values("v"))
	for _, group := range []string{"plain", "a\"b\\c\nd", "\xff\x00", "\xfe\x00", strings.Repeat("é", 500)} {
		commit(t, b, group, 0)
	}
	series := func(want int) func() bool {
		return func() bool { return len(metricstest.Scrape(t, b.HTTPAddr).Select(lag)) == want }
	}
	brokertest.Eventually(t, "each group has a series", series(5))
	expect(t, b, 1, lag, "group", "a\"b\\c\nd")

	if _, err := kadm.NewClient(b.Client()).DeleteGroup(t.Context(), "plain"); err != nil {
		t.Fatal(err)
	}
	brokertest.Eventually(t, "the group's series is gone", series(4))
	deleteTopic(t, b, "orders")
	brokertest.Eventually(t, "the topic's series are gone", series(0))
}

func TestTheSmallestLagsShareASeries(t *testing.T) {
	b := brokertest.Start(t)
	createTopic(t, b, "orders", 1)
	produce(t, b.Dial(), "orders", 0, recordtest.Values("1", "2", "3"))
	b.Exec(`
INSERT INTO group_offsets (group_id, topic_id, partition, committed_offset, leader_epoch, metadata)
SELECT convert_to(n::text, 'UTF8'), id, 0, CASE WHEN n <= 7 THEN 1 ELSE 0 END, 0, ''
  FROM topics, generate_series(1, $1::int + 7) n`, metrics.MaxLags)

	await(t, b, 7*2, lag, "group", metrics.Other, "topic", metrics.Other)
	expect(t, b, metrics.MaxLags*3, lag, "topic", "orders")
}

func TestAScrapeDoesNotWaitForAHungCensus(t *testing.T) {
	cluster := brokertest.NewCluster(t)
	link := pgproxy.Start(t, cluster.PostgresURL)
	b := cluster.Start(func(c *broker.Config) { c.PostgresURL = link.URL })
	hung := link.HoldStatement("journal_ends")

	expect(t, b, 0, "varve_census_success")
	hung.Await()
	expect(t, b, 1, "varve_ready")
	// Had a scrape waited, it would have been until the statement's timeout.
	expect(t, b, 0, "varve_postgres_errors_total")
	hung.Release()
	await(t, b, 1, "varve_census_success")
}

func TestAHeldSnapshotIsReportedEvenIfTheRestOfTheCensusFails(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	holder, err := pgx.Connect(t.Context(), b.PostgresURL)
	must.Succeed(t, err)
	defer holder.Close(t.Context())
	b.Exec(`ALTER TABLE surveys RENAME due_at TO broken`)
	_, err = holder.Exec(t.Context(), `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	must.Succeed(t, err)
	awaitSome(t, b, "varve_vacuum_blocked_seconds", "holder", "transaction")
	awaitSome(t, b, "varve_journal_table_bytes")
	expect(t, b, 0, "varve_vacuum_blocked_seconds", "holder", "standby")
	expect(t, b, 0, "varve_census_success")
}

func TestCompactionBacklog(t *testing.T) {
	b := brokertest.Start(t, checkpointAtOnce, func(c *broker.Config) { c.CompactionInterval = 20 * time.Millisecond })
	admin := kadm.NewClient(b.Client())
	compacted := map[string]*string{"cleanup.policy": new("compact")}
	if _, err := admin.CreateTopic(t.Context(), 2, -1, compacted, "orders"); err != nil {
		t.Fatal(err)
	}
	expect(t, b, 0, "varve_compaction_backlog_partitions")
	b.Bucket.Before(failing(buckettest.Read))
	item := recordtest.Item{Key: []byte("k"), Timestamp: time.Now().UnixMilli()}
	produce(t, b.Dial(), "orders", 0, recordtest.Build(recordtest.Spec{}, item, item))

	await(t, b, 1, "varve_compaction_backlog_partitions")
	b.Bucket.Before(nil)
	await(t, b, 0, "varve_compaction_backlog_partitions")
}
