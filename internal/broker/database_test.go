package broker_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/adopt"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

// shortLease makes a broker renew often, and so notice a change of its database soon.
func shortLease(c *broker.Config) { c.Lease = 3 * time.Second }

func requireError(t *testing.T, what string, err, want error, cure string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), cure) {
		t.Fatalf("%s gave %v, want %q with the cure %q", what, err, want, cure)
	}
}

func runCheck(t *testing.T, c *brokertest.Cluster) (check.Report, error) {
	store := must.Get(metadata.OpenReadOnly(t.Context(), c.PostgresURL))(t)
	defer store.Close()
	return check.Run(t.Context(), store, c.Bucket, true)
}

// requireRefused requires that neither a broker nor a check accepts the cluster's database.
func requireRefused(t *testing.T, c *brokertest.Cluster, want error, cure string) {
	t.Helper()
	_, err := c.TryStart()
	requireError(t, "a start", err, want, cure)
	_, err = runCheck(t, c)
	requireError(t, "a check", err, want, cure)
}

// withOrders starts a broker whose topic has one record, at offset 0.
func withOrders(t *testing.T, c *brokertest.Cluster, options ...brokertest.Option) *brokertest.Broker {
	b := c.Start(options...)
	createTopic(t, b, "orders", 1)
	produceOrder(t, b)
	return b
}

func produceOrder(t *testing.T, b *brokertest.Broker) {
	t.Helper()
	produce(t, b.Dial(), "orders", 0, recordtest.Values("v"))
}

func awaitLogEnd(t *testing.T, b *brokertest.Broker, want int64) {
	t.Helper()
	conn := b.Dial()
	var answer kmsg.FetchResponseTopicPartition
	brokertest.Eventually(
		t,
		"a fetch",
		func() bool { answer = fetch(conn, "orders", 0, 0); return answer.ErrorCode == 0 },
	)
	must.Equal(t, "the log's end", want, answer.HighWatermark)
}

func awaitTiered(t *testing.T, c *brokertest.Cluster, end int64) {
	t.Helper()
	brokertest.Eventually(
		t,
		"the checkpoint",
		func() bool { return c.Int(`SELECT min(tiered_end) FROM partitions`) == end },
	)
}

func TestABrokerStopsWhenItsDatabaseComesBackEmpty(t *testing.T) {
	t.Parallel()
	for name, migrated := range map[string]bool{"bare": false, "migrated by another broker": true} {
		t.Run(name, func(t *testing.T) {
			cluster := brokertest.NewCluster(t, shortLease)
			b := withOrders(t, cluster)
			empty := cluster.OnEmptyDatabase()
			if migrated {
				_, err := empty.TryStart()
				requireError(t, "a start on the empty database", err, binding.ErrMismatch, "varve restore")
			}
			cluster.Bucket.Before(failing(buckettest.List))
			cluster.SwapDatabases(empty)
			requireError(t, "the running broker", b.Wait(), binding.ErrMismatch, "varve restore")
			must.Equal(t, "sessions in the empty database", 0, cluster.Int(`SELECT count(*) FROM sessions`))
		})
	}
}

func TestADatabaseThatIsOlderThanTheBucketIsRefused(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*testing.T, *brokertest.Broker){
		"records": func(t *testing.T, b *brokertest.Broker) {
			produceOrder(t, b)
			awaitTiered(t, b.Cluster, 2)
		},
		"the catalog": func(t *testing.T, b *brokertest.Broker) {
			before := b.Int(`SELECT serial FROM catalog`)
			createTopic(t, b, "more", 1)
			brokertest.Eventually(t, "a catalog", func() bool {
				return b.Int(`SELECT count(*) FROM catalog WHERE serial > $1 AND pending_key IS NULL`, before) == 1
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := brokertest.NewCluster(t, checkpointAtOnce)
			b := withOrders(t, cluster)
			awaitTiered(t, cluster, 1)
			dump := cluster.OnCopiedDatabase()
			change(t, b)
			b.Crash()

			requireRefused(t, dump, binding.ErrBehind, "varve restore")
			requireError(
				t,
				"adopt",
				adopt.Run(t.Context(), dump.PostgresURL, dump.Bucket),
				binding.ErrBehind,
				"varve restore",
			)
			b.Restart()
		})
	}
}

func TestADatabaseThatNamesDeletedObjectsIsRefused(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, checkpointAtOnce, func(c *broker.Config) {
		c.CompactionInterval, c.GCGrace = 20*time.Millisecond, 0
	})
	b := withOrders(t, cluster)
	awaitTiered(t, cluster, 1)
	dump := cluster.OnCopiedDatabase()
	// Merging leaves garbage in this way, with no checkpoint and no change to the catalog.
	cluster.Exec(`INSERT INTO garbage (key) VALUES ('packs/replaced.log')`)
	brokertest.Eventually(t, "the deletion", func() bool { return cluster.Int(`SELECT count(*) FROM garbage`) == 0 })
	b.Crash()
	requireRefused(t, dump, binding.ErrBehind, "varve restore")
}

