package garbage

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/journalbuckets"
)

const (
	// A session's objects are looked for once it has ended this long ago, as in the main bucket.
	sessionAge = orphanAge + putDeadline
	// A failed delete stays on record until a sweep is this much later. By then its objects are old enough to be swept,
	// and have left the queue.
	failureAge = 2 * putDeadline
	// A bucket that has been out of reach for this long is taken to be lost, and is not asked for ended sessions'
	// objects any more.
	lostAfter = 30 * 24 * time.Hour
)

// JournalSweep deletes from journal buckets what Collect has not: the copies in a bucket that was down when their turn
// came, and the objects that ended sessions never recorded.
type JournalSweep struct {
	Buckets *journalbuckets.Set
	Store   metadata.JournalBucketStore
	Garbage metadata.GarbageStore
	Claims  metadata.JobStore
	// CheckBinding fails if the cluster no longer belongs to this database.
	CheckBinding func(context.Context) error
	// Pause is the least time between two sweeps.
	Pause  time.Duration
	Logger *slog.Logger
}

// Sweep lists each journal bucket that may hold such objects. If there is none, it sends no bucket anything.
func (j JournalSweep) Sweep(ctx context.Context) error {
	rows, err := j.Store.ToSweep(ctx, sessionAge)
	if err != nil || len(rows) == 0 {
		return err
	}
	// One bucket's failure neither keeps the others from their sweep, nor has them listed again before the pause.
	var failures error
	err = j.Claims.RunClaimed(ctx, "journal buckets", j.Pause, func() error {
		for _, rows := range journalbuckets.ByBucket(rows) {
			failures = errors.Join(failures, j.sweepBucket(ctx, rows))
		}
		return ctx.Err()
	})
	return errors.Join(err, failures)
}

// sweepBucket takes the rows of one bucket, and touches only the objects of their sessions.
func (j JournalSweep) sweepBucket(ctx context.Context, rows []model.JournalBucket) error {
	reached, err := j.Buckets.Reach(ctx, rows)
	if err != nil {
		j.Logger.Warn("cannot sweep a journal bucket; trying again later", "error", err)
		return j.noteOutOfReach(ctx, rows)
	}
	// left counts, for each session of rows, its objects that stay.
	left := map[model.SessionID]int{}
	for _, row := range rows {
		left[row.Session] = 0
	}
	for page, err := range journalbuckets.Pages(ctx, reached.Bucket, garbageBatch) {
		if err == nil {
			err = j.sweepPage(ctx, reached.Bucket, page, left)
		}
		if err != nil {
			return err
		}
	}
	if err := j.Store.NoteSwept(ctx, rows, failureAge); err != nil {
		return err
	}
	emptied := slices.DeleteFunc(rows, func(row model.JournalBucket) bool { return left[row.Session] > 0 })
	return j.Store.ForgetEnded(ctx, emptied, sessionAge)
}

func (j JournalSweep) sweepPage(
	ctx context.Context, b bucket.Bucket, page []journalbuckets.Object, left map[model.SessionID]int,
) error {
	var listed []model.ListedObject
	writers := map[string]model.SessionID{}
	for _, object := range page {
		if _, wanted := left[object.Writer]; wanted {
			listed, writers[object.Key] = append(listed, object.ListedObject), object.Writer
			left[object.Writer]++
		}
	}
	unreferenced, err := j.Garbage.UnreferencedObjects(ctx, listed)
	if err != nil {
		return err
	}
	var keys []string
	for _, object := range unreferenced {
		// A younger object may be on its way to a commit. A leader refuses a pointer long before it is this old.
		if object.Age >= putDeadline {
			keys = append(keys, object.Key)
			left[writers[object.Key]]--
		}
	}
	if len(keys) == 0 {
		return nil
	}
	if err := j.CheckBinding(ctx); err != nil {
		return err
	}
	return b.Delete(ctx, keys)
}

// noteOutOfReach records since when a bucket has failed, and gives it up after lostAfter.
func (j JournalSweep) noteOutOfReach(ctx context.Context, rows []model.JournalBucket) error {
	var first, lost []model.JournalBucket
	for _, row := range rows {
		if row.DeleteFailedAt == nil {
			first = append(first, row)
		} else if time.Since(*row.DeleteFailedAt) > lostAfter {
			lost = append(lost, row)
		}
	}
	return errors.Join(j.Store.NoteFailedDelete(ctx, first), j.Store.ForgetEnded(ctx, lost, sessionAge))
}
