package journal_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/metadatatest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

const (
	commitStatement = "INSERT INTO journal ("
	bufferBytes     = 32 << 20
	// With this budget, a light batch can go inline and a heavy one would take longer than any test to pay for.
	inlineRate   = 32 << 10
	light, heavy = 10, 8 << 20
)

// fixture is a running receiver and writer with a real database. It leads the partitions 1 and 2, and refuses no batch.
type fixture struct {
	*journal.Receiver
	writer   *journal.Writer
	t        *testing.T
	ctx      context.Context
	url      string
	db       *metadata.Database
	session  *metadata.Session
	postgres *pgproxy.Proxy
	bucket   *buckettest.Faulty
	hot      *hot.Store
	// result waits for both to stop, and returns the writer's error.
	result  func() error
	streams map[int64]*journal.Stream
	// client is the connection that add sends from.
	client journal.Sender

	mu   sync.Mutex
	ends map[int64]int64
	// committed describes the runs that the partitions have been given, in order.
	committed []string
}

func start(t *testing.T, rate int64) *fixture {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), must.Timeout)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, streams: map[int64]*journal.Stream{}, ends: map[int64]int64{}}
	f.url = metadatatest.URL(t)
	f.postgres = pgproxy.Start(t, f.url)
	f.bucket = buckettest.Wrap(buckettest.New(t))
	f.db, f.session = f.openSession(f.postgres.URL)
	must.Succeed(t, f.db.Topics.Create(ctx, []model.NewTopic{{
		ID: uuid.New(), Name: "t", Settings: topicconfig.Store(nil, topicconfig.Forever),
		Leaders: make([]model.SessionID, 2),
	}})[0])
	for id := int64(1); id <= 2; id++ {
		f.streams[id] = &journal.Stream{Partition: id, Committed: func(run journal.Run) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.committed = append(f.committed, f.describe(id, run))
		}}
	}

	reporter := func() *outage.Reporter { return outage.NewReporter(slog.New(slog.DiscardHandler), "") }
	folder := must.Get(hot.OpenFolder(t.TempDir()))(t)
	t.Cleanup(func() { _ = folder.Close() })
	f.hot = hot.NewStore(folder, 1<<30, reporter())
	t.Cleanup(f.hot.Close)
	counters := metrics.New().Log
	f.writer = journal.NewWriter(journal.WriterConfig{
		Journal: f.db.Journal, PostgresState: reporter(), Hot: f.hot, Metrics: counters,
		CommittedInline: func(bytes int64) { f.ChargeCommit(bytes) },
	})
	f.Receiver = journal.NewReceiver(journal.ReceiverConfig{
		Journal: f.db.Journal, PostgresState: reporter(), Metrics: counters, Sequenced: f.writer.Wake,
		Bucket: f.bucket, Keys: segment.NewKeys(f.session.ID()), BucketState: reporter(), BufferBytes: bufferBytes,
		InlineRate: rate, ShareInlineRate: func(budget, _ int64) int64 { return budget },
	})
	running, stop := context.WithCancel(ctx)
	var parts sync.WaitGroup
	var err error
	parts.Go(func() { f.Run(running) })
	parts.Go(func() { defer stop(); err = f.writer.Run(running) })
	f.result = func() error { parts.Wait(); return err }
	t.Cleanup(func() { _ = f.result() })
	return f
}

func (f *fixture) openSession(url string) (*metadata.Database, *metadata.Session) {
	db := must.Get(metadata.Open(f.ctx, url))(f.t)
	f.t.Cleanup(db.Close)
	session := must.Get(db.OpenSession(f.ctx, metadata.Registration{Lease: must.Timeout}))(f.t)
	f.t.Cleanup(session.Disconnect)
	return db, session
}

// describe returns "PARTITION:BASE-END", having checked that the local disk has the run's batches.
func (f *fixture) describe(partition int64, run journal.Run) string {
	var want []byte
	for _, batch := range run.Batches {
		want = append(want, batch...)
	}
	got := make([]byte, len(want))
	if err := hot.Read(run.Extents, got); err != nil || string(got) != string(want) {
		f.t.Errorf("the local disk does not have the batches of partition %d: %v", partition, err)
	}
	return fmt.Sprintf("%d:%d-%d", partition, run.Extents[0].Base, run.Extents[len(run.Extents)-1].End)
}

// sequencer gives batches of one record the partition's next offset.
func (f *fixture) sequencer(partition int64) journal.Sequencer {
	return func(entry journal.Entry) (journal.Placement, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		offset := f.ends[partition]
		f.ends[partition]++
		entry.Batch.Assign(offset, 3)
		return journal.Placement{BaseOffset: offset, Flush: f.writer.Add(f.streams[partition], entry)}, nil
	}
}

// add receives a batch of one record of that size.
func (f *fixture) add(partition int64, size int) *journal.Receipt {
	return f.addFrom(journal.Request{Sender: &f.client}, partition, size)
}

func (f *fixture) addFrom(from journal.Request, partition int64, size int) *journal.Receipt {
	f.t.Helper()
	from.Class = journal.ClassOf(size)
	entry := must.Get(f.Reserve(f.ctx, recordtest.Values(strings.Repeat("x", size)), from.Class))(f.t)
	return new(must.Get(f.Receive(entry, partition, from, f.sequencer(partition)))(f.t))
}

// commit waits for a batch, and returns its offset.
func (f *fixture) commit(receipt *journal.Receipt) int64 {
	f.t.Helper()
	f.Wake()
	must.Succeed(f.t, receipt.Wait(f.ctx))
	return receipt.BaseOffset
}

func (f *fixture) expectCommitted(want ...string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	must.Equal(f.t, "the committed runs", want, f.committed)
}

func (f *fixture) rows() []model.JournalRow {
	f.t.Helper()
	return must.Get(f.db.Checkpoints.ReadTakeover(f.ctx, []int64{1, 2}, nil))(f.t).Journal
}

// expectRoutes checks for each row in Postgres whether it is "inline" or "uploaded".
func (f *fixture) expectRoutes(want ...string) {
	f.t.Helper()
	var got []string
	for _, row := range f.rows() {
		got = append(got, map[bool]string{true: "inline", false: "uploaded"}[len(row.Objects) == 0])
	}
	must.Equal(f.t, "the journal's rows", want, got)
}

// holdNextPut makes the next PUT wait until release is called. When that PUT has arrived, begun gets its key.
func (f *fixture) holdNextPut() (begun chan string, release func()) {
	begun, released := make(chan string, 1), make(chan struct{})
	var first sync.Once
	f.bucket.Before(func(ctx context.Context, call buckettest.Call) error {
		isFirst := false
		first.Do(func() { isFirst = true })
		if isFirst {
			begun <- call.Key
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return begun, func() { close(released) }
}

// garbage collects the journal objects that the receiver has finished with, and returns all keys that await deletion.
func (f *fixture) garbage() []string {
	f.t.Helper()
	must.Succeed(f.t, f.db.Journal.CollectObjects(f.ctx, f.FinishedBelow()))
	return must.Get(f.db.Garbage.ClaimGarbage(f.ctx, 0, 0, 100))(f.t)
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
