package journal

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
)

// Replayer reads committed flushes back, for a takeover.
type Replayer struct {
	journal metadata.JournalStore
	bucket  bucket.Bucket
	hot     *hot.Store
	// These bound the fetches that are under way, and so their memory. Inline bytes have turns of their own, so that
	// they can be read while the bucket hangs.
	inlineTurns, objectTurns *semaphore.Weighted
}

// NewReplayer returns a replayer that keeps the bytes of the journal in store.
func NewReplayer(journal metadata.JournalStore, b bucket.Bucket, store *hot.Store) *Replayer {
	return &Replayer{
		journal: journal, bucket: b, hot: store,
		inlineTurns: semaphore.NewWeighted(parallelInlineFetches),
		objectTurns: semaphore.NewWeighted(parallelObjectFetches),
	}
}

// Apply is given a partition's next run, or the reason why there is none. It must not unpin the run's extents until
// Replay has returned.
type Apply func(partition int64, run Run, err error)

// Replay calls apply for the ranges of rows, in commit order. It reads no bytes: hot.Load fetches those of the runs'
// extents. Only rows of the first format must be read at once.
func (r *Replayer) Replay(ctx context.Context, rows []model.JournalRow, apply Apply) {
	files := newFetchPlanner(r, rows)
	for len(rows) > 0 {
		n := slices.IndexFunc(rows, func(row model.JournalRow) bool { return row.Format != model.FirstJournalFormat })
		if n < 0 {
			n = len(rows)
		}
		if n > 0 {
			r.replayFirstFormat(ctx, rows[:n], apply)
		} else {
			replayRow(rows[0], files, apply)
		}
		rows = rows[max(n, 1):]
	}
}

func replayRow(row model.JournalRow, files *fetchPlanner, apply Apply) {
	for _, placed := range row.Ranges {
		pointers, err := decodeSummary(placed.Range, len(row.Objects))
		if err != nil {
			apply(placed.Partition, Run{},
				fmt.Errorf("journal row %d, offsets %d to %d: %w", row.ID, placed.Base, placed.End, err))
		}
		end := placed.Base
		for _, p := range pointers {
			run := Run{Batches: p.batches, Extents: files.add(row, p), JournalID: row.ID}
			run.Gap, end = p.batches[0].BaseOffset()-end, p.batches[len(p.batches)-1].EndOffset()
			apply(placed.Partition, run, nil)
		}
	}
}
