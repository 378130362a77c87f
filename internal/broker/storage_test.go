package broker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

func failing(op buckettest.Op) func(context.Context, buckettest.Call) error {
	return func(_ context.Context, call buckettest.Call) error {
		if call.Op == op {
			return errors.New("the bucket is down")
		}
		return nil
	}
}

func TestFlushesAreCountedByRoute(t *testing.T) {
	for route, inlineRate := range map[string]int64{"inline": 16 << 20, "bucket": 0} {
		t.Run(route, func(t *testing.T) {
			b := brokertest.Start(t, rarelyCheckpoint, func(c *broker.Config) { c.Log.InlineRate = inlineRate })
			createTopic(t, b, "orders", 1)
			conn, batch := b.Dial(), recordtest.Values("a", "b")
			for range 3 {
				produce(t, conn, "orders", 0, batch)
			}
			expect(t, b, 3, "varve_journal_flushes_total")
			expect(t, b, 3, "varve_journal_flushes_total", "route", route)
			expect(t, b, 3, "varve_journal_flush_duration_seconds_count", "route", route)
			expect(t, b, 3*len(batch), "varve_journal_bytes_total", "route", route)
			// One more statement set up the connection.
			expect(t, b, 3+1, "varve_postgres_statement_duration_seconds_count", "purpose", "journal")
			expect(t, b, 0, "varve_postgres_errors_total")
			expect(t, b, b.Bucket.Count(buckettest.Put), "varve_bucket_requests_total", "operation", "put")
		})
	}
}

func TestTheBacklogGrowsUntilACheckpointSucceeds(t *testing.T) {
	b := brokertest.Start(t, checkpointAtOnce)
	b.Bucket.Before(failing(buckettest.Put))
	createTopic(t, b, "orders", 1)
	batch := recordtest.Values("v")
	began := time.Now()
	produce(t, b.Dial(), "orders", 0, batch)
	produced := time.Now()

	awaitSome(t, b, "varve_checkpoint_failures_total")
	expect(t, b, len(batch), "varve_uncheckpointed_bytes")
	expect(t, b, 0, "varve_checkpoint_duration_seconds_count")
	awaitSome(t, b, "varve_uncheckpointed_budget_ratio")
	least := time.Since(produced).Seconds()
	if age := value(t, b, "varve_uncheckpointed_age_seconds"); age < least || age > time.Since(began).Seconds() {
		t.Errorf("the age is %g s, and the record is %g s old", age, least)
	}

	b.Bucket.Before(nil)
	await(t, b, 1, "varve_checkpoint_duration_seconds_count")
	expect(t, b, 0, "varve_uncheckpointed_bytes")
	expect(t, b, 0, "varve_uncheckpointed_age_seconds")
	await(t, b, len(batch), "varve_stored_bytes")
}

func TestReadsFromTheBucket(t *testing.T) {
	b := brokertest.Start(t, rarelyCheckpoint)
	createTopic(t, b, "orders", 1)
	batch := recordtest.Values("v")
	produce(t, b.Dial(), "orders", 0, batch)
	b.Stop()
	b = b.Restart()
	conn := b.Dial()

	// The delay keeps the block from arriving before its reader looks.
	b.Bucket.Delay(0, 200*time.Millisecond)
	before := value(t, b, "varve_bucket_bytes_total", "operation", "get")
	b.Bucket.Before(failing(buckettest.Read))
	fetch(conn, "orders", 0, 0)
	expect(t, b, 1, "varve_read_failures_total")
	misses := value(t, b, "varve_cache_lookups_total", "result", "miss")

	b.Bucket.Before(nil)
	for range 3 {
		fetch(conn, "orders", 0, 0)
	}
	expect(t, b, int(misses)+1, "varve_cache_lookups_total", "result", "miss")
	expect(t, b, 2, "varve_cache_lookups_total", "result", "hit")
	expect(t, b, int(before)+len(batch), "varve_bucket_bytes_total", "operation", "get")
	expect(t, b, 3*len(batch), "varve_fetched_bytes_total")
}

func TestAPartitionWithAGapCountsAsStopped(t *testing.T) {
	b := brokertest.Start(t, rarelyCheckpoint)
	createTopic(t, b, "whole", 2)
	createTopic(t, b, "holed", 1)
	for range 2 {
		produce(t, b.Dial(), "holed", 0, recordtest.Values("v"))
	}
	await(t, b, 3, "varve_partitions", "state", "serving")
	expect(t, b, 0, "varve_leader_moves_total")
	b.Crash()
	b.Exec(`DELETE FROM journal WHERE id = (SELECT min(id) FROM journal)`)

	b = b.Restart()
	await(t, b, 1, "varve_partitions", "state", "stopped")
	await(t, b, 2, "varve_partitions", "state", "serving")
	expect(t, b, 3, "varve_leader_moves_total")
	expect(t, b, 0, "varve_leaderless_partitions")
}

func TestCountersSurviveAFence(t *testing.T) {
	b := brokertest.Start(t)
	createTopic(t, b, "orders", 1)
	batch := recordtest.Values("v")
	produce(t, b.Dial(), "orders", 0, batch)

	b.Exec(`UPDATE sessions SET fenced = true`)
	await(t, b, 1, "varve_sessions_lost_total")
	await(t, b, 1, "varve_partitions", "state", "serving")
	produce(t, b.Dial(), "orders", 0, batch)
	expect(t, b, 2*len(batch), "varve_topic_produced_bytes_total", "topic", "orders")
	expect(t, b, 2, "varve_requests_total", "api", "Produce")
	expect(t, b, 1, "varve_leader_moves_total")
}

func TestABrokerCutOffFromPostgres(t *testing.T) {
	cluster := brokertest.NewCluster(t, func(c *broker.Config) { c.Lease = 2 * time.Second })
	link := pgproxy.Start(t, cluster.PostgresURL)
	disconnected := cluster.Start(func(c *broker.Config) { c.PostgresURL = link.URL })
	await(t, disconnected, 1, "varve_census_success")

	link.SetDown(true)
	await(t, disconnected, 0, "varve_ready")
	expect(t, disconnected, 0, "varve_census_success")
	awaitSome(t, disconnected, "varve_postgres_errors_total", "purpose", "lease")

	other := cluster.Start()
	await(t, other, 1, "varve_fences_total")
	await(t, other, 1, "varve_census_success")
	expect(t, disconnected, 0, "varve_census_success")
}

func TestFailingSweepsLeaveGarbageOverdue(t *testing.T) {
	b := brokertest.Start(
		t,
		checkpointAtOnce,
		func(c *broker.Config) { c.CompactionInterval, c.GCGrace = 20*time.Millisecond, 0 },
	)
	createTopic(t, b, "orders", 1)
	produce(t, b.Dial(), "orders", 0, recordtest.Values("v"))
	awaitSome(t, b, "varve_stored_bytes")
	expect(t, b, 0, "varve_task_failures_total")

	b.Bucket.Before(failing(buckettest.Delete))
	deleteTopic(t, b, "orders")
	awaitSome(t, b, "varve_task_failures_total", "task", "garbage_collection")
	awaitSome(t, b, "varve_task_runs_total", "task", "retention")
	await(t, b, 0, "varve_stored_bytes")
	brokertest.Eventually(t, "the pack, its index and old catalogs are overdue", func() bool {
		overdue := int64(value(t, b, "varve_overdue_garbage_objects"))
		return overdue >= 2 && overdue == b.Int(`SELECT count(*) FROM garbage`)
	})
}
