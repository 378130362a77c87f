package catalog_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/catalog"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// writer is a session that only writes catalogs, through a bucket of its own.
type writer struct {
	*catalog.Writer
	t       testing.TB
	session *metadata.Session
	topics  metadata.TopicStore
	calls   *buckettest.Faulty
}

func newWriter(t testing.TB, c *brokertest.Cluster) writer {
	store, err := metadata.Open(t.Context(), c.PostgresURL)
	must.Succeed(t, err)
	t.Cleanup(store.Close)
	marker, err := binding.Bind(t.Context(), store.Identity, c.Bucket)
	must.Succeed(t, err)
	session, err := store.OpenSession(t.Context(), metadata.Registration{Lease: time.Hour})
	must.Succeed(t, err)
	t.Cleanup(session.Disconnect)
	calls := buckettest.Wrap(c.Bucket)
	checker := must.Get(binding.NewChecker(t.Context(), binding.Config{
		Marker: marker, Bucket: calls, Serials: store.BucketSerials, Identity: store.Identity,
	}))(t)
	scratch := t.TempDir()
	return writer{catalog.NewWriter(catalog.Config{
		Session: session.ID(), Catalogs: store.Catalogs, Garbage: store.Garbage, Bucket: calls, Binding: checker,
		Scratch: func() (*os.File, error) { return os.CreateTemp(scratch, "") },
	}), t, session, store.Topics, calls}
}

func (w writer) create(name string) model.TopicID {
	settings := topicconfig.Store(nil, topicconfig.Forever)
	topic := model.NewTopic{ID: uuid.New(), Name: name, Settings: settings, Leaders: make([]model.SessionID, 1)}
	must.Succeed(w.t, w.topics.Create(w.t.Context(), []model.NewTopic{topic})[0])
	return topic.ID
}

func topics(t *testing.T, b bucket.Bucket) string {
	c, err := catalog.Newest(t.Context(), b)
	if !errors.Is(err, catalog.ErrNone) {
		must.Succeed(t, err)
	}
	var names []string
	for _, topic := range c.Topics {
		names = append(names, topic.Name)
	}
	return strings.Join(names, " ")
}

func TestACatalogIsWrittenOnlyWhenNeeded(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	w := newWriter(t, c)
	expect := func(step string, err error, puts int, want string) {
		t.Helper()
		if got := topics(t, c.Bucket); err != nil || got != want || w.calls.Count(buckettest.Put) != puts {
			t.Fatalf(
				"%s: topics %q after %d PUTs, %v; want %q after %d",
				step,
				got,
				w.calls.Count(buckettest.Put),
				err,
				want,
				puts,
			)
		}
	}
	expect("an empty cluster", w.Save(t.Context()), 0, "")
	a := w.create("a")
	expect("a new partition's checkpoint", w.BeforeCheckpoint(t.Context()), 1, "a")
	calls := len(w.calls.Calls())
	c.Exec(`UPDATE partitions SET tiered_end = 5, leader_epoch = 3`)
	if expect("no change", w.Save(t.Context()), 1, "a"); len(w.calls.Calls()) != calls {
		t.Fatalf("with no change, the bucket got %v", w.calls.Calls()[calls:])
	}
	c.Exec(`INSERT INTO group_offsets VALUES ('g', $1, 0, 1, -1, '')`, a)
	expect("a checkpoint after a commit", w.BeforeCheckpoint(t.Context()), 1, "a")
	expect("deletes after a commit", w.BeforeDeletes(t.Context(), 0), 1, "a")
	expect("a commit", w.Save(t.Context()), 2, "a")
	c.Exec(`UPDATE partitions SET log_start = 2`)
	expect("deletes of old garbage", w.BeforeDeletes(t.Context(), time.Hour), 2, "a")
	expect("deletes of expired records", w.BeforeDeletes(t.Context(), 0), 3, "a")
	must.Succeed(t, w.topics.Delete(t.Context(), []model.TopicID{a})[0])
	expect("deletes of a topic", w.BeforeDeletes(t.Context(), 0), 4, "")
	if queued := c.Int(`SELECT count(*) FROM garbage`); queued != 3 {
		t.Errorf("%d of the 3 old catalogs are garbage", queued)
	}
}

