// Package merge runs the rewrites. Job.Merge joins small segments, and repacks the objects that hold deleted records.
// Job.Compact goes through the partitions, to run key compaction and to find records below the log start.
package merge

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/compaction/damage"
	"github.com/varvelog/varve/compaction/keys"
	"github.com/varvelog/varve/compaction/rewrite"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

// Job is the rewriting of segments. Only one call of its methods may run at a time.
type Job struct {
	*rewrite.Rewriter
	Claims    metadata.JobStore
	Compactor keys.Compactor
	Damage    damage.Handler
	// Interval is the pause between two runs.
	Interval time.Duration

	bindingCheckedAt time.Time
}

// skipFailure returns nil for a failure that concerns one rewrite alone, so that the others go on.
func (j *Job) skipFailure(ctx context.Context, state model.CompactionState, err error) error {
	if errors.Is(err, rewrite.ErrReplaced) || errors.Is(err, rewrite.ErrOutOfOrder) {
		return nil
	}
	return j.Damage.SetAside(ctx, state.Name, state.Index, err)
}

// failures keeps the first error of a run that goes on after it, so that work which keeps failing holds back no other.
type failures struct{ first error }

// note keeps an error, and reports whether the run must stop.
func (f *failures) note(ctx context.Context, err error) (stop bool) {
	stop = rewrite.EndsSession(err) || ctx.Err() != nil
	if f.first == nil || stop && err != nil {
		f.first = err
	}
	return stop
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
