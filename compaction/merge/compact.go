package merge

import (
	"context"
	"fmt"
	"slices"

	"github.com/varvelog/varve/compaction/keys"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/compaction/rewrite"
	"github.com/varvelog/varve/metadata/model"
)

const (
	partitionsPerPage  = 500
	partitionsPerBatch = 10_000
	// maxCompactedSegments bounds the rows that one pass of key compaction is planned from.
	maxCompactedSegments = 100_000
	// A pass is made this many times in one run, if other jobs keep replacing its segments.
	passAttempts = 3
)

// Compact runs the passes of key compaction that are due, and marks for repacking the objects with records below a log
// start. It looks only at the partitions that have changed or come due.
func (j *Job) Compact(ctx context.Context) error {
	var small, large []int64
	for after := int64(0); ; {
		states, err := j.Compaction.DuePartitions(ctx, after, partitionsPerPage)
		if err != nil {
			return err
		}
		moreSmall, moreLarge, err := j.examine(ctx, states)
		if err != nil {
			return err
		}
		if small, large = append(small, moreSmall...), append(large, moreLarge...); len(states) < partitionsPerPage {
			break
		}
		after = states[len(states)-1].Partition
	}
	// Small partitions are compacted together, since they share packs. The brokers share out the large ones.
	var failed failures
	compact := func(claim string, partitions []int64) (stop bool) {
		return failed.note(ctx, j.Claims.RunClaimed(ctx, claim, 0, func() error { return j.compact(ctx, partitions) }))
	}
	for partitions := range slices.Chunk(small, partitionsPerBatch) {
		if compact("small partitions", partitions) {
			return failed.first
		}
	}
	for _, partition := range large {
		if compact(fmt.Sprint("partition ", partition), []int64{partition}) {
			break
		}
	}
	return failed.first
}

// examine returns the partitions that are due for a pass, by whether their logs fit in a pack. It records for all of
// them when to look again.
func (j *Job) examine(ctx context.Context, states []model.CompactionState) (small, large []int64, err error) {
	var untrimmed []string
	for i, state := range states {
		work, rows, err := j.plan(ctx, state)
		if err != nil {
			return nil, nil, err
		}
		if work.Trim != nil {
			untrimmed = append(untrimmed, work.Trim.ObjectKey)
		}
		if states[i].DueAt = work.DueAt; work.Pass == nil {
			continue
		}
		states[i].DueAt = state.Now - 1 // It stays due until the pass is done.
		if plan.PlaceOf(state, rows, j.Limits) == plan.InOwnObject {
			large = append(large, state.Partition)
		} else {
			small = append(small, state.Partition)
		}
	}
	if err := j.Compaction.MarkUnused(ctx, untrimmed); err != nil {
		return nil, nil, err
	}
	return small, large, j.Compaction.RecordExamined(ctx, states)
}

// plan returns a partition's work, and the rows that it is planned from.
func (j *Job) plan(ctx context.Context, state model.CompactionState) (_ plan.Work, rows []plan.Segment, err error) {
	if state.Config.Compact && !state.Importing {
		rows, err = j.Compaction.DatedSegmentsFrom(ctx, state.Partition, state.LogStart, maxCompactedSegments)
	} else if state.LogStart > state.TrimmedTo {
		rows, err = j.Compaction.DatedSegmentsFrom(ctx, state.Partition, state.LogStart, 1)
	}
	return plan.Partition(state, rows, j.Limits), rows, err
}

func (j *Job) compact(ctx context.Context, partitions []int64) (err error) {
	for attempt := 0; attempt < passAttempts && len(partitions) > 0 && err == nil; attempt++ {
		partitions, err = j.compactTogether(ctx, partitions)
	}
	return err
}

// compactTogether makes the partitions' passes in one batch. It returns those whose segments were replaced meanwhile.
func (j *Job) compactTogether(ctx context.Context, partitions []int64) (lost []int64, err error) {
	batch := j.NewBatch()
	defer batch.Close()
	states, passes, err := j.planPasses(ctx, partitions, batch.Inputs)
	if err != nil {
		return nil, err
	}
	var failed failures
	results := map[int64]keys.Result{}
	for _, state := range states {
		if err := j.checkBindingIfDue(ctx); err != nil {
			return nil, err
		}
		result, err := j.Compactor.Compact(ctx, batch, state, passes[state.Partition])
		if err == nil {
			results[state.Partition] = result
		} else if err = j.skipFailure(ctx, state, err); err != nil &&
			failed.note(ctx, fmt.Errorf("compact %s-%d: %w", state.Name, state.Index, err)) {
			return nil, failed.first
		}
	}
	if failed.note(ctx, batch.Flush(ctx)) {
		return nil, failed.first
	}
	for _, state := range states {
		if result, done := results[state.Partition]; batch.Lost(state.Partition) {
			lost = append(lost, state.Partition)
		} else if done {
			if err := j.Compaction.RecordCleaning(ctx, state.Partition, result.CleanEnd, result.Cleanings); err != nil {
				return nil, err
			}
		}
	}
	return lost, failed.first
}

// planPasses plans afresh, since another broker may have had the claim. It returns the partitions that have a pass, in
// the order for packing, and tells inputs what those will read.
func (j *Job) planPasses(
	ctx context.Context, partitions []int64, inputs *rewrite.PackCopy,
) (states []model.CompactionState, passes map[int64]*plan.Pass, err error) {
	all, err := j.Compaction.PartitionStates(ctx, partitions)
	if err != nil {
		return nil, nil, err
	}
	passes = map[int64]*plan.Pass{}
	for _, state := range all {
		work, rows, err := j.plan(ctx, state)
		if err != nil {
			return nil, nil, err
		}
		if work.Pass == nil {
			continue
		}
		states, passes[state.Partition] = append(states, state), work.Pass
		for _, row := range rows {
			if row.Base < work.Pass.End {
				inputs.Include(row.Segment)
			}
		}
	}
	plan.SortForPacking(states)
	return states, passes, nil
}
