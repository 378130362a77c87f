package rewrite

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
	"github.com/varvelog/varve/tiering/spool"
)

const (
	swapAttempts = 5
	swapRetry    = 200 * time.Millisecond
	spoolMemory  = 1 << 20
)

// output is a data object that is being written. Its indexes and swaps run in parallel.
type output struct {
	*Rewriter
	data    *spool.Spool
	indexes []*segment.Index
	swaps   []model.Swap
	// inputs counts the rows that the swaps replace.
	inputs int
	// filtered is the last partition whose segment went through a Filter, or 0.
	filtered       int64
	removedRecords bool
}

func (r *Rewriter) newOutput() *output {
	return &output{Rewriter: r, data: spool.New(r.Scratch, spoolMemory)}
}

// add appends the segment that is made of rows. It appends nothing after an error, or if keep is set and removes
// nothing.
func (o *output) add(ctx context.Context, from segment.Source, logStart int64, rows []plan.Segment, keep Filter) error {
	indexes, err := ReadIndexes(ctx, from, rows)
	if err != nil {
		return err
	}
	start := o.data.End()
	builder, removedRecords := newBuilder(o.data, indexes), false
	swap := model.Swap{Inputs: rows, FirstTimestamp: model.UnknownTimestamp}
	err = o.Scan(ctx, from, indexes, 0, func(batch record.Batch) error {
		kept, err := filter(batch, logStart, keep)
		removedRecords = removedRecords || kept == nil || kept.Count() < batch.Count()
		if kept == nil || err != nil {
			return err
		}
		if swap.FirstTimestamp == model.UnknownTimestamp && !kept.IsControl() {
			swap.FirstTimestamp = segment.FirstTimestamp(kept, rows[len(rows)-1].WrittenAt)
		}
		return builder.Add(kept)
	})
	if err != nil || keep != nil && !removedRecords {
		o.data.Truncate(start)
		return err
	}
	// The segment keeps its range of offsets, so that a restore can tell which segments it replaces.
	swap.DroppedAborts = builder.Finish(rows[len(rows)-1].End, removedRecords)
	if rows[0].Base < logStart {
		// If the log starts beyond these rows, the next segment has yet to be trimmed.
		swap.TrimmedTo = min(logStart, rows[len(rows)-1].End)
	}
	if keep != nil {
		o.filtered = rows[0].Partition
	}
	o.indexes, o.swaps = append(o.indexes, builder.Index), append(o.swaps, swap)
	o.inputs, o.removedRecords = o.inputs+len(rows), o.removedRecords || removedRecords
	return nil
}

// filter returns what stays of a batch, or nil.
func filter(batch record.Batch, logStart int64, keep Filter) (_ record.Batch, err error) {
	if keep != nil {
		batch, err = keep(batch)
	}
	if err != nil || batch == nil || batch.BaseOffset() >= logStart {
		return batch, err
	}
	return batch.Filter(func(r record.Record) bool { return r.Offset >= logStart })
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
	builder := segment.NewBuilder(data, header, aborts, inputs[len(inputs)-1].Index.Open)
	builder.StartAt(data.End().Size)
	return builder
}

// store uploads the object and swaps its segments in. It returns, in order, the partitions whose inputs were gone.
//
// It repeats a transaction whose outcome is unknown, but only a few times: no client waits for it, and the next run of
// the job plans afresh. If it gives up, the object stays in the bucket, since an attempt may have committed.
func (o *output) store(ctx context.Context) (lost []int64, err error) {
	if len(o.swaps) == 0 {
		return nil, nil
	}
	// If a restore has retired this database, it may have lost the records for whose sake others were just removed.
	// Replays and later restores would still prefer these segments, so they must not reach the bucket.
	if o.removedRecords {
		if err := o.CheckBinding(ctx); err != nil {
			return nil, err
		}
	}
	body, err := o.data.Body()
	if err != nil {
		return nil, err
	}
	object, written, err := o.Write(ctx, body, o.indexes...)
	if err != nil {
		o.Garbage.AbandonObjects(ctx, object)
		return nil, err
	}
	for i, row := range written {
		row.Partition = o.swaps[i].Inputs[0].Partition
		o.swaps[i].Output = row
	}
	for attempt := 1; ; attempt++ {
		lost, err := o.Compaction.SwapSegments(ctx, object, o.swaps)
		known := err == nil || errors.Is(err, model.ErrFenced)
		if known || attempt == swapAttempts || !wake.Sleep(ctx, swapRetry<<attempt) {
			return lost, err
		}
	}
}
