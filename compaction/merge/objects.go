package merge

import (
	"context"
	"maps"
	"slices"

	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/compaction/rewrite"
	"github.com/varvelog/varve/metadata/model"
)

// rowsPerLookup is about how many of a set's rows are looked up at a time.
const rowsPerLookup = 10_000

// objectSet is objects whose segments may be rewritten together.
type objectSet struct {
	*plan.Set
	job   *Job
	batch *rewrite.Batch
	// states has the partitions of all the objects that have been described.
	states map[int64]model.CompactionState
}

func (j *Job) newObjectSet() *objectSet {
	return &objectSet{Set: plan.NewSet(), job: j, batch: j.NewBatch(), states: map[int64]model.CompactionState{}}
}

// describe looks up an object's segments and their partitions.
func (s *objectSet) describe(ctx context.Context, stored model.StoredObject) (plan.Object, error) {
	rows, err := s.job.Compaction.SegmentsInObject(ctx, stored.Key)
	var unknown []int64
	for _, row := range rows {
		if _, known := s.states[row.Partition]; !known {
			unknown = append(unknown, row.Partition)
		}
	}
	if len(unknown) > 0 {
		var states []model.CompactionState
		states, err = s.job.Compaction.PartitionStates(ctx, unknown)
		for _, state := range states {
			s.states[state.Partition] = state
		}
	}
	return plan.Describe(stored, rows, s.states, s.job.Limits), err
}

// include notes that an object will be read.
func (s *objectSet) include(object plan.Object) {
	for _, row := range object.Segments {
		s.batch.Inputs.Include(row.Segment)
	}
}

// rewrite moves all segments of the set into new objects, joined where they adjoin.
func (s *objectSet) rewrite(ctx context.Context) error {
	var states []model.CompactionState
	for partition := range s.Shares {
		states = append(states, s.states[partition])
	}
	plan.SortForPacking(states)
	for len(states) > 0 {
		var ranges []model.OffsetRange
		for rows := 0; rows < rowsPerLookup && len(ranges) < len(states); {
			share := s.Shares[states[len(ranges)].Partition]
			ranges, rows = append(ranges, share.OffsetRange), rows+share.Rows
		}
		if err := s.rewritePartitions(ctx, states[:len(ranges)], ranges); err != nil {
			return err
		}
		states = states[len(ranges):]
	}
	return s.batch.Flush(ctx)
}

func (s *objectSet) rewritePartitions(
	ctx context.Context, states []model.CompactionState, ranges []model.OffsetRange,
) error {
	rows, err := s.job.Compaction.SegmentsInRanges(ctx, ranges, slices.Collect(maps.Keys(s.Keys)))
	if err != nil {
		return err
	}
	byPartition := map[int64][]plan.Segment{}
	for _, row := range rows {
		byPartition[row.Partition] = append(byPartition[row.Partition], row)
	}
	for _, state := range states {
		for _, run := range plan.ShapeOf(state, s.job.Limits).Split(byPartition[state.Partition]) {
			if err := s.job.checkBindingIfDue(ctx); err != nil {
				return err
			}
			if err := s.job.skipFailure(ctx, state, s.batch.Replace(ctx, state, run, nil)); err != nil {
				return err
			}
		}
	}
	return nil
}
