package compaction

import (
	"context"
	"fmt"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata/model"
)

// maxCompactedSegments bounds the rows that one pass is planned from.
const maxCompactedSegments = 100_000

// Rewrite trims, compacts and merges the partitions that need it, one at a time.
// It looks only at those that have changed or come due.
func (j *Jobs) Rewrite(ctx context.Context) error {
	var failure error
	for after := int64(0); ; {
		surveys, err := j.session.Compaction.DueSurveys(ctx, after, partitionsPerPage)
		if err != nil {
			return err
		}
		due, err := j.settleIdle(ctx, surveys)
		if err != nil {
			return err
		}
		for _, v := range due {
			if err := j.checkBinding(ctx); err != nil {
				return err
			}
			err := j.claimed(ctx, fmt.Sprint("partition ", v.Partition), 0, func() error { return j.rewritePartition(ctx, v.Partition) })
			if endsSession(err) || ctx.Err() != nil {
				return err
			}
			// One partition that keeps failing must not hold back those after it.
			if err != nil && failure == nil {
				failure = fmt.Errorf("rewrite %s-%d: %w", v.Name, v.Index, err)
			}
		}
		if len(surveys) < partitionsPerPage {
			return failure
		}
		after = surveys[len(surveys)-1].Partition
	}
}

// settleIdle returns the surveys of the partitions that have work.
func (j *Jobs) settleIdle(ctx context.Context, surveys []model.Survey) (due []model.Survey, err error) {
	settled := make([]model.Settled, len(surveys))
	for i, v := range surveys {
		work, err := j.plan(ctx, v)
		if err != nil {
			return nil, err
		}
		settled[i] = model.Settled{Survey: v, DueAt: work.DueAt}
		settled[i].UntrimmedSince = work.UntrimmedSince
		if !work.Idle() {
			due, settled[i].DueAt = append(due, v), v.Now-1
		}
	}
	return due, j.session.Compaction.Settle(ctx, settled)
}

func (j *Jobs) plan(ctx context.Context, v model.Survey) (plan.Work, error) {
	var oldest []plan.Segment
	var err error
	if v.Config.Compact {
		oldest, err = j.session.Compaction.DatedSegmentsFrom(ctx, v.Partition, v.LogStart, maxCompactedSegments)
	} else if v.LogStart > v.TrimmedTo {
		oldest, err = j.session.Compaction.DatedSegmentsFrom(ctx, v.Partition, v.LogStart, 1)
	}
	if err != nil {
		return plan.Work{}, err
	}
	small, err := j.session.Compaction.SmallSegments(ctx, v.Partition, v.LogStart, plan.MaxInputs)
	return plan.Partition(v, oldest, small, j.limits), err
}

// rewritePartition plans afresh before each kind of work.
func (j *Jobs) rewritePartition(ctx context.Context, partition int64) error {
	for _, step := range []func(context.Context, model.Survey, plan.Work) error{j.compact, j.trim, j.merge} {
		surveys, err := j.session.Compaction.SurveysOf(ctx, []int64{partition})
		if len(surveys) == 0 {
			return err
		}
		work, err := j.plan(ctx, surveys[0])
		if err != nil || work.Idle() {
			return err
		}
		if err := j.excuse(ctx, surveys[0], step(ctx, surveys[0], work)); err != nil {
			return err
		}
	}
	return nil
}

// trim cuts the records below the log start out of the first segment. It keeps
// its offsets, so that a restore can tell which segment it replaces.
func (j *Jobs) trim(ctx context.Context, v model.Survey, work plan.Work) error {
	if work.Trim == nil {
		return nil
	}
	err := j.replace(ctx, []plan.Segment{*work.Trim}, func(batch record.Batch) (record.Batch, error) {
		if batch.BaseOffset() >= v.LogStart {
			return batch, nil
		}
		return batch.Filter(func(r record.Record) bool { return r.Offset >= v.LogStart })
	})
	if err != nil {
		return err
	}
	return j.session.Compaction.RecordTrim(ctx, v.Partition, v.LogStart)
}

func (j *Jobs) merge(ctx context.Context, v model.Survey, work plan.Work) error {
	for _, rows := range work.Merges {
		if err := j.excuse(ctx, v, j.replace(ctx, rows, nil)); err != nil {
			return err
		}
	}
	return nil
}
