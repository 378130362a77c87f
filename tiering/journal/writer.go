package journal

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/hot"
)

// ErrEnded means that the session ended before a batch was known to have committed.
var ErrEnded = errors.New("the broker's session ended before the records were known to be stored")

const (
	commitTimeout = 10 * time.Second
	// A flush of this size is written to local disk while it commits. A smaller one is not worth a goroutine.
	parallelWriteBytes = 128 << 10
)

// WriterConfig is what a Writer needs.
type WriterConfig struct {
	Journal metadata.JournalStore
	Hot     *hot.Store
	Metrics *metrics.Log
	// PostgresState is told of failed calls.
	PostgresState *outage.Reporter
	// CommittedInline is called after each commit that has inline bytes, with their number.
	CommittedInline func(bytes int64)
}

// Writer commits the batches to which one session's partitions have given offsets. It makes one commit at a time, and
// all that is added during one goes into the next.
type Writer struct {
	config WriterConfig
	wake   wake.Signal

	// Only Run uses these. They count the session's commits, and give the highest row id that it knows of.
	commitNumber, journalID int64

	mu sync.Mutex
	// open is the flush that takes batches. It is nil while it would be empty.
	open  *Flush
	ended bool
}

// NewWriter returns a writer that commits nothing until Run.
func NewWriter(config WriterConfig) *Writer { return &Writer{config: config, wake: wake.NewSignal()} }

// Add takes over an entry that has the stream's next offsets. It returns the entry's flush, which commits unless the
// session ends. Call Wake after the last batch that should share the commit.
func (w *Writer) Add(s *Stream, e Entry) *Flush {
	w.mu.Lock()
	defer w.mu.Unlock()
	f := w.open
	if f == nil {
		f = newFlush()
	}
	f.add(s, e)
	if w.ended {
		f.finish(ErrEnded)
	} else {
		w.open = f
	}
	return f
}

// Wake starts to commit the batches that have been added.
func (w *Writer) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open != nil {
		w.wake.Notify()
	}
}

// Run commits flushes until ctx ends or the session is fenced. It then fails those that are left, with ErrEnded.
func (w *Writer) Run(ctx context.Context) (err error) {
	for err == nil {
		select {
		case <-w.wake:
			if f := w.takeOpen(false); f != nil {
				err = w.commit(ctx, f)
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if f := w.takeOpen(true); f != nil {
		f.finish(ErrEnded)
	}
	return err
}

func (w *Writer) takeOpen(isLast bool) *Flush {
	w.mu.Lock()
	defer w.mu.Unlock()
	f := w.open
	w.open, w.ended = nil, isLast
	return f
}

// commit writes the flush to local disk, commits its row, hands each partition its batches, and finishes the flush.
func (w *Writer) commit(ctx context.Context, f *Flush) error {
	var extents [][]hot.Extent
	var writing sync.WaitGroup
	if write := func() { extents = w.config.Hot.Write(f.runs) }; f.inline.size+f.uploaded.size < parallelWriteBytes {
		write()
	} else {
		writing.Go(write)
	}
	row := f.row()
	defer bufpool.Put(row.Data)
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
	if f.inline.size > 0 {
		w.config.CommittedInline(f.inline.size)
		w.config.Metrics.Inline.Committed(f.inline.size, time.Since(f.inline.since))
	}
	if f.uploaded.size > 0 {
		w.config.Metrics.Uploaded.Committed(f.uploaded.size, time.Since(f.uploaded.since))
	}
	f.finish(nil)
	return nil
}
