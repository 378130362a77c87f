package compaction

import (
	"context"
	"slices"
	"time"

	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	garbageBatch = 1000
	// A broker that dies with a batch leaves it to the others after this long.
	garbageHold = time.Minute

	orphanSweepPause = 24 * time.Hour
	sessionsPerSweep = 10_000
)

// Collect deletes the garbage that has waited out the grace period, in which
// readers that knew of an object finish with it. With none, it sends the bucket
// nothing.
func (j *Jobs) Collect(ctx context.Context) error {
	for {
		keys, err := j.session.Garbage.ClaimGarbage(ctx, j.config.Grace, garbageHold, garbageBatch)
		if err != nil || len(keys) == 0 {
			return err
		}
		// This comes after the claim, so the catalog that it publishes knows why
		// each of the keys went.
		if err := j.config.CheckBinding(ctx); err != nil {
			return err
		}
		// Whoever finds an index can count on its data, so indexes go first.
		isData := func(key string) bool { return segment.DataKeyOf(key) == key }
		if err := j.config.Bucket.Delete(ctx, slices.DeleteFunc(slices.Clone(keys), isData)); err != nil {
			return err
		}
		if err := j.config.Bucket.Delete(ctx, slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !isData(key) })); err != nil {
			return err
		}
		if err := j.session.Garbage.ForgetGarbage(ctx, keys); err != nil {
			return err
		}
	}
}

// SweepOrphans turns into garbage what ended sessions wrote and never committed.
// It lists the bucket at most once a day, and only if a session has ended.
func (j *Jobs) SweepOrphans(ctx context.Context) error {
	// By then, every object that these sessions can have left is old enough.
	ended, err := j.session.Garbage.SessionsToSweep(ctx, plan.OrphanAge+plan.PutDeadline, sessionsPerSweep)
	if err != nil || len(ended) == 0 {
		return err
	}
	return j.claimed(ctx, "orphans", orphanSweepPause, func() error {
		sweep := orphanSweep{session: j.session}
		for _, folder := range []string{segment.JournalFolder, segment.PacksFolder, segment.SegmentsFolder} {
			for object, err := range j.config.Bucket.List(ctx, folder, "") {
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
			j.config.Logger.Warn("the bucket holds objects that this database cannot account for; they stay, and `varve check` lists them",
				"objects", sweep.reported, "example", sweep.example)
		}
		return j.session.Garbage.ForgetSessions(ctx, ended)
	})
}

// orphanSweep judges a listing, a batch at a time.
type orphanSweep struct {
	session  *metadata.Session
	listed   []model.ListedObject
	reported int
	example  string
}

func (s *orphanSweep) add(ctx context.Context, key string, modified time.Time) error {
	writer, ours := segment.WriterOf(key)
	if !ours {
		s.reported, s.example = s.reported+1, key
		return nil
	}
	s.listed = append(s.listed, model.ListedObject{Key: key, DataKey: segment.DataKeyOf(key), Writer: writer, Modified: modified})
	if len(s.listed) < garbageBatch {
		return nil
	}
	return s.flush(ctx)
}

func (s *orphanSweep) flush(ctx context.Context) error {
	strays, err := s.session.Garbage.Strays(ctx, s.listed)
	if err != nil {
		return err
	}
	s.listed = s.listed[:0]
	var doomed []string
	for _, stray := range strays {
		switch plan.Orphan(stray) {
		case plan.Sweep:
			doomed = append(doomed, stray.Key)
		case plan.Report:
			s.reported, s.example = s.reported+1, stray.Key
		case plan.Wait:
		}
	}
	return s.session.Garbage.QueueGarbage(ctx, doomed)
}
