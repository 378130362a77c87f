package restore_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/replay"
	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/journalbuckets"
)

func at(topic string, partition int32, offset int64) kadm.Offsets {
	return kadm.OffsetsList{
		{Topic: topic, Partition: partition, At: offset, LeaderEpoch: -1, Metadata: "note\x00"},
	}.Offsets()
}

func TestClientsCarryOnAfterARestore(t *testing.T) {
	old := newSite(t, eager)
	old.create("orders", 2, map[string]*string{"retention.ms": new("86400000")})
	old.create("deleted", 1, nil)
	old.produce(old.client, "orders", 0, "a", "b", "c")
	old.produce(old.client, "orders", 1, "expired", "x")
	old.produce(old.client, "deleted", 0, "secret")
	following := old.Client(
		kgo.ConsumerGroup("following"),
		kgo.ConsumeTopics("orders"),
		kgo.HeartbeatInterval(100*time.Millisecond),
		kgo.DisableAutoCommit(),
	)
	old.awaitCheckpoint()
	for seen := 0; seen < 5; {
		seen += following.PollFetches(t.Context()).NumRecords()
	}
	must.Succeed(t, following.CommitUncommittedOffsets(t.Context()))
	must.Succeed(t, old.admin.CommitAllOffsets(t.Context(), "behind", at("orders", 0, 1)))
	must.Succeed(t, old.admin.CommitAllOffsets(t.Context(), "ahead", at("orders", 0, 9)))
	must.Get(old.admin.DeleteRecords(t.Context(), at("orders", 1, 1)))(t)
	must.Get(old.admin.DeleteTopic(t.Context(), "deleted"))(t)
	old.Exec(`INSERT INTO quotas VALUES (2, 'alice', 1, '', 'producer_byte_rate', 1024)`)
	old.create("empty", 1, nil)
	brokertest.Eventually(t, "the catalog has the last change", func() bool {
		c, _ := catalog.Newest(t.Context(), old.Bucket)
		return len(c.Topics) == 2 && c.Topics[0].Name == "empty"
	})
	before := must.Get(old.admin.Metadata(t.Context()))(t)
	old.Crash()

	s, report := old.restored(lazy)
	must.Equal(t, "offsets reached", "empty/0:0-0[] orders/0:0-3[] orders/1:1-2[]", reached(report))
	must.Equal(t, "group offsets, and clamped ones", [2]int{4, 1}, [2]int{report.GroupOffsets, report.ClampedOffsets})
	after := must.Get(s.admin.Metadata(t.Context()))(t)
	must.Equal(
		t,
		"cluster and topic",
		[]any{before.Cluster, before.Topics["orders"].ID},
		[]any{after.Cluster, after.Topics["orders"].ID},
	)
	must.Equal(t, "settings", 1, s.Int(`SELECT count(*) FROM topics WHERE overrides = '{"retention.ms": "86400000"}'`))
	must.Equal(
		t,
		"quotas",
		1,
		s.Int(`SELECT count(*) FROM quotas q WHERE q::text = '(2,alice,1,"",producer_byte_rate,1024)'`),
	)
	ahead, _ := must.Get(s.admin.FetchOffsets(t.Context(), "ahead"))(t).Lookup("orders", 0)
	must.Equal(t, "the clamped offset", []any{int64(3), "note\x00"}, []any{ahead.At, ahead.Metadata})
	byTime, _ := must.Get(s.admin.ListOffsetsAfterMilli(t.Context(), 1, "orders"))(t).Lookup("orders", 1)
	must.Equal(t, "the first offset by time", 1, byTime.Offset)

	s.produce(old.client, "orders", 0, "old producer")
	s.produce(s.client, "orders", 0, "new producer")
	oldID, _, _ := old.client.ProducerID(t.Context())
	if newID, _, _ := s.client.ProducerID(t.Context()); oldID > 100 || newID < 1<<40 ||
		after.Topics["orders"].Partitions[0].LeaderEpoch < 1<<20 {
		t.Errorf("producer ids are %d and %d, in %+v", oldID, newID, after.Topics["orders"].Partitions[0])
	}
	must.Equal(t, "partition 0", "0:a 1:b 2:c 3:old producer 4:new producer", s.read("orders", 0, "new producer"))
	must.Equal(t, "partition 1", "1:x", s.read("orders", 1, "x"))
	must.Equal(t, "a running consumer", "3:old producer 4:new producer", poll(t, following, "new producer"))
	resumed := s.Client(
		kgo.ConsumerGroup("behind"),
		kgo.ConsumeTopics("orders"),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()),
	)
	must.Equal(t, "a restarted consumer", "1:b 2:c", poll(t, resumed, "c"))
	s.create("later", 1, nil)
	s.produce(s.client, "later", 0, "z")
	s.requireSound()

	following.Close()
	resumed.Close()
	s.Stop()
	_, report = s.restored()
	must.Equal(t, "a second restore", "empty/0:0-0[] later/0:0-1[] orders/0:0-5[] orders/1:1-2[]", reached(report))
}

