// Package garbage deletes objects from the bucket. Collect deletes those that Postgres has queued, and SweepOrphans
// queues those that a broker uploaded and never recorded. JournalSweep finds what either leaves in journal buckets.
package garbage

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	garbageBatch = 1000
	// A broker that dies with a batch leaves it to the others after this long.
	garbageHold = time.Minute

	orphanSweepPause = 24 * time.Hour
	sessionsPerSweep = 10_000
	// orphanAge is how old an unreferenced object must be before it is deleted.
	orphanAge = 3 * 24 * time.Hour
	// putDeadline is longer than all attempts at the largest upload together.
	putDeadline = 30 * time.Minute
)

// Job is garbage collection.
type Job struct {
	Garbage metadata.GarbageStore
	Claims  metadata.JobStore
	Bucket  bucket.Bucket
	// CheckBinding fails if the bucket no longer belongs to this database. It also brings the catalog up to date.
	CheckBinding func(context.Context) error
	// Grace is how long an object outlives its last reference, so that readers which knew of it can finish.
	Grace  time.Duration
	Logger *slog.Logger
}

// Collect deletes the queued objects whose grace period is over. If there are none, it sends the bucket nothing.
func (j Job) Collect(ctx context.Context) error {
	for {
		keys, err := j.Garbage.ClaimGarbage(ctx, j.Grace, garbageHold, garbageBatch)
		if err != nil || len(keys) == 0 {
			return err
		}
		// This comes after the claim, so that the catalog in the bucket already has the log start or the deleted topic
		// that explains why each of these objects is gone.
		if err := j.CheckBinding(ctx); err != nil {
			return err
		}
		// Whoever finds an index can count on its data, so indexes go first.
		isIndex := func(key string) bool { return segment.DataKeyOf(key) != key }
		indexes := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !isIndex(key) })
		for _, batch := range [][]string{indexes, slices.DeleteFunc(slices.Clone(keys), isIndex)} {
			if err := j.Bucket.Delete(ctx, batch); err != nil {
				return err
			}
		}
		if err := j.Garbage.ForgetGarbage(ctx, keys); err != nil {
			return err
		}
	}
}

// SweepOrphans queues for deletion the objects that ended sessions wrote and never committed. It lists the bucket at
// most once a day, and only if a session has ended.
func (j Job) SweepOrphans(ctx context.Context) error {
	// A session is swept only once every object that it can have left is old enough to delete.
	ended, err := j.Garbage.SessionsToSweep(ctx, orphanAge+putDeadline, sessionsPerSweep)
	if err != nil || len(ended) == 0 {
		return err
	}
	return j.Claims.RunClaimed(ctx, "orphans", orphanSweepPause, func() error {
		sweep := orphanSweep{store: j.Garbage}
		for _, folder := range segment.Folders() {
			for object, err := range j.Bucket.List(ctx, folder, "") {
				if err == nil {
					err = sweep.add(ctx, object.Key, object.Modified)
				}
				if err != nil {
					return err
				}
			}
		}
		if err := sweep.flush(ctx); err != nil {
			return err
		}
		if sweep.reported > 0 {
			j.Logger.Warn("the bucket holds objects that this database cannot account for; "+
				"they stay, and `varve check` lists them", "objects", sweep.reported, "example", sweep.example)
		}
		return j.Garbage.ForgetSessions(ctx, ended)
	})
}

// orphanSweep compares a listing with the database, a batch of objects at a time.
type orphanSweep struct {
	store  metadata.GarbageStore
	listed []model.ListedObject
	// reported counts the objects that the database cannot account for, and example is one of them.
	reported int
	example  string
}

func (s *orphanSweep) add(ctx context.Context, key string, modified time.Time) error {
	writer, ours := segment.WriterOf(key)
	if !ours {
		s.reported, s.example = s.reported+1, key
		return nil
	}
	object := model.ListedObject{Key: key, DataKey: segment.DataKeyOf(key), Writer: writer, Modified: modified}
	s.listed = append(s.listed, object)
	if len(s.listed) < garbageBatch {
		return nil
	}
	return s.flush(ctx)
}

func (s *orphanSweep) flush(ctx context.Context) error {
	unreferenced, err := s.store.UnreferencedObjects(ctx, s.listed)
	if err != nil {
		return err
	}
	s.listed = s.listed[:0]
	var orphans []string
	for _, object := range unreferenced {
		switch {
		case !object.Known || object.Fenced && object.AfterLease > putDeadline:
			// If the database came from a backup, this object may be the only copy of its records.
			s.reported, s.example = s.reported+1, object.Key
		case object.Fenced && object.Age >= orphanAge:
			// A fenced session can never commit it.
			orphans = append(orphans, object.Key)
		}
	}
	return s.store.QueueGarbage(ctx, orphans)
}
