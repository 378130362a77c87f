package journal_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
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
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

const (
	commitStatement = "INSERT INTO journal"
	bufferBytes     = 32 << 20
	// With this budget, a light batch can go inline and a heavy one would take longer than any test to pay for.
	inlineRate   = 32 << 10
	light, heavy = 10, 8 << 20
)

// fixture is a running writer with a real database, and the partitions 1 and 2.
type fixture struct {
	*journal.Writer
	t        *testing.T
	ctx      context.Context
	db       *metadata.Database
	session  *metadata.Session
	postgres *pgproxy.Proxy
	bucket   *buckettest.Faulty
	hot      *hot.Store
	// result waits for Run to return.
	result  func() error
	streams map[int64]*journal.Stream
	ends    map[int64]int64

	mu sync.Mutex
	// committed describes the runs that the partitions have been given, in order.
	committed []string
}

func start(t *testing.T, rate int64) *fixture {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), must.Timeout)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, streams: map[int64]*journal.Stream{}, ends: map[int64]int64{}}
	f.postgres = pgproxy.Start(t, metadatatest.URL(t))
	f.bucket = buckettest.Wrap(buckettest.New(t))
	f.db = must.Get(metadata.Open(ctx, f.postgres.URL))(t)
	t.Cleanup(f.db.Close)
	f.session = must.Get(f.db.OpenSession(ctx, metadata.Registration{Lease: must.Timeout}))(t)
	t.Cleanup(f.session.Disconnect)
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
	f.Writer = journal.NewWriter(journal.Config{
		Journal: f.db.Journal, Garbage: f.db.Garbage, PostgresState: reporter(),
		Bucket: f.bucket, Keys: segment.NewKeys(f.session.ID()), BucketState: reporter(),
		Hot: f.hot, Metrics: metrics.New().Log, BufferBytes: bufferBytes,
		InlineRate: rate, ShareInlineRate: func(budget, _ int64) int64 { return budget },
	})
	result := make(chan error, 1)
	go func() { result <- f.Run(ctx) }()
	f.result = sync.OnceValue(func() error { return <-result })
	t.Cleanup(func() { _ = f.result() })
	return f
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

// add adds a batch of one record of that size, at the partition's next offset.
func (f *fixture) add(partition int64, size int) *journal.Flush {
	f.t.Helper()
	batch := recordtest.Values(strings.Repeat("x", size))
	entry := must.Get(f.Reserve(f.ctx, batch, journal.ClassOf(size)))(f.t)
	entry.Batch.Assign(f.ends[partition], 0)
	f.ends[partition]++
	return f.Add(f.streams[partition], entry)
}

func (f *fixture) commit(flush *journal.Flush) {
	f.t.Helper()
	f.Wake()
	must.Succeed(f.t, flush.Wait(f.ctx))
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
		got = append(got, map[bool]string{true: "inline", false: "uploaded"}[row.ObjectKey == ""])
	}
	must.Equal(f.t, "the journal's rows", want, got)
}

// holdFirstPut makes the next PUT wait until release is called. It closes begun when that PUT has arrived.
func (f *fixture) holdFirstPut() (begun chan struct{}, release func()) {
	begun, released := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	f.bucket.Before(func(ctx context.Context, _ buckettest.Call) error {
		if taken.CompareAndSwap(false, true) {
			close(begun)
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return begun, func() { close(released) }
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestBatchesThatArriveDuringACommitShareTheNext(t *testing.T) {
	f := start(t, 1<<20)
	held := f.postgres.HoldStatement(commitStatement)
	first := f.add(1, light)
	f.Wake()
	held.Await()
	f.add(1, light)
	f.add(2, light)
	last := f.add(1, light)
	if first.Wait(cancelled()) == nil {
		t.Fatal("a flush was done before Postgres had it")
	}
	f.expectCommitted()
	held.Release()
	f.commit(last)
	f.expectCommitted("1:0-1", "1:1-3", "2:0-1")
	f.expectRoutes("inline", "inline")
}

func TestTheInlineBudgetDecidesTheRoute(t *testing.T) {
	for name, tc := range map[string]struct {
		rate  int64
		size  int
		route string
		puts  int
	}{
		"a small request within it": {1 << 20, light, "inline", 0},
		"a large request within it": {16 << 20, 1 << 20, "inline", 0},
		"a small request beyond it": {1 << 10, 100 << 10, "uploaded", 1},
		"a large request beyond it": {1 << 10, 1 << 20, "uploaded", 1},
		"no budget":                 {0, light, "uploaded", 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, tc.rate)
			f.commit(f.add(1, tc.size))
			f.expectCommitted("1:0-1")
			f.expectRoutes(tc.route)
			must.Equal(t, "PUTs", tc.puts, f.bucket.Count(buckettest.Put))
		})
	}
}

func TestALightBatchOvertakesOnlyTheUploadsOfOtherPartitions(t *testing.T) {
	f := start(t, inlineRate)
	begun, release := f.holdFirstPut()
	f.add(1, heavy)
	<-begun
	other := f.add(2, light)
	behind := f.add(1, light)
	f.commit(other)
	f.expectCommitted("2:0-1")
	release()
	f.commit(behind)
	f.expectCommitted("2:0-1", "1:0-1", "1:1-2")
}

func TestBulkFlushesCommitInOrderWhicheverUploadEndsFirst(t *testing.T) {
	f := start(t, 0)
	begun, release := f.holdFirstPut()
	stored := make(chan struct{}, 2)
	f.bucket.After(func(context.Context, buckettest.Call) error {
		stored <- struct{}{}
		return nil
	})
	f.add(1, heavy)
	<-begun
	second := f.add(1, heavy)
	<-stored
	f.expectRoutes()
	release()
	f.commit(second)
	f.expectCommitted("1:0-1", "1:1-2")
	f.expectRoutes("uploaded", "uploaded")
}

func TestAFlushWhoseUploadFailsOrStallsGoesInline(t *testing.T) {
	for name, put := range map[string]func(context.Context, buckettest.Call) error{
		"fails":  func(context.Context, buckettest.Call) error { return os.ErrDeadlineExceeded },
		"stalls": func(ctx context.Context, _ buckettest.Call) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, 4<<20)
			f.bucket.Before(put)
			f.commit(f.add(1, 1<<20))
			f.expectRoutes("inline")
			must.Eventually(t, "the key that was tried is queued for deletion", func() bool {
				keys := must.Get(f.db.Garbage.ClaimGarbage(f.ctx, 0, 0, 10))(t)
				return len(keys) == 1 && keys[0] == f.bucket.Calls()[0].Key
			})
		})
	}
}