func TestOpenTransactionsAreAborted(t *testing.T) {
	old := newSite(t, eager)
	old.create("t", 1, nil)
	transactor := func(s site, id string) *kgo.Client {
		return s.Client(kgo.TransactionalID(id), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	}
	write := func(s site, client *kgo.Client, value string) {
		must.Succeed(t, client.BeginTransaction())
		s.produce(client, "t", 0, value)
		s.awaitCheckpoint()
	}
	end := func(s site, client *kgo.Client, how kgo.TransactionEndTry) {
		must.Succeed(t, client.EndTransaction(t.Context(), how))
		brokertest.Eventually(
			t,
			"the marker",
			func() bool { return s.Int(`SELECT count(*) FROM transaction_partitions`) == 0 },
		)
	}
	client := transactor(old, "id")
	write(old, client, "aborted")
	end(old, client, kgo.TryAbort)
	write(old, client, "committed")
	end(old, client, kgo.TryCommit)
	write(old, client, "open")
	old.produce(old.client, "t", 0, "plain")
	old.awaitCheckpoint()
	old.Crash()
	must.Equal(t, "a replay", "2:committed", old.replay(replay.Options{Topic: "t"}))
	must.Equal(
		t,
		"an uncommitted replay",
		"0:aborted 2:committed 4:open 5:plain",
		old.replay(replay.Options{Topic: "t", Uncommitted: true}),
	)

	s, report := old.restored(eager)
	must.Equal(t, "aborted", 1, report.Partitions[0].Aborted)
	must.Equal(t, "read_committed", "2:committed 5:plain", s.read("t", 0, "plain"))
	client = transactor(s, "id")
	write(s, client, "next")
	end(s, client, kgo.TryCommit)
	must.Equal(t, "read_committed", "2:committed 5:plain 7:next", s.read("t", 0, "next"))
	s.Stop()
	must.Equal(t, "a replay", "2:committed 5:plain 7:next", s.replay(replay.Options{Topic: "t"}))
}

// Race: the old database comes back, and each would delete the other's objects.
func TestTheOldDatabasesBrokersStop(t *testing.T) {
	for name, provoke := range map[string]func(old site){
		"before a checkpoint": func(old site) {
			old.client.Produce(old.t.Context(), &kgo.Record{Topic: "t"}, nil)
		},
		"before deletes": func(old site) { old.Exec(`INSERT INTO garbage (key) SELECT key FROM objects`) },
	} {
		t.Run(name, func(t *testing.T) {
			old := newSite(
				t,
				eager,
				func(c *broker.Config) { c.GCGrace, c.CompactionInterval = 0, 20*time.Millisecond },
			)
			old.create("t", 1, nil)
			old.produce(old.client, "t", 0, "kept")
			old.awaitCheckpoint()
			c := old.successor()
			must.Get(restore.Run(t.Context(), c.PostgresURL, c.Bucket))(t)
			puts := c.Bucket.Count(buckettest.Put)
			provoke(old)
			if err := old.Wait(); !errors.Is(err, binding.ErrMismatch) {
				t.Fatalf("the old broker ended with %v", err)
			}
			if _, err := old.TryStart(); !errors.Is(err, binding.ErrMismatch) {
				t.Fatalf("a broker of the old database started with %v", err)
			}
			must.Equal(t, "PUTs", puts, c.Bucket.Count(buckettest.Put))
			must.Equal(t, "the log", "0:kept", attach(t, c.Start()).read("t", 0, "kept"))
		})
	}
}

// Race: an old broker's checkpoint lands after the restore has given its offsets out again.
func TestALateCheckpointOfTheOldDatabaseIsIgnored(t *testing.T) {
	old := newSite(t, eager)
	old.create("t", 1, nil)
	old.produce(old.client, "t", 0, "kept")
	old.awaitCheckpoint()
	old.Stop()
	old = attach(t, old.Restart())
	held, release := make(chan struct{}), make(chan struct{})
	old.Bucket.Before(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put && strings.HasSuffix(call.Key, ".log") {
			close(held)
			<-release
		}
		return nil
	})
	must.Succeed(
		t,
		old.client.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}, &kgo.Record{Topic: "t"}, &kgo.Record{Topic: "t"}).
			FirstErr(),
	)
	<-held
	old.Bucket.Before(nil)
	c := old.successor()
	must.Get(restore.Run(t.Context(), c.PostgresURL, c.Bucket))(t)
	close(release)
	brokertest.Eventually(
		t,
		"the late checkpoint",
		func() bool { return old.Int(`SELECT tiered_end FROM partitions`) > 1 },
	)
	old.Crash()

	must.Equal(t, "a replay", "0:kept", old.replay(replay.Options{Topic: "t"}))
	s := attach(t, c.Start())
	s.produce(s.client, "t", 0, "new")
	s.Stop()
	must.Equal(t, "a replay", "0:kept 1:new", s.replay(replay.Options{Topic: "t"}))
	again, report := s.restored()
	must.Equal(t, "a second restore", "t/0:0-2[] 0:kept 1:new", reached(report)+" "+again.read("t", 0, "new"))
}

