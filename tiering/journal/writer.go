// Package journal makes batches durable before their segment is in the bucket.
//
// A flush commits as one row in Postgres. Its bytes ride in that row while the
// inline budget lasts, and otherwise go to the bucket first. There are two
// lanes: small requests take the express lane, which commits at once, and the
// rest fill bulk flushes, which commit in order after their uploads.
package journal

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

// ErrEnded means that the session ended with the flush's outcome unknown.
var ErrEnded = errors.New("the broker's session ended before the records were known to be stored")

// SizeClass is the kind of request that a batch came in.
type SizeClass int

// Each lane has its own part of the buffer, so small requests do not wait for
// room behind large ones.
const (
	Small SizeClass = iota
	Large
	laneCount
)

// ClassOf returns the lane for the batches of a request of that size.
func ClassOf(requestBytes int) SizeClass {
	if requestBytes <= 128<<10 {
		return Small
	}
	return Large
}

const (
	// batchOverhead is charged to the buffer for the bookkeeping of a batch.
	batchOverhead = 128
	commitTimeout = 10 * time.Second
	retryPause    = 50 * time.Millisecond
)

// Config is what a Writer needs.
type Config struct {
	Member      *cluster.Member
	Bucket      bucket.Bucket
	BucketState *outage.Reporter
	Keys        *segment.Keys
	Hot         *hot.Store
	Metrics     *metrics.Log
	// InlineRate is the whole cluster's budget, in bytes a second.
	InlineRate int64
	// BufferBytes bounds the batches that have offsets and have not committed.
	BufferBytes int64
}

// Writer is the journal of one session.
type Writer struct {
	Config
	room       [laneCount]*semaphore.Weighted
	roomBytes  [laneCount]int64
	uploads    *tasks.Group
	wakeCommit wake.Signal
	wakeSeal   wake.Signal

	// Only the commit loop touches these.
	commitNumber, journalID int64

	mu            sync.Mutex
	express, open *Flush
	// sealed are the bulk flushes that take no more batches, in commit order.
	sealed    []*Flush
	uploading int
	inline    inlineBudget
	puts      allowance
	// offered counts bytes since the inline share was last worked out.
	offered int64
	ended   bool
}

// NewWriter returns a writer that commits nothing until Run.
func NewWriter(config Config) *Writer {
	now := time.Now()
	w := &Writer{
		Config:     config,
		roomBytes:  [laneCount]int64{Small: config.BufferBytes / 8, Large: config.BufferBytes - config.BufferBytes/8},
		uploads:    tasks.NewGroup(),
		wakeCommit: wake.NewSignal(),
		wakeSeal:   wake.NewSignal(),
		inline:     newInlineBudget(config.InlineRate, now),
		puts:       allowance{perSecond: putsPerSecond, limit: putBurst, level: putBurst, at: now},
	}
	for lane, size := range w.roomBytes {
		w.room[lane] = semaphore.NewWeighted(size)
	}
	return w
}

// Entry is a copy of a batch that holds room in the buffer. Either Add or
// Discard it.
type Entry struct {
	Batch record.Batch
	// Clears is set for a transaction marker.
	Clears *model.TransactionPartition
	lane   SizeClass
	room   int64
}

// Reserve waits for room in the buffer, and copies batch into it.
func (w *Writer) Reserve(ctx context.Context, batch record.Batch, lane SizeClass) (Entry, error) {
	room := min(int64(len(batch)+batchOverhead), w.roomBytes[lane])
	if !w.room[lane].TryAcquire(room) {
		w.Kick()
		if err := w.room[lane].Acquire(ctx, room); err != nil {
			return Entry{}, err
		}
	}
	entry := Entry{Batch: bufpool.Get(len(batch)), lane: lane, room: room}
	copy(entry.Batch, batch)
	return entry, nil
}

// Discard gives back the room of an entry that will not be added.
func (w *Writer) Discard(e Entry) {
	bufpool.Put(e.Batch)
	w.room[e.lane].Release(e.room)
}