func TestLargeRequestsCannotTakeTheBufferOfSmallOnes(t *testing.T) {
	f := start(t, inlineRate)
	batch := recordtest.Values(strings.Repeat("x", 1<<20))
	fill := func() (entries []journal.Entry) {
		for range bufferBytes / 8 * 7 / len(batch) {
			entries = append(entries, must.Get(f.Reserve(f.ctx, batch, journal.Large))(t))
		}
		return entries
	}
	entries := fill()
	if _, err := f.Reserve(cancelled(), batch, journal.Large); err == nil {
		t.Fatal("large requests took more than seven eighths of the buffer")
	}
	f.commit(f.add(2, light))

	// Both a commit and Discard give the space back.
	f.commit(f.Add(f.streams[1], entries[0]))
	for _, entry := range entries[1:] {
		f.Discard(entry)
	}
	fill()
}

func TestACommitWhoseReplyIsLostHappensOnce(t *testing.T) {
	for route, rate := range map[string]int64{"inline": 1 << 20, "uploaded": 0} {
		t.Run(route, func(t *testing.T) {
			f := start(t, rate)
			reply := f.postgres.HoldReply(commitStatement)
			flush := f.add(1, light)
			f.Wake()
			reply.Await()
			reply.Lose()
			f.commit(flush)
			f.commit(f.add(1, light))
			f.expectCommitted("1:0-1", "1:1-2")
			f.expectRoutes(route, route)
		})
	}
}

func TestAFencedSessionCommitsNothingMore(t *testing.T) {
	f := start(t, inlineRate)
	begun, _ := f.holdFirstPut()
	uploading := f.add(1, heavy)
	<-begun
	must.Succeed(t, f.session.End(f.ctx))
	immediate := f.add(2, light)
	f.Wake()
	if err := f.result(); !errors.Is(err, model.ErrFenced) {
		t.Fatalf("Run returned %v", err)
	}
	late := f.add(2, light)
	for name, flush := range map[string]*journal.Flush{"uploading": uploading, "immediate": immediate, "late": late} {
		if err := flush.Wait(f.ctx); !errors.Is(err, journal.ErrEnded) {
			t.Errorf("the %s flush ended with %v", name, err)
		}
	}
	f.expectCommitted()
	f.expectRoutes()
}

// replay returns what a Replayer makes of rows: each run as describe has it, or "PARTITION:failed".
func (f *fixture) replay(rows []model.JournalRow) (runs []string) {
	replayer := journal.Replayer{Journal: f.db.Journal, Bucket: f.bucket, Hot: f.hot}
	replayer.Replay(f.ctx, rows, func(partition int64, run journal.Run, err error) {
		if err != nil {
			runs = append(runs, fmt.Sprintf("%d:failed", partition))
		} else {
			runs = append(runs, f.describe(partition, run))
		}
	})
	return runs
}

func TestReplayGivesBackWhatCommittedAndNamesWhatItCannotRead(t *testing.T) {
	f := start(t, inlineRate)
	f.commit(f.add(1, light))
	f.commit(f.add(2, heavy))
	f.commit(f.add(1, light))
	f.expectRoutes("inline", "uploaded", "inline")
	rows := f.rows()
	must.Equal(t, "the replay", []string{"1:0-1", "2:0-1", "1:1-2"}, f.replay(rows))

	key := rows[1].ObjectKey
	object := must.Get(f.bucket.Get(f.ctx, key))(t)
	must.Succeed(t, f.bucket.Delete(f.ctx, []string{key}))
	must.Equal(t, "the replay without the object", []string{"1:0-1", "2:failed", "1:1-2"}, f.replay(rows))
	object[len(object)/2] ^= 1
	must.Succeed(t, f.bucket.Put(f.ctx, key, bucket.BytesBody(object)))
	must.Equal(t, "the replay of a damaged object", []string{"1:0-1", "2:failed", "1:1-2"}, f.replay(rows))
	rows[2].ID += 100
	must.Equal(t, "the replay of a trimmed row", []string{"1:failed"}, f.replay(rows[2:]))
}
