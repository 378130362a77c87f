// Package journal makes batches durable before their segment is in the bucket.
//
// A flush is the batches of any partitions that commit together, as one row in Postgres. Its bytes are either inline,
// in that row, or in an object that is uploaded first. Writer.Add (writer.go) puts each batch in one of two kinds:
//
//   - The immediate flush takes the batches of small requests while the inline budget (budget.go) lasts. It commits as
//     soon as the commit before it is done, so it never waits for the bucket.
//   - A bulk flush (bulk.go) takes all others. It fills until it is sealed, and then goes inline if the budget allows,
//     or else is uploaded. Several may be uploading at once, but they commit in the order in which they were sealed.
//
// One goroutine commits both kinds (commit.go). A new leader reads them back with a Replayer (replay.go).
// docs/format/journal.md specifies what is stored.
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
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

// ErrEnded means that the session ended before the flush was known to have committed.
var ErrEnded = errors.New("the broker's session ended before the records were known to be stored")

// SizeClass says whether a batch came in a small request or a large one.
type SizeClass int

// Each class has its own part of the buffer, so that small requests do not wait for space behind large ones.
const (
	Small SizeClass = iota
	Large
	classCount
)

// ClassOf returns the class of the batches in a request of that size.
func ClassOf(requestBytes int) SizeClass {
	if requestBytes <= 128<<10 {
		return Small
	}
	return Large
}

// batchOverhead is what the buffer is charged for the bookkeeping of one batch.
const batchOverhead = 128

// Config is what a Writer needs.
type Config struct {
	Journal metadata.JournalStore
	Garbage metadata.GarbageStore
	Bucket  bucket.Bucket
	Keys    *segment.Keys
	Hot     *hot.Store
	Metrics *metrics.Log
	// Failed calls are reported to these.
	PostgresState, BucketState *outage.Reporter
	// InlineRate is the whole cluster's inline budget, in bytes a second.
	InlineRate int64
	// ShareInlineRate returns this broker's share of that budget, given how many bytes a second it is being sent.
	ShareInlineRate func(budget, demand int64) int64
	// BufferBytes bounds the memory of the batches that have not committed.
	BufferBytes int64
}

// Writer is the journal of one session.
type Writer struct {
	config      Config
	buffer      [classCount]*semaphore.Weighted
	bufferBytes [classCount]int64
	uploads     *tasks.Group
	wakeCommit  wake.Signal
	wakeSeal    wake.Signal

	// Only the commit loop uses these. They count the session's commits, and give the highest row id that it knows of.
	commitNumber, journalID int64

	mu sync.Mutex
	// immediate and openBulk are the two flushes that take batches. Each is nil while it would be empty.
	immediate, openBulk *Flush
	// sealed are the bulk flushes that take no more batches and have not committed, oldest first.
	sealed []*Flush
	// uploading counts those of them that are not ready to commit.
	uploading int
	inline    inlineBudget
	puts      tokenBucket
	// addedBytes counts what has been added since the share of the inline budget was last worked out.
	addedBytes int64
	ended      bool
}

// NewWriter returns a writer that commits nothing until Run.
func NewWriter(config Config) *Writer {
	now := time.Now()
	smallBytes := config.BufferBytes / 8
	w := &Writer{
		config:      config,
		bufferBytes: [classCount]int64{Small: smallBytes, Large: config.BufferBytes - smallBytes},
		uploads:     tasks.NewGroup(),
		wakeCommit:  wake.NewSignal(),
		wakeSeal:    wake.NewSignal(),
		inline:      newInlineBudget(config.InlineRate, now),
		puts:        tokenBucket{perSecond: putsPerSecond, limit: putBurst, level: putBurst, at: now},
	}
	for class, size := range w.bufferBytes {
		w.buffer[class] = semaphore.NewWeighted(size)
	}
	return w
}

// Entry is a copy of a batch that takes up space in the buffer. Its owner must pass it to Add or to Discard.
type Entry struct {
	Batch record.Batch
	// Clears is set if the batch is a transaction's marker. The commit then records that the marker is no longer owed.
	Clears   *model.TransactionPartition
	class    SizeClass
	reserved int64
}

// Reserve waits for space in the buffer, and copies batch into it. It is apart from Add so that the caller need not
// hold its partition's lock while it waits.
func (w *Writer) Reserve(ctx context.Context, batch record.Batch, class SizeClass) (Entry, error) {
	size := min(int64(len(batch)+batchOverhead), w.bufferBytes[class])
	if !w.buffer[class].TryAcquire(size) {
		w.Wake()
		if err := w.buffer[class].Acquire(ctx, size); err != nil {
			return Entry{}, err
		}
	}
	entry := Entry{Batch: bufpool.Get(len(batch)), class: class, reserved: size}
	copy(entry.Batch, batch)
	return entry, nil
}

// Discard gives back the space of an entry that will not be added.
func (w *Writer) Discard(e Entry) {
	bufpool.Put(e.Batch)
	w.buffer[e.class].Release(e.reserved)
}

// Add puts an entry, which has the stream's next offsets, in a flush. It returns that flush, which commits unless the
// session ends. Call Wake after the last batch of a request.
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
	w.addedBytes += size
	quiet := w.inline.isQuiet(s, size, now)
	// While the partition has batches in a bulk flush, the immediate flush would overtake them.
	if e.class == Small && s.bulkFlushes == 0 && w.inline.take(size, quiet, now) {
		if w.immediate == nil {
			w.immediate = newFlush(now)
		}
		w.immediate.add(s, e, now)
		return w.immediate
	}
	if w.openBulk == nil {
		w.openBulk = newFlush(now)
	}
	f := w.openBulk
	if f.add(s, e, now) {
		s.bulkFlushes++
	}
	if f.size >= objectBytes {
		w.sealForUpload(now)
	}
	return f
}

// Wake starts work on the batches that have been added. Add does not, so that all batches of a request share a commit.
func (w *Writer) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.immediate != nil {
		w.wakeCommit.Notify()
	}
	if w.openBulk != nil {
		w.wakeSeal.Notify()
	}
}

// Run commits flushes until ctx ends or the session is fenced. It then fails those that are left, with ErrEnded.
func (w *Writer) Run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return w.commitLoop(ctx) })
	g.Go(func() error { w.sealLoop(ctx); return nil })
	err := g.Wait()

	w.mu.Lock()
	w.ended = true
	left := append(w.sealed, w.immediate, w.openBulk)
	w.sealed, w.immediate, w.openBulk = nil, nil, nil
	w.mu.Unlock()
	w.uploads.Stop()
	for _, f := range left {
		if f != nil {
			w.finish(f, ErrEnded)
		}
	}
	return err
}

// finish answers those who wait for the flush, and gives back its space in the buffer.
func (w *Writer) finish(f *Flush, err error) {
	f.finish(err)
	for class, size := range f.reserved {
		w.buffer[class].Release(size)
	}
}
