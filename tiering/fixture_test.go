package tiering_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

func TestMain(m *testing.M) {
	os.Exit(pgtest.MainWithoutLeaks(m))
}

// fixture is a database, a bucket and one topic. Its nodes do not balance partitions, and go on when they are fenced,
// so a test decides what moves and who knows of it.
type fixture struct {
	*brokertest.Cluster
	t *testing.T
	// fatalf is the test's, or that of one run of a property.
	fatalf func(format string, args ...any)
	topic  model.TopicID
	// All nodes share these two. They have their own connections and their own bucket, so the calls that a test holds,
	// fails or counts are those of the log alone.
	catalog *catalog.Writer
	binding *binding.Checker
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{Cluster: brokertest.NewCluster(t), t: t, fatalf: t.Fatalf}
	store, err := metadata.Open(f.ctx(), f.PostgresURL)
	f.must(err)
	t.Cleanup(store.Close)
	own := buckettest.New(t)
	marker, err := binding.Bind(f.ctx(), store.Identity, own)
	f.must(err)
	f.binding, err = binding.NewChecker(f.ctx(), binding.Config{
		Marker: marker, Bucket: own, Serials: store.BucketSerials, Identity: store.Identity,
	})
	f.must(err)
	f.catalog = catalog.NewWriter(catalog.Config{
		Catalogs: store.Catalogs, Garbage: store.Garbage, Bucket: own, Binding: f.binding,
	})
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.fatalf("%v", err)
	}
}

func (f *fixture) ctx() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), brokertest.Timeout)
	f.t.Cleanup(cancel)
	return ctx
}

// node is one session with its log.
type node struct {
	*fixture
	member   *cluster.Member
	db       *metadata.Database
	session  *metadata.Session
	log      *tiering.Log
	postgres *pgproxy.Proxy
	dataDir  string
	logged   *brokertest.Log
	kill     func()
	// client is the connection from which the helpers below send.
	client journal.Sender
}

type option = func(*tiering.Settings)

func throughBucket(s *tiering.Settings) { s.InlineRate = 0 }

// onBothRoutes runs test with the journal inline, and with it in the bucket.
func onBothRoutes(t *testing.T, test func(f *fixture, route option)) {
	t.Parallel()
	t.Run("inline", func(t *testing.T) { test(newFixture(t), func(*tiering.Settings) {}) })
	t.Run("bucket", func(t *testing.T) { test(newFixture(t), throughBucket) })
}

func (f *fixture) start(options ...option) *node {
	f.t.Helper()
	settings := tiering.Settings{
		CheckpointInterval: time.Hour, InlineRate: 16 << 20, DiskBytes: 1 << 30,
		CacheBytes: 32 << 20, BufferBytes: 32 << 20, ProducerBytes: 128 << 20,
	}
	for _, option := range options {
		option(&settings)
	}
	n := &node{
		fixture:  f,
		postgres: pgproxy.Start(f.t, f.PostgresURL),
		dataDir:  f.t.TempDir(),
		logged:   &brokertest.Log{},
	}
	store, err := metadata.Open(f.ctx(), n.postgres.URL)
	f.must(err)
	n.db = store
	n.session, err = store.OpenSession(f.ctx(), metadata.Registration{Place: n.dataDir, Lease: 2 * brokertest.Timeout})
	f.must(err)
	folder, err := hot.OpenFolder(n.dataDir)
	f.must(err)
	logger := slog.New(slog.NewTextHandler(n.logged, nil))
	n.member = cluster.NewMember(n.session, store.Layout, store.Access, logger)
	n.log = tiering.New(tiering.Config{
		Settings: settings, Member: n.member, Bucket: f.Bucket, Keys: segment.NewKeys(n.session.ID()),
		Folder: folder, Logger: logger, Metrics: metrics.New(),
		Catalog: f.catalog, Binding: f.binding, Journal: store.Journal, Checkpoints: store.Checkpoints,
		Segments: store.Segments, Garbage: store.Garbage, Leaders: store.Leaders,
	})
	ctx, cancel := context.WithCancel(context.Background())
	var parts sync.WaitGroup
	parts.Go(func() { _ = n.member.Run(ctx) })
	parts.Go(func() { _ = n.log.Run(ctx) })
	n.kill = sync.OnceFunc(func() {
		cancel()
		n.postgres.SetDown(true)
		parts.Wait()
		n.session.Disconnect()
		store.Close()
		_ = folder.Close()
	})
	f.t.Cleanup(n.kill)
	f.must(n.member.Join(f.ctx()))
	f.must(n.member.AwaitLease(f.ctx()))
	return n
}

// lead starts a node that leads all of a new topic.
func (f *fixture) lead(partitions int, options ...option) *node {
	f.t.Helper()
	n := f.start(options...)
	name := fmt.Sprintf("topic-%s", n.session.ID())
	var err error
	f.topic, err = f.createTopic(n, name, partitions)
	f.must(err)
	n.view()
	return n
}

// createTopic creates a topic whose partitions are all given to leader.
func (f *fixture) createTopic(leader *node, name string, partitions int) (model.TopicID, error) {
	topic := model.NewTopic{
		ID: uuid.New(), Name: name, Settings: topicconfig.Store(nil, topicconfig.Forever),
		Leaders: slices.Repeat([]model.SessionID{leader.session.ID()}, partitions),
	}
	return topic.ID, leader.db.Topics.Create(f.ctx(), []model.NewTopic{topic})[0]
}

// view returns the topic as Postgres has it.
func (n *node) view() *model.Topic {
	n.t.Helper()
	view, err := n.member.Refresh(n.ctx())
	n.must(err)
	return view.TopicByID(n.topic)
}