// Race: a paused writer's PUT lands after that of the writer that replaced it.
func TestALatePutIsNotTheNewest(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	stale, fresh := newWriter(t, c), newWriter(t, c)
	stale.create("a")
	held, release, done := make(chan struct{}), make(chan struct{}), make(chan error)
	stale.calls.Before(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put {
			close(held)
			<-release
		}
		return nil
	})
	go func() { done <- stale.Save(t.Context()) }()
	<-held
	fresh.create("b")
	brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if err := fresh.Save(brief); err == nil || len(fresh.calls.Calls()) > 0 {
		t.Errorf("a second writer did not wait its turn: %v, %v", err, fresh.calls.Calls())
	}
	must.Succeed(t, stale.session.End(t.Context()))
	must.Succeed(t, fresh.Save(t.Context()))
	close(release)
	must.Succeed(t, <-done)
	if got := topics(t, c.Bucket); got != "a b" || c.Int(`SELECT count(*) FROM garbage`) != 1 {
		t.Errorf("the newest catalog has %q, or the late one is not garbage", got)
	}
}

// Race: a PUT lands unrecorded, and the change that it holds is then undone.
func TestALostReplyIsOutdone(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	w := newWriter(t, c)
	w.create("a")
	must.Succeed(t, w.Save(t.Context()))
	b, lost := w.create("b"), errors.New("the reply was lost")
	w.calls.After(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put {
			return lost
		}
		return nil
	})
	if err := w.Save(t.Context()); !errors.Is(err, lost) {
		t.Fatalf("got %v", err)
	}
	w.calls.After(nil)
	must.Succeed(t, w.topics.Delete(t.Context(), []model.TopicID{b})[0])
	must.Succeed(t, w.BeforeDeletes(t.Context(), 0))
	if got := topics(t, c.Bucket); got != "a" {
		t.Errorf("the newest catalog has %q", got)
	}
}

func TestABrokerWritesItWithoutDataAndAtShutdown(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	create := func(b *brokertest.Broker, topic string) {
		_, err := kadm.NewClient(b.Client()).CreateTopic(t.Context(), 1, -1, nil, topic)
		must.Succeed(t, err)
	}
	b := c.Start(func(c *broker.Config) { c.Log.CheckpointInterval = time.Hour })
	create(b, "a")
	if b.Stop(); topics(t, c.Bucket) != "a" {
		t.Fatal("no catalog at shutdown")
	}
	b = c.Start(func(c *broker.Config) {
		c.Log.CheckpointInterval, c.CompactionInterval, c.GCGrace = 20*time.Millisecond, 20*time.Millisecond, 0
	})
	create(b, "b")
	brokertest.Eventually(t, "only the new catalog is left", func() bool {
		keys, _ := catalog.Keys(t.Context(), c.Bucket)
		return len(keys) == 1 && topics(t, c.Bucket) == "a b"
	})
}

func TestATrickleCostsAtMostFourPutsAnInterval(t *testing.T) {
	t.Parallel()
	const interval = 400 * time.Millisecond
	b := brokertest.Start(t, func(c *broker.Config) { c.Log.CheckpointInterval = interval })
	client := b.Client(kgo.DefaultProduceTopic("t"), kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0))
	began, before := time.Now(), b.Bucket.Count(buckettest.Put)
	for offset := int64(0); b.Bucket.Count(buckettest.Put)-before < 12; offset++ {
		must.Succeed(t, client.ProduceSync(t.Context(), kgo.StringRecord("v")).FirstErr())
		offsets := kadm.OffsetsList{{Topic: "t", At: offset, LeaderEpoch: -1}}.Offsets()
		must.Succeed(t, kadm.NewClient(client).CommitAllOffsets(t.Context(), "g", offsets))
	}
	if took := time.Since(began); took < 3*interval {
		t.Errorf("12 PUTs within %v", took)
	}
}