func TestRefusalsAndDryRunsChangeNothing(t *testing.T) {
	old := newSite(t, eager)
	old.create("t", 1, nil)
	old.produce(old.client, "t", 0, "a")
	refused := func(url string, want error) {
		t.Helper()
		for _, run := range []restoreFunc{
			restore.Run,
			restore.DryRun,
		} {
			if _, err := run(t.Context(), url, old.Bucket); !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
		}
	}
	refused(old.PostgresURL, model.ErrInUse)
	old.Stop()
	puts := old.Bucket.Count(buckettest.Put)
	refused(old.PostgresURL, model.ErrNotEmpty)
	c := old.successor()
	must.Equal(t, "a dry run", "t/0:0-1[]", reached(must.Get(restore.DryRun(t.Context(), c.PostgresURL, c.Bucket))(t)))
	c.Exec(`CREATE TABLE invoices ()`)
	refused(c.PostgresURL, model.ErrNotEmpty)
	must.Equal(t, "tables", 1, c.Int(`SELECT count(*) FROM pg_tables WHERE schemaname = 'public'`))
	must.Equal(t, "PUTs", puts, old.Bucket.Count(buckettest.Put))

	c.Exec(`DROP TABLE invoices`)
	must.Succeed(
		t,
		old.Bucket.Put(t.Context(), catalog.IncarnationPrefix(1)+"9.catalog", bucket.BytesBody([]byte("damaged"))),
	)
	refused(c.PostgresURL, catalog.ErrUnreadable)
	must.Equal(t, "markers", 1, len(must.Get(binding.Markers(t.Context(), old.Bucket))(t)))
}

func TestAnInterruptedRestoreCanBeRunAgain(t *testing.T) {
	old := newSite(t, eager)
	old.create("t", 1, nil)
	old.produce(old.client, "t", 0, "a")
	old.Stop()
	c, interruption := old.successor(), errors.New("interrupted")
	// Each run ends just after one more of its PUTs than the last.
	for allowed := 1; ; allowed++ {
		through := buckettest.Wrap(c.Bucket)
		through.After(func(context.Context, buckettest.Call) error {
			if through.Count(buckettest.Put) >= allowed {
				return interruption
			}
			return nil
		})
		if _, err := restore.Run(t.Context(), c.PostgresURL, through); !errors.Is(err, interruption) {
			must.Succeed(t, err)
			must.Equal(t, "runs", 3, allowed)
			break
		}
	}
	s := attach(t, c.Start())
	s.produce(s.client, "t", 0, "b")
	must.Equal(t, "the log", "0:a 1:b", s.read("t", 0, "b"))
	s.requireSound()
}

type restoreFunc = func(context.Context, string, bucket.Bucket, ...journalbuckets.Opened) (restore.Report, error)