func (n *node) fence() { n.Exec(`UPDATE sessions SET fenced = true WHERE id = $1`, n.session.ID()) }

func (n *node) crash() {
	n.kill()
	n.fence()
}

// claim takes the partitions whose leader is fenced.
func (n *node) claim() *node {
	n.t.Helper()
	var moves []model.Move
	for _, p := range n.view().Partitions {
		if p.Leader != n.session.ID() {
			moves = append(moves, model.Move{ID: p.ID, Epoch: p.Epoch, To: n.session.ID()})
		}
	}
	n.must(n.db.Leaders.MovePartitions(n.ctx(), moves))
	n.view()
	return n
}

// replace crashes the node, and returns one with an empty disk in its place.
func (n *node) replace(options ...option) *node {
	n.t.Helper()
	n.crash()
	return n.start(options...).claim()
}

// handOver releases a partition within ctx, and gives it to another node.
func (n *node) handOver(ctx context.Context, index int32, to *node) {
	n.t.Helper()
	leadership := n.view().Partitions[index].Leadership
	n.must(n.log.Release(ctx, []model.Leadership{leadership}))
	moves := []model.Move{{ID: leadership.ID, Epoch: leadership.Epoch, To: to.session.ID()}}
	n.must(n.db.Leaders.MovePartitions(n.ctx(), moves))
	to.view()
}

// tryPartition waits for the first attempt to load the partition.
func (n *node) tryPartition(index int32) (*tiering.Partition, error) {
	return n.log.Partition(n.t.Context(), n.member.View().TopicByID(n.topic), index, time.Now().Add(brokertest.Timeout))
}

func (n *node) partition(index int32) (p *tiering.Partition) {
	n.t.Helper()
	brokertest.Eventually(n.t, "the partition is served", func() bool {
		var err error
		p, err = n.tryPartition(index)
		return err == nil
	})
	return p
}

func (n *node) request(class journal.SizeClass) journal.Request {
	return journal.Request{Sender: &n.client, Class: class}
}

// send appends a batch and does not wait for its upload or its commit.
func (n *node) send(index int32, batch record.Batch) (journal.Receipt, error) {
	defer n.log.Flush()
	return n.partition(index).Append(n.ctx(), batch, n.request(journal.ClassOf(len(batch))), tiering.Unchecked)
}

// store returns the offset at which the batch was acknowledged.
func (n *node) store(index int32, batch record.Batch) int64 {
	n.t.Helper()
	receipt, err := n.send(index, batch)
	n.must(err)
	n.must(receipt.Wait(n.ctx()))
	return receipt.BaseOffset
}

// write commits each value on its own.
func (n *node) write(index int32, values ...string) {
	n.t.Helper()
	for _, value := range values {
		n.store(index, recordtest.Values(value))
	}
}

// expect checks the whole partition.
func (n *node) expect(index int32, want ...string) {
	n.t.Helper()
	var got []string
	for p, more := n.partition(index), true; more; {
		batches, err := p.Read(n.ctx(), tiering.Position{Offset: int64(len(got))}, 1<<20)
		n.must(err)
		for data := bytes.Join(batches.Chunks, nil); len(data) > 0; {
			var batch record.Batch
			batch, data, err = record.Next(data)
			n.must(err)
			n.must(batch.Each(func(r record.Record) bool {
				if r.Offset != int64(len(got)) {
					n.fatalf("record %d has offset %d", len(got), r.Offset)
				}
				got = append(got, string(r.Value))
				return true
			}))
		}
		more = int64(len(got)) < batches.HighWatermark
		batches.Release()
	}
	if !slices.Equal(got, want) {
		n.fatalf("partition %d holds %d records %.20q, want %d records %.20q", index, len(got), got, len(want), want)
	}
}

// collect deletes all garbage at once.
func (n *node) collect() error {
	keys, err := n.db.Garbage.ClaimGarbage(n.ctx(), 0, 0, 10_000)
	if err == nil {
		err = n.Bucket.Delete(n.ctx(), keys)
	}
	if err == nil {
		err = n.db.Garbage.ForgetGarbage(n.ctx(), keys)
	}
	return err
}

// sequenced returns producer 7's batch of one record.
func sequenced(sequence int32, value string) record.Batch {
	return recordtest.Build(
		recordtest.Spec{Idempotent: true, ProducerID: 7, Sequence: sequence},
		recordtest.Item{Value: []byte(value)},
	)
}

// heldCalls is a bucket hook that makes some calls wait until release is called.
type heldCalls struct {
	holds             func(buckettest.Call) bool
	reached, released chan struct{}
	reach, release    func()
}

func holdCalls(holds func(buckettest.Call) bool) *heldCalls {
	h := &heldCalls{holds: holds, reached: make(chan struct{}), released: make(chan struct{})}
	h.reach, h.release = sync.OnceFunc(func() { close(h.reached) }), sync.OnceFunc(func() { close(h.released) })
	return h
}

func (h *heldCalls) hook(ctx context.Context, call buckettest.Call) error {
	if !h.holds(call) {
		return nil
	}
	h.reach()
	select {
	case <-h.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// indexPutOf matches the last upload of a node's checkpoint.
func indexPutOf(n *node) func(buckettest.Call) bool {
	return func(call buckettest.Call) bool {
		return call.Op == buckettest.Put && strings.HasSuffix(call.Key, ".index") &&
			strings.Contains(call.Key, n.session.ID().String())
	}
}

// inBackground starts work, and returns a function that waits for its result.
func inBackground(work func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return sync.OnceValue(func() error { return <-result })
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

var errInjected = errors.New("the test has failed this call")
