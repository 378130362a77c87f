package journal

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
)

// ErrEnded means that the session ended before a batch was known to have committed.
var ErrEnded = errors.New("the broker's session ended before the records were known to be stored")

const (
	commitTimeout = 10 * time.Second
	// A flush of this size is written to local disk while it commits. A smaller one is not worth a goroutine.
	parallelWriteBytes = 128 << 10

	// A flush takes no further batch once it has this many bytes inline, or this many in all. The whole buffer may fill
	// while Postgres stalls, and a commit makes several copies of its inline bytes.
	maxFlushInlineBytes = 8 << 20
	maxFlushBytes       = 64 << 20
)

// WriterConfig is what a Writer needs.
type WriterConfig struct {
	Journal metadata.JournalStore
	Hot     *hot.Store
	Metrics *metrics.Log
	// The batches that other brokers have uploaded are read through ReadObject, and from Bucket if that finds damage.
	ReadObject ReadObject
	Bucket     bucket.Bucket
	// PostgresState is told of failed calls.
	PostgresState *outage.Reporter
	// CommittedInline is called after each commit that has inline bytes, with their number, unless another broker
	// pays for it.
	CommittedInline func(bytes int64)
}

// Writer commits the batches to which one session's partitions have given offsets. It makes one commit at a time, and
// the batches that are added during one share the next, as far as they fit.
type Writer struct {
	config   WriterConfig
	wake     wake.Signal
	portions *portionFetcher

	// Only Run uses these. They count the session's commits, and give the highest row id that it knows of.
	commitNumber, journalID int64

	mu sync.Mutex
	// waiting are the flushes whose commits have not begun, oldest first. The last one takes batches until it is full.
	waiting []*Flush
	ended   bool
}

// NewWriter returns a writer that commits nothing until Run.
func NewWriter(config WriterConfig) *Writer {
	portions := newPortionFetcher(config.ReadObject, config.Bucket, config.Hot)
	return &Writer{config: config, wake: wake.NewSignal(), portions: portions}
}

// Add takes over an entry that has the stream's next offsets. It returns the entry's flush, which commits unless the
// session ends. Call Wake after the last batch that should share the commit.
func (w *Writer) Add(s *Stream, e Entry) *Flush {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := len(w.waiting); n == 0 || w.waiting[n-1].isFull() {
		w.waiting = append(w.waiting, newFlush())
	}
	f := w.waiting[len(w.waiting)-1]
	f.add(s, e)
	if w.ended {
		w.failWaiting()
	}
	return f
}

// Wake starts to commit the batches that have been added.
func (w *Writer) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) > 0 {
		w.wake.Notify()
	}
}

// Run commits flushes until ctx ends or the session is fenced. It then fails those that are left, with ErrEnded.
func (w *Writer) Run(ctx context.Context) (err error) {
	fetchers := tasks.NewGroup()
	defer fetchers.Stop()
	for range parallelPortions {
		fetchers.Go(w.portions.run)
	}
	for err == nil {
		select {
		case <-w.wake:
			if f := w.takeNext(); f != nil {
				err = w.commit(ctx, f)
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	w.failWaiting()
	return err
}

// takeNext returns the oldest flush that waits, or nil. If there are more, it has Run come back for them.
func (w *Writer) takeNext() *Flush {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		return nil
	}
	f := w.waiting[0]
	if w.waiting = slices.Delete(w.waiting, 0, 1); len(w.waiting) > 0 {
		w.wake.Notify()
	}
	return f
}

// failWaiting ends the flushes that wait, with ErrEnded. The caller holds the lock.
func (w *Writer) failWaiting() {
	for _, f := range w.waiting {
		f.finish(ErrEnded)
	}
	w.waiting = nil
}

// commit writes the flush to local disk, commits its row, hands each partition its batches, and finishes the flush.
func (w *Writer) commit(ctx context.Context, f *Flush) error {
	row, pointers := f.row()
	defer bufpool.Put(row.Data)
	var extents [][]hot.Extent
	var deferred portionFiles
	var writing sync.WaitGroup
	write := func() { extents, deferred = writeHot(w.portions, pointers) }
	if f.inline.size+f.uploaded.size < parallelWriteBytes {
		write()
	} else {
		writing.Go(write)
	}
	w.commitNumber++
	err := metadata.RepeatUntilKnown(ctx, w.config.PostgresState, commitTimeout, func(ctx context.Context) error {
		// The id is 0 after an error, and if an earlier attempt turns out to have committed.
		id, err := w.config.Journal.Commit(ctx, w.commitNumber, row)
		w.journalID = max(w.journalID, id)
		return err
	})
	writing.Wait()
	if err != nil {
		f.finish(ErrEnded)
		return err
	}
	for i, s := range f.streams {
		s.Committed(Run{Batches: f.runs[i], Extents: extents[i], JournalID: w.journalID})
	}
	for _, s := range f.streams {
		if s.Wake != nil {
			s.Wake()
		}
	}
	w.portions.enqueue(deferred)
	if f.inline.size > 0 {
		if f.commitCharge != nil {
			f.commitCharge.Add(max(0, minCommitCharge-f.inline.size))
		} else {
			w.config.CommittedInline(f.inline.size)
		}
		w.config.Metrics.Inline.Committed(f.inline.size, time.Since(f.inline.since))
	}
	if f.uploaded.size > 0 {
		w.config.Metrics.Uploaded.Committed(f.uploaded.size, time.Since(f.uploaded.since))
	}
	f.finish(nil)
	return nil
}
