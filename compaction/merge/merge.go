package merge

import (
	"context"
	"fmt"

	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata/model"
)

// Merge looks at the objects of each window that has ended, and merges them if that pays. Then it repacks the objects
// that have held deleted records for long enough.
func (j *Job) Merge(ctx context.Context) error {
	var failed failures
	for at := int64(model.MergeUnscheduled - 1); ; {
		var due bool
		var err error
		if at, due, err = j.Compaction.NextMergeTime(ctx, at); err != nil {
			return err
		}
		if !due {
			break
		}
		err = j.Claims.RunClaimed(ctx, fmt.Sprint("merge at ", at), 0, func() error { return j.mergeWindow(ctx, at) })
		if failed.note(ctx, err) {
			return failed.first
		}
	}
	if due, err := j.dueRepacks(ctx); len(due) == 0 {
		failed.note(ctx, err)
	} else {
		failed.note(ctx, j.Claims.RunClaimed(ctx, "repack", 0, func() error { return j.repack(ctx) }))
	}
	return failed.first
}

func (j *Job) mergeWindow(ctx context.Context, at int64) error {
	for {
		objects, err := j.Compaction.ObjectsToMerge(ctx, at, plan.MaxObjects)
		if err == nil {
			err = j.mergeOrSchedule(ctx, at, objects)
		}
		if err != nil || len(objects) < plan.MaxObjects {
			return err
		}
	}
}

// mergeOrSchedule merges the objects for which that pays, and records when to look at the others again.
func (j *Job) mergeOrSchedule(ctx context.Context, at int64, objects []model.StoredObject) error {
	set := j.newObjectSet()
	defer set.batch.Close()
	schedule := map[string]int64{}
	var unused []string
	for _, stored := range objects {
		object, err := set.describe(ctx, stored)
		if err != nil {
			return err
		}
		if set.AddToMerge(object, at, j.Limits) {
			set.include(object)
		}
		if schedule[object.Key] = object.NextMergeAt(at, j.Limits); object.HasUnusedBytes() {
			unused = append(unused, object.Key)
		}
	}
	worthMerging := set.WorthMerging(set.states, j.Limits)
	if worthMerging {
		// They stay due, so that a merge which is interrupted goes on in the next run.
		for key := range set.Keys {
			delete(schedule, key)
		}
	}
	if err := j.Compaction.MarkUnused(ctx, unused); err != nil {
		return err
	}
	if err := j.Compaction.ScheduleMerges(ctx, schedule); err != nil || !worthMerging {
		return err
	}
	return set.rewrite(ctx)
}

func (j *Job) dueRepacks(ctx context.Context) ([]model.UnusedObject, error) {
	unused, err := j.Compaction.UnusedObjects(ctx, plan.MaxObjects)
	return plan.Repacks(unused, j.Limits), err
}

func (j *Job) repack(ctx context.Context) error {
	due, err := j.dueRepacks(ctx)
	failed := failures{err}
	for len(due) > 0 {
		taken, err := j.repackOldest(ctx, due)
		if due = due[taken:]; failed.note(ctx, err) || taken == 0 {
			break
		}
	}
	return failed.first
}

// repackOldest rewrites the first of the objects and those that go with it, and returns their number.
func (j *Job) repackOldest(ctx context.Context, objects []model.UnusedObject) (taken int, err error) {
	set := j.newObjectSet()
	defer set.batch.Close()
	for ; taken < len(objects); taken++ {
		object, err := set.describe(ctx, objects[taken].StoredObject)
		if err != nil {
			return 0, err
		}
		if len(object.Segments) > 0 && !set.AddToRepack(object, j.Limits) {
			break
		}
		set.include(object)
	}
	return taken, set.rewrite(ctx)
}