// Add takes an entry that has the stream's next offsets, and returns its flush,
// which commits or ends the session. Call Kick after the last of a request.
func (w *Writer) Add(s *Stream, e Entry) *Flush {
	now, size := time.Now(), int64(len(e.Batch))
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		w.Discard(e)
		f := newFlush(now)
		f.finish(ErrEnded)
		return f
	}
	w.offered += size
	quiet := w.inline.isQuiet(s, size, now)
	// A batch may not overtake its partition's batches in the bulk lane.
	if e.lane == Small && s.bulkFlushes == 0 && w.inline.take(size, quiet, now) {
		if w.express == nil {
			w.express = newFlush(now)
		}
		w.express.add(s, e, now)
		return w.express
	}
	if w.open == nil {
		w.open = newFlush(now)
	}
	f := w.open
	if f.add(s, e, now) {
		s.bulkFlushes++
	}
	if f.size >= objectBytes {
		w.sealForUpload(now)
	}
	return f
}

// Kick starts on what has been added. Waiting for it lets all the partitions of
// a request share a commit.
func (w *Writer) Kick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.express != nil {
		w.wakeCommit.Notify()
	}
	if w.open != nil {
		w.wakeSeal.Notify()
	}
}

// Run commits flushes until ctx ends or the session is fenced, and then fails
// those that are left.
func (w *Writer) Run(ctx context.Context) error {
	defer w.end()
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return w.commitLoop(ctx) })
	g.Go(func() error { w.sealLoop(ctx); return nil })
	return g.Wait()
}

func (w *Writer) end() {
	w.mu.Lock()
	w.ended = true
	left := append(w.sealed, w.express, w.open)
	w.sealed, w.express, w.open = nil, nil, nil
	w.mu.Unlock()
	w.uploads.Stop()
	for _, f := range left {
		if f != nil {
			w.finish(f, ErrEnded)
		}
	}
}

func (w *Writer) finish(f *Flush, err error) {
	f.finish(err)
	for lane, room := range f.reserved {
		w.room[lane].Release(room)
	}
}

func (w *Writer) commitLoop(ctx context.Context) error {
	for {
		// The express flush goes first, as it may hold earlier offsets of a
		// partition in the bulk one.
		w.mu.Lock()
		express := w.express
		w.express = nil
		var bulk *Flush
		if len(w.sealed) > 0 && w.sealed[0].ready {
			bulk = w.sealed[0]
		}
		w.mu.Unlock()

		if express != nil {
			if err := w.commit(ctx, express); err != nil {
				w.finish(express, ErrEnded)
				return err
			}
			w.finish(express, nil)
		}
		if bulk != nil {
			if err := w.commit(ctx, bulk); err != nil {
				return err
			}
			w.retire(bulk)
			w.finish(bulk, nil)
		}
		if express == nil && bulk == nil {
			select {
			case <-w.wakeCommit:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// retire takes a committed flush out of the bulk lane.
func (w *Writer) retire(f *Flush) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sealed[0] = nil
	w.sealed = w.sealed[1:]
	for _, s := range f.streams {
		s.bulkFlushes--
	}
	w.wakeSeal.Notify()
}

// commit repeats one commit until its outcome is known, and then hands the runs
// to their partitions.
func (w *Writer) commit(ctx context.Context, f *Flush) error {
	if f.extents == nil {
		f.extents = w.Hot.Write(f.runs)
	}
	row := f.row()
	defer bufpool.Put(row.Data)
	w.commitNumber++
	for {
		attempt, cancel := context.WithTimeout(ctx, commitTimeout)
		id, err := w.Member.Session().Journal.Commit(attempt, w.commitNumber, row)
		cancel()
		if err == nil {
			w.journalID = max(w.journalID, id)
			break
		}
		if errors.Is(err, model.ErrFenced) {
			return err
		}
		w.Member.Postgres.Failed(err)
		if !wake.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
	for i, s := range f.streams {
		s.Committed(Run{Batches: f.runs[i], Extents: f.extents[i], JournalID: w.journalID})
	}
	route := w.Metrics.Uploaded
	if row.Data != nil {
		route = w.Metrics.Inline
		w.mu.Lock()
		w.inline.chargeCommit(f.size)
		w.mu.Unlock()
	}
	route.Committed(f.size, time.Since(f.openedAt))
	return nil
}
