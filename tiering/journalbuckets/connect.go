package journalbuckets

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/tiering/binding"
)

const (
	connectTimeout = 5 * time.Second
	// A bucket that is down is tried again after firstPause, and then ever more rarely.
	firstPause   = time.Second
	longestPause = 8 * time.Second
)

var (
	errUnmarked = errors.New("it lacks the marker of the journal bucket that the cluster knows by this URL")
	// errPostgres marks a failure that says nothing about the bucket.
	errPostgres = errors.New("the database failed")
)

// Run connects again to each given bucket that is in doubt, until ctx ends. It sends nothing to one that works.
func (s *Set) Run(ctx context.Context) error {
	var watchers sync.WaitGroup
	for _, p := range s.given {
		watchers.Go(func() {
			for pause := time.Duration(0); wake.Sleep(ctx, pause); {
				if s.inDoubt(p) && s.connect(ctx, p) != nil {
					pause = min(max(2*pause, firstPause), longestPause)
				} else {
					pause = firstPause
				}
			}
		})
	}
	watchers.Wait()
	return nil
}

func (s *Set) inDoubt(p *place) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.health != up || p.overtaken
}

// connect makes a given bucket ready for objects, or marks it as down.
func (s *Set) connect(ctx context.Context, p *place) (err error) {
	defer func() { s.setHealth(p, err) }()
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	id, err := s.mark(ctx, p)
	if err != nil || id == p.recordedID {
		return err
	}
	if err := s.config.Inspect(ctx, p.bucket, s.config.Logger.With("journal_bucket", p.url)); err != nil {
		return err
	}
	if err := s.config.Store.Add(ctx, id, p.url); err != nil {
		return fmt.Errorf("%w: %w", errPostgres, err)
	}
	p.recordedID = id
	return nil
}

// mark puts the marker in a given bucket, and returns its id. It does so even if the marker is there, since that shows
// whether the bucket takes objects.
func (s *Set) mark(ctx context.Context, p *place) (uuid.UUID, error) {
	known, err := s.recall(ctx, p)
	if err != nil {
		return uuid.Nil, err
	}
	found, err := binding.JournalBucketIDs(ctx, p.bucket, s.config.Cluster)
	if err != nil {
		return uuid.Nil, err
	}
	marks := []uuid.UUID{uuid.New()}
	if len(found) > 0 {
		marks = found[:1]
	} else if len(known) > 0 {
		s.config.Logger.Warn("a journal bucket lacks its marker, so it has been emptied, or its URL leads elsewhere "+
			"from this machine; marking it again", "journal_bucket", p.url)
		marks = known
	}
	for _, id := range marks {
		if found, err = binding.MarkJournalBucket(ctx, p.bucket, s.config.Cluster, id); err != nil {
			return uuid.Nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// If two URLs lead to one bucket, the later of the two to get here has seen the other's marker, or the other way.
	for _, other := range s.given {
		shared := slices.ContainsFunc(found, func(id uuid.UUID) bool { return slices.Contains(other.ids, id) })
		if other != p && shared {
			return uuid.Nil, fmt.Errorf("it is the same bucket as %s, so it cannot hold a second copy", other.url)
		}
	}
	p.ids = found
	return marks[0], nil
}

// Recall looks up which buckets the given URLs have led to, for a caller that only reads, and so calls neither Start
// nor Run. A URL that the cluster has not used is asked for its marker.
func (s *Set) Recall(ctx context.Context) error {
	for _, p := range s.given {
		known, err := s.recall(ctx, p)
		if err == nil && len(known) == 0 {
			known, err = binding.JournalBucketIDs(ctx, p.bucket, s.config.Cluster)
		}
		if err != nil {
			return fmt.Errorf("--journal-bucket: %w", p.explain(err))
		}
		s.mu.Lock()
		p.ids = known
		s.mu.Unlock()
	}
	return nil
}

// recall returns the ids that a given bucket had when it last answered this session or, failing that, another.
func (s *Set) recall(ctx context.Context, p *place) ([]uuid.UUID, error) {
	if ids := s.idsOf(p); len(ids) > 0 {
		return ids, nil
	}
	ids, err := s.config.Store.IDs(ctx, p.url)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errPostgres, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.ids = ids
	return ids, nil
}

// verify returns nil if a place can be asked for objects. Another session's URL may lead elsewhere from this machine,
// where a missing object would prove nothing, so it must show the marker first.
func (s *Set) verify(ctx context.Context, p *place) error {
	if p.given || s.healthOf(p) == up {
		return nil
	}
	err := s.requireMarker(ctx, p, p.ids[0])
	if err == nil {
		s.setHealth(p, nil)
	}
	return err
}

func (s *Set) requireMarker(ctx context.Context, p *place, id uuid.UUID) error {
	if p.openError != nil {
		return p.openError
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	ids, err := binding.JournalBucketIDs(ctx, p.bucket, s.config.Cluster)
	if err == nil && !slices.Contains(ids, id) {
		return errUnmarked
	}
	return err
}
