package journalbuckets

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
)

// sampleWidth is how many reads of other sessions' objects are in flight at a start.
const sampleWidth = 16

// Start connects to the given buckets, and returns an error if the broker must not serve: one of them is unfit, or the
// broker could not read the journal of another whose partitions it may have to take over.
func (s *Set) Start(ctx context.Context) error {
	if err := s.connectAll(ctx); err != nil {
		return err
	}
	if err := s.requireAccess(ctx); err != nil {
		return err
	}
	return s.requireObjects(ctx)
}

// connectAll accepts a bucket that is merely down, if the cluster has used its URL before or enough others work. It
// leaves to Run one that Postgres failed to record.
func (s *Set) connectAll(ctx context.Context) error {
	failures := make([]error, len(s.given))
	var connecting sync.WaitGroup
	for i, p := range s.given {
		connecting.Go(func() { failures[i] = s.connect(ctx, p) })
	}
	connecting.Wait()
	working, _ := s.fastestFirst()
	for i, p := range s.given {
		switch err, known := failures[i], len(s.idsOf(p)) > 0; {
		case err == nil, errors.Is(err, errPostgres):
		case bucket.Unavailable(err) && (known || len(working) >= s.copies()):
		case errors.Is(err, bucket.ErrNoBucket) && known:
		default:
			return fmt.Errorf("--journal-bucket: %w", bucket.Explain(p.url, err))
		}
	}
	return nil
}

// requireAccess fails if a running broker may put all copies of an object in buckets that turn this broker away, or
// whose URLs lead elsewhere from here. One that does not answer may be lost, and is left to requireObjects.
func (s *Set) requireAccess(ctx context.Context) error {
	rows, err := s.config.Store.OfRunningSessions(ctx)
	if err != nil {
		return err
	}
	failures := map[*place]error{}
	buckets, barred := map[model.SessionID]int{}, map[model.SessionID][]error{}
	for _, row := range rows {
		p := s.placeOf(ctx, row)
		if _, asked := failures[p]; !asked {
			if failures[p] = s.verify(ctx, p); failures[p] != nil {
				s.setHealth(p, failures[p])
			}
		}
		buckets[row.Session]++
		if err := failures[p]; err != nil && !bucket.Unavailable(err) && !errors.Is(err, bucket.ErrNoBucket) {
			barred[row.Session] = append(barred[row.Session], bucket.Explain(p.url, err))
		}
	}
	for session, errs := range barred {
		if len(errs) >= min(mostCopies, buckets[session]) {
			return cannotTakeOver(errors.Join(errs...))
		}
	}
	return nil
}

// requireObjects reads a sample of the objects that the journal needs.
func (s *Set) requireObjects(ctx context.Context) error {
	sample, err := s.config.Store.SampleObjects(ctx)
	if err != nil {
		return err
	}
	var reads errgroup.Group
	reads.SetLimit(sampleWidth)
	for _, object := range sample {
		reads.Go(func() error { return s.requireObject(ctx, object) })
	}
	return reads.Wait()
}

// requireObject fails if an object cannot be read and another --journal-bucket might cure that. It accepts an outage of
// the broker's own buckets and the loss of a dead broker's object, or the cluster could not start after either.
func (s *Set) requireObject(ctx context.Context, object model.SampledObject) error {
	reading, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	failure := s.Bucket().ReadAt(reading, object.Key, make([]byte, 1), 0)
	if failure == nil {
		return nil
	}
	writer, _ := writerOf(object.Key)
	rows, err := s.config.Store.OfSessions(ctx, []model.SessionID{writer})
	if err != nil {
		return err
	}
	outOfReach := slices.ContainsFunc(s.placesToRead(ctx, rows), func(p *place) bool {
		return p != nil && !p.given && s.healthOf(p) == down
	})
	elsewhere := errors.Is(failure, bucket.ErrNotFound) && object.WriterRunning
	if !outOfReach && !elsewhere {
		return nil
	}
	// A checkpoint may have made the object needless meanwhile.
	if needed, err := s.config.Store.PointsAt(ctx, object.Key); err != nil || !needed {
		return err
	}
	return cannotTakeOver(failure)
}

func cannotTakeOver(cause error) error {
	return fmt.Errorf("this broker cannot read another broker's journal, so it could not take over its partitions: "+
		"give --journal-bucket URLs that lead to the same buckets from here, or start it again once the other "+
		"broker's records are checkpointed (%w)", cause)
}
