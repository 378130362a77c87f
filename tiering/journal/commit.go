package journal

import (
	"context"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/metadata"
)

const commitTimeout = 10 * time.Second

// commitLoop commits one flush at a time, taking turns between the immediate flush and the oldest bulk flush.
func (w *Writer) commitLoop(ctx context.Context) error {
	for {
		w.mu.Lock()
		immediate := w.immediate
		w.immediate = nil
		var bulk *Flush
		if len(w.sealed) > 0 && w.sealed[0].ready {
			bulk = w.sealed[0]
		}
		w.mu.Unlock()

		// The immediate flush goes first, since it may hold earlier offsets of a partition that is in the bulk one.
		if immediate != nil {
			if err := w.commit(ctx, immediate); err != nil {
				w.finish(immediate, ErrEnded)
				return err
			}
			w.finish(immediate, nil)
		}
		if bulk != nil {
			if err := w.commit(ctx, bulk); err != nil {
				return err // The flush is still among the sealed ones, which Run fails.
			}
			w.removeOldestSealed()
			w.finish(bulk, nil)
		}
		if immediate == nil && bulk == nil {
			select {
			case <-w.wakeCommit:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// commit writes the flush to local disk unless its upload has, commits its row, and hands each partition its batches.
func (w *Writer) commit(ctx context.Context, f *Flush) error {
	if f.extents == nil {
		f.extents = w.config.Hot.Write(f.runs)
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
	if err != nil {
		return err
	}
	for i, s := range f.streams {
		s.Committed(Run{Batches: f.runs[i], Extents: f.extents[i], JournalID: w.journalID})
	}
	route := w.config.Metrics.Uploaded
	if row.Data != nil {
		route = w.config.Metrics.Inline
		w.mu.Lock()
		w.inline.chargeCommit(f.size)
		w.mu.Unlock()
	}
	route.Committed(f.size, time.Since(f.openedAt))
	return nil
}

// removeOldestSealed takes the bulk flush that has just committed out of the queue.
func (w *Writer) removeOldestSealed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.sealed[0].streams {
		s.bulkFlushes--
	}
	w.sealed[0] = nil
	w.sealed = w.sealed[1:]
	w.wakeSeal.Notify()
}
