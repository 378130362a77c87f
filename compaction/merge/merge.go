// Package merge keeps segments few and large. Job.Repack moves segments out of packs. Job.Rewrite goes through the
// partitions, and for each runs key compaction, removes records below the log start, and merges small segments.
package merge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/compaction/damage"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/compaction/rewrite"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

const (
	partitionsPerPage = 500
	// maxCompactedSegments bounds the rows that one pass of key compaction is planned from.
	maxCompactedSegments = 100_000
)

// Job is the rewriting of segments. Only one call of its methods may run at a time.
type Job struct {
	*rewrite.Rewriter
	Claims      metadata.JobStore
	CompactKeys func(context.Context, model.CompactionState, *plan.Pass) error
	Damage      damage.Handler
	Limits      plan.Limits
	// Interval is the pause between two runs, and PackAge the age at which a pack is repacked.
	Interval, PackAge time.Duration

	bindingCheckedAt time.Time
}

// Rewrite compacts, trims and merges the partitions that need it, one at a time. It looks only at those that have
// changed or come due.
func (j *Job) Rewrite(ctx context.Context) error {
	var failure error
	for after := int64(0); ; {
		states, err := j.Compaction.DuePartitions(ctx, after, partitionsPerPage)
		if err != nil {
			return err
		}
		due, err := j.examine(ctx, states)
		if err != nil {
			return err
		}
		for _, state := range due {
			if err := j.checkBindingIfDue(ctx); err != nil {
				return err
			}
			claim := fmt.Sprint("partition ", state.Partition)
			err := j.Claims.RunClaimed(ctx, claim, 0, func() error { return j.rewritePartition(ctx, state.Partition) })
			if rewrite.EndsSession(err) || ctx.Err() != nil {
				return err
			}
			// One partition that keeps failing must not hold back those after it.
			if err != nil && failure == nil {
				failure = fmt.Errorf("rewrite %s-%d: %w", state.Name, state.Index, err)
			}
		}
		if len(states) < partitionsPerPage {
			return failure
		}
		after = states[len(states)-1].Partition
	}
}

// examine returns the partitions that have work now, and records for all of them when to look again.
func (j *Job) examine(ctx context.Context, states []model.CompactionState) (due []model.CompactionState, err error) {
	for i, state := range states {
		work, err := j.plan(ctx, state)
		if err != nil {
			return nil, err
		}
		states[i].DueAt, states[i].UntrimmedSince = work.DueAt, work.UntrimmedSince
		if !work.Idle() {
			states[i].DueAt = state.Now - 1 // It stays due until the work is done.
			due = append(due, state)
		}
	}
	return due, j.Compaction.RecordExamined(ctx, states)
}

func (j *Job) plan(ctx context.Context, state model.CompactionState) (plan.Work, error) {
	var oldest []plan.Segment
	var err error
	if state.Config.Compact {
		oldest, err = j.Compaction.DatedSegmentsFrom(ctx, state.Partition, state.LogStart, maxCompactedSegments)
	} else if state.LogStart > state.TrimmedTo {
		oldest, err = j.Compaction.DatedSegmentsFrom(ctx, state.Partition, state.LogStart, 1)
	}
	if err != nil {
		return plan.Work{}, err
	}
	small, err := j.Compaction.SmallSegments(ctx, state.Partition, state.LogStart, plan.MaxInputs)
	return plan.Partition(state, oldest, small, j.Limits), err
}

// rewritePartition does each kind of work in turn. Each changes the segments, so it plans afresh before the next.
func (j *Job) rewritePartition(ctx context.Context, partition int64) error {
	steps := []func(context.Context, model.CompactionState, plan.Work) error{j.compact, j.trim, j.merge}
	for _, step := range steps {
		states, err := j.Compaction.PartitionStates(ctx, []int64{partition})
		if len(states) == 0 {
			return err
		}
		work, err := j.plan(ctx, states[0])
		if err != nil || work.Idle() {
			return err
		}
		if err := j.skipFailure(ctx, states[0], step(ctx, states[0], work)); err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) compact(ctx context.Context, state model.CompactionState, work plan.Work) error {
	if work.Pass == nil {
		return nil
	}
	return j.CompactKeys(ctx, state, work.Pass)
}

// trim removes the records below the log start from the first segment. The segment keeps its range of offsets, so that
// a restore can tell which segment it replaces.
func (j *Job) trim(ctx context.Context, state model.CompactionState, work plan.Work) error {
	if work.Trim == nil {
		return nil
	}
	err := j.Replace(ctx, []plan.Segment{*work.Trim}, func(batch record.Batch) (record.Batch, error) {
		if batch.BaseOffset() >= state.LogStart {
			return batch, nil
		}
		return batch.Filter(func(r record.Record) bool { return r.Offset >= state.LogStart })
	})
	if err != nil {
		return err
	}
	return j.Compaction.RecordTrim(ctx, state.Partition, state.LogStart)
}

func (j *Job) merge(ctx context.Context, state model.CompactionState, work plan.Work) error {
	for _, rows := range work.Merges {
		if err := j.skipFailure(ctx, state, j.Replace(ctx, rows, nil)); err != nil {
			return err
		}
	}
	return nil
}

// skipFailure returns nil for a failure that concerns one rewrite alone, so that the others go on.
func (j *Job) skipFailure(ctx context.Context, state model.CompactionState, err error) error {
	if errors.Is(err, rewrite.ErrReplaced) {
		return nil
	}
	return j.Damage.SetAside(ctx, state.Name, state.Index, err)
}

// checkBindingIfDue checks the bucket binding, at most once an interval. That keeps a retired database from writing
// segments which a later restore would prefer.
func (j *Job) checkBindingIfDue(ctx context.Context) error {
	if time.Since(j.bindingCheckedAt) < j.Interval {
		return nil
	}
	err := j.CheckBinding(ctx)
	if err == nil {
		j.bindingCheckedAt = time.Now()
	}
	return err
}