// The broker's own session is whole in the older database, so only the bucket can tell.
func TestARunningBrokerNoticesThatItsDatabaseIsBehindTheBucket(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, shortLease, rarelyCheckpoint)
	link := pgproxy.Start(t, cluster.PostgresURL)
	b := withOrders(t, cluster, func(c *broker.Config) { c.PostgresURL = link.URL })
	link.SetDown(true)
	snapshot := cluster.OnCopiedDatabase()
	cluster.Start().Crash()
	cluster.SwapDatabases(snapshot)
	link.SetDown(false)
	requireError(t, "the running broker", b.Wait(), binding.ErrBehind, "varve restore")
}

func TestACopyOfAnIdleClustersDatabaseIsRefused(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, shortLease, rarelyCheckpoint)
	b := withOrders(t, cluster)

	snapshot := cluster.OnCopiedDatabase()
	// A snapshot of the disk does not differ from the original, so the broker is asked.
	snapshot.Exec(`UPDATE sessions SET renewed_in = NULL`)
	_, err := snapshot.TryStart()
	requireError(t, "a start on a snapshot", err, binding.ErrCopy, "varve adopt")
	produceOrder(t, b)

	dump := cluster.OnCopiedDatabase()
	b.Crash()
	requireRefused(t, dump, binding.ErrCopy, "varve adopt")

	must.Succeed(t, adopt.Run(t.Context(), dump.PostgresURL, dump.Bucket))
	awaitLogEnd(t, dump.Start(), 2)
	requireRefused(t, cluster, binding.ErrMismatch, "retired")
}

func TestOnlyOneCopyOfAStoppedClustersDatabaseGoesOn(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	withOrders(t, cluster).Stop()
	moved := cluster.OnCopiedDatabase()
	awaitLogEnd(t, moved.Start(), 1)
	requireRefused(t, cluster, binding.ErrBehind, "varve restore")
}

func TestRecordsSurviveAMoveThatLeavesTheSequencesBehind(t *testing.T) {
	t.Parallel()
	// A checkpoint of many commits leaves the partition's replay far up the journal.
	fill := func(t *testing.T, cluster *brokertest.Cluster) {
		b := withOrders(t, cluster)
		for range 9 {
			produceOrder(t, b)
		}
		b.Stop()
	}
	finish := func(t *testing.T, b *brokertest.Broker, cluster *brokertest.Cluster) {
		awaitLogEnd(t, b, 10)
		produceOrder(t, b)
		createTopic(t, b, "more", 1)
		b.Crash()
		awaitLogEnd(t, cluster.Start(), 11)
		must.Equal(t, "damage", 0, len(must.Get(runCheck(t, cluster))(t).Damage))
	}
	t.Run("with the brokers stopped", func(t *testing.T) {
		cluster := brokertest.NewCluster(t, rarelyCheckpoint)
		fill(t, cluster)
		moved := cluster.OnCopiedDatabase()
		report := must.Get(runCheck(t, moved))(t)
		must.Equal(t, "findings", 2, len(report.Damage))
		must.Equal(t, "their kind", check.Sequence, report.Damage[0].Kind)
		finish(t, moved.Start(), moved)
	})
	t.Run("under a running broker", func(t *testing.T) {
		cluster := brokertest.NewCluster(t, shortLease, rarelyCheckpoint)
		fill(t, cluster)
		link := pgproxy.Start(t, cluster.PostgresURL)
		b := cluster.Start(func(c *broker.Config) { c.PostgresURL = link.URL })
		link.SetDown(true)
		cluster.SwapDatabases(cluster.OnCopiedDatabase())
		link.SetDown(false)
		finish(t, b, cluster)
	})
}

