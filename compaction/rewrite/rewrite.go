// Package rewrite replaces adjoining segments of a partition by one. Merging, repacking, trimming and key compaction
// all work through it. Start with Rewriter.Replace: it reads the inputs (scan.go), writes the new segment, and swaps
// the rows in one transaction.
package rewrite

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/segment"
	"github.com/varvelog/varve/tiering/spool"
)

const (
	swapAttempts = 5
	swapRetry    = 200 * time.Millisecond
	spoolMemory  = 1 << 20
)

// ErrReplaced means that another job replaced or dropped one of a rewrite's inputs first.
var ErrReplaced = errors.New("the segments were replaced meanwhile")

// EndsSession reports whether err means that the broker may no longer write, so that the jobs must stop.
func EndsSession(err error) bool {
	return errors.Is(err, model.ErrFenced) || errors.Is(err, binding.ErrMismatch)
}

// Rewriter rewrites segments for one session. It is safe for concurrent use.
type Rewriter struct {
	segment.Writer
	Compaction metadata.CompactionStore
	Garbage    metadata.GarbageStore
	// Scratch returns an empty file that is deleted when it is closed.
	Scratch func() (*os.File, error)
	// CheckBinding fails if the bucket no longer belongs to this database.
	CheckBinding func(context.Context) error
	Throttle     Throttle
}

// Filter returns what stays of a batch: all of it, a batch with fewer records, or nil.
type Filter func(record.Batch) (record.Batch, error)

// Replace rewrites adjoining segments as one, through keep if that is set. If keep removes nothing, the segments stay
// as they are.
func (r *Rewriter) Replace(ctx context.Context, rows []plan.Segment, keep Filter) error {
	swap, err := r.Upload(ctx, r.Bucket, rows, keep)
	if swap == nil {
		return err
	}
	applied, err := r.Swap(ctx, []model.Swap{*swap})
	if err == nil && !applied[0] {
		return ErrReplaced
	}
	return err
}

// Upload is the first half of Replace. It puts the new segment in the bucket, and returns the swap that brings it into
// use. The swap is nil after an error, and if keep is set and removes nothing.
func (r *Rewriter) Upload(
	ctx context.Context, from segment.Source, rows []plan.Segment, keep Filter,
) (*model.Swap, error) {
	indexes, err := ReadIndexes(ctx, from, rows)
	if err != nil {
		return nil, err
	}
	data := spool.New(r.Scratch, spoolMemory)
	defer data.Close()
	builder, removedRecords := newBuilder(data, indexes), false
	err = r.Scan(ctx, from, indexes, 0, func(batch record.Batch) (err error) {
		kept := batch
		if keep != nil {
			kept, err = keep(batch)
		}
		removedRecords = removedRecords || kept == nil || kept.Count() < batch.Count()
		if kept == nil || err != nil {
			return err
		}
		return builder.Add(kept)
	})
	if err != nil || keep != nil && !removedRecords {
		return nil, err
	}
	// If a restore has retired this database, it may have lost the records for whose sake others were just removed.
	// Replays and later restores would still prefer this segment, so it must not reach the bucket.
	if removedRecords {
		if err := r.CheckBinding(ctx); err != nil {
			return nil, err
		}
	}
	droppedAborts := builder.Finish(rows[len(rows)-1].End, removedRecords)
	body, err := data.Body()
	if err != nil {
		return nil, err
	}
	object, written, err := r.Write(ctx, body, builder.Index)
	if err != nil {
		r.Garbage.AbandonObjects(ctx, object)
		return nil, err
	}
	written[0].Partition = rows[0].Partition
	return &model.Swap{Inputs: rows, Output: written[0], Object: object, DroppedAborts: droppedAborts}, nil
}

// newBuilder starts a segment whose index tells a restore everything that the indexes of the inputs would have.
func newBuilder(data *spool.Spool, inputs []segment.Indexed) *segment.Builder {
	header := inputs[0].Index.Header
	var aborts []model.Abort
	for _, in := range inputs {
		header.Generation = max(header.Generation, in.Index.Generation)
		header.LeaderEpoch = max(header.LeaderEpoch, in.Index.LeaderEpoch)
		header.WrittenAt = max(header.WrittenAt, in.Index.WrittenAt)
		aborts = append(aborts, in.Index.Aborts...)
	}
	return segment.NewBuilder(data, header, aborts, inputs[len(inputs)-1].Index.Open)
}

// Swap is the second half of Replace, and reports which swaps were applied. It repeats a transaction whose outcome is
// unknown, but only a few times: no client waits for it, and the next run of the job plans afresh. If it gives up, the
// new objects stay in the bucket, since an attempt may have committed.
func (r *Rewriter) Swap(ctx context.Context, swaps []model.Swap) ([]bool, error) {
	for attempt := 1; ; attempt++ {
		applied, err := r.Compaction.SwapSegments(ctx, swaps)
		known := err == nil || errors.Is(err, model.ErrFenced)
		if known || attempt == swapAttempts || !wake.Sleep(ctx, swapRetry<<attempt) {
			return applied, err
		}
	}
}