func TestLostCommitsStopEveryBrokerUntilTheLossIsAccepted(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, shortLease, rarelyCheckpoint)
	b := withOrders(t, cluster)
	standby := cluster.OnCopiedDatabase()
	produceOrder(t, b)
	lostProducer := brokertest.Do[*kmsg.InitProducerIDResponse](b.Dial(), kmsg.NewPtrInitProducerIDRequest()).ProducerID
	lostEpoch := cluster.Int(`SELECT leader_epoch FROM partitions`)

	cluster.SwapDatabases(standby)
	requireError(t, "the running broker", b.Wait(), model.ErrLostCommits, "1 of the 2 journal commits")
	// A promoted standby is the same database as its primary.
	cluster.Exec(`UPDATE sessions SET renewed_in = NULL`)
	requireRefused(t, cluster, model.ErrLostCommits, "varve adopt")

	must.Succeed(t, adopt.Run(t.Context(), cluster.PostgresURL, cluster.Bucket))
	b = cluster.Start()
	awaitLogEnd(t, b, 1)
	produceOrder(t, b)
	initialized := brokertest.Do[*kmsg.InitProducerIDResponse](b.Dial(), kmsg.NewPtrInitProducerIDRequest())
	if id := initialized.ProducerID; id <= lostProducer {
		t.Errorf("the producer id %d is not above the lost %d", id, lostProducer)
	}
	// A consumer that had read the lost record is told where the log was cut.
	var asked kadm.OffsetForLeaderEpochRequest
	asked.Add("orders", 0, int32(lostEpoch))
	ends := must.Get(kadm.NewClient(b.Client()).OffsetForLeaderEpoch(t.Context(), asked))(t)
	must.Equal(t, "the end of the old epoch", 1, ends["orders"][0].EndOffset)
}

func TestABrokerStopsWhenAnotherHasFoundCommitsLost(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, shortLease, rarelyCheckpoint)
	writer := withOrders(t, cluster)
	idle := cluster.Start()
	cluster.Exec(`DELETE FROM journal WHERE id = (SELECT max(id) FROM journal)`)
	for _, b := range []*brokertest.Broker{writer, idle} {
		requireError(t, "a running broker", b.Wait(), model.ErrLostCommits, "varve adopt")
	}
}

func TestOldSerialsLeaveTheBucket(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	store := must.Get(metadata.Open(t.Context(), cluster.PostgresURL))(t)
	defer store.Close()
	marker := must.Get(binding.Bind(t.Context(), store.Identity, cluster.Bucket))(t)
	config := binding.Config{
		Marker: marker, Bucket: cluster.Bucket, Serials: store.BucketSerials, Identity: store.Identity,
	}
	slow := must.Get(binding.NewChecker(t.Context(), config))(t)
	must.Succeed(t, slow.BeforeCheckpoint(t.Context()))
	busy := must.Get(binding.NewChecker(t.Context(), config))(t)
	for range 95 {
		must.Succeed(t, busy.BeforeCheckpoint(t.Context()))
	}
	objects := 0
	for range cluster.Bucket.List(t.Context(), binding.Folder+"serial.", "") {
		objects++
	}
	must.Equal(t, "serials in the bucket", 33, objects)
	must.Equal(t, "serials in the database", 33, cluster.Int(`SELECT count(*) FROM bucket_serials`))

	cluster.Bucket.Before(failing(buckettest.List))
	must.Succeed(t, slow.CheckThroughOutage(t.Context()))
}

func TestACopyGivesWayIfTheOriginalWritesAsItStarts(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	withOrders(t, cluster).Stop()
	copied := cluster.OnCopiedDatabase()
	// With more serials than the original, the copy's own is the newest in the bucket.
	copied.Exec(`INSERT INTO bucket_serials (serial, session) VALUES (1000, gen_random_uuid())`)
	var original *brokertest.Broker
	var overtaken atomic.Bool
	cluster.Bucket.Before(func(_ context.Context, call buckettest.Call) (err error) {
		if call.Op == buckettest.Put && overtaken.CompareAndSwap(false, true) {
			original, err = cluster.TryStart()
		}
		return err
	})
	_, err := copied.TryStart()
	requireError(t, "the copy's start", err, binding.ErrBehind, "varve restore")
	produceOrder(t, original)
	original.Stop()
}

func TestAnInterruptedAdoptionCanBeRunAgain(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, rarelyCheckpoint)
	b := withOrders(t, cluster)
	dump, unused := cluster.OnCopiedDatabase(), cluster.OnCopiedDatabase()
	b.Crash()
	dump.Exec(`ALTER TABLE cluster ADD CONSTRAINT interrupt CHECK (incarnation = 1)`)
	if err := adopt.Run(t.Context(), dump.PostgresURL, dump.Bucket); err == nil {
		t.Fatal("the adoption was not interrupted")
	}
	dump.Exec(`ALTER TABLE cluster DROP CONSTRAINT interrupt`)
	must.Succeed(t, adopt.Run(t.Context(), dump.PostgresURL, dump.Bucket))
	awaitLogEnd(t, dump.Start(), 1)
	requireError(
		t,
		"adopting another copy",
		adopt.Run(t.Context(), unused.PostgresURL, dump.Bucket),
		binding.ErrBehind,
		"restore",
	)
}
