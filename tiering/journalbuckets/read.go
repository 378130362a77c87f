package journalbuckets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// A bucket is left until the others have been tried if a read takes this long, on top of timeToMove.
const readTimeout = time.Second

func (r router) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	return r.ReadPieces(ctx, key, [][]byte{into}, offset)
}

func (r router) ReadPieces(ctx context.Context, key string, pieces [][]byte, offset int64) error {
	var size int64
	for _, piece := range pieces {
		size += int64(len(piece))
	}
	return r.ReadAnyCopy(ctx, key, size, func(ctx context.Context, b bucket.Bucket) error {
		return b.ReadPieces(ctx, key, pieces, offset)
	})
}

func (r router) Get(ctx context.Context, key string) (data []byte, err error) {
	err = r.ReadAnyCopy(ctx, key, 0, func(ctx context.Context, b bucket.Bucket) (err error) {
		data, err = b.Get(ctx, key)
		return err
	})
	return data, err
}

// ReadAnyCopy implements bucket.Copies. An object counts as missing or damaged only if every bucket that may hold it
// has answered.
func (r router) ReadAnyCopy(ctx context.Context, key string, size int64, read bucket.Read) error {
	writer, journal := writerOf(key)
	if !journal {
		return read(ctx, r.Bucket)
	}
	known, cached := r.set.ofWriters.Get(writer)
	var failure error
	if cached {
		if failure = r.readFirst(ctx, r.set.placesToRead(ctx, known), size, read); failure == nil || ctx.Err() != nil {
			return failure
		}
	}
	// The writer may have taken up another journal bucket since its rows were cached.
	rows, err := r.set.config.Store.OfSessions(ctx, []model.SessionID{writer})
	if err != nil {
		return err
	}
	r.set.ofWriters.Add(writer, rows)
	samePlace := func(a, b model.JournalBucket) bool { return a.ID == b.ID && a.URL == b.URL }
	if cached && slices.EqualFunc(rows, known, samePlace) {
		return failure
	}
	return r.readFirst(ctx, r.set.placesToRead(ctx, rows), size, read)
}

// readFirst calls read on one place after another until it succeeds.
func (r router) readFirst(ctx context.Context, places []*place, size int64, read bucket.Read) error {
	var unanswered, damaged, missing error
	mainFailed := false
	timeout := readTimeout + timeToMove(size)
	for i, untried := 0, len(places); i < len(places); i++ {
		p, attempt, cancel := places[i], ctx, func() {}
		if i < untried && len(places) > 1 {
			attempt, cancel = context.WithTimeout(ctx, timeout)
		}
		err := r.readFrom(attempt, p, read)
		late := attempt.Err() != nil
		cancel()
		switch {
		case err == nil || ctx.Err() != nil:
			return err
		case errors.Is(err, bucket.ErrNotFound):
			missing = err
		case segment.IsDamage(err):
			damaged = err
		case late:
			places = append(places, p)
		default:
			unanswered, mainFailed = errors.Join(unanswered, err), mainFailed || p == nil
		}
		if p != nil && !segment.IsDamage(err) {
			r.set.setHealth(p, err)
		}
	}
	if unanswered != nil && !mainFailed {
		return fmt.Errorf("%w: %w", bucket.ErrCopiesOutOfReach, unanswered)
	}
	return cmp.Or(unanswered, damaged, missing)
}

func (r router) readFrom(ctx context.Context, p *place, read bucket.Read) error {
	if p == nil {
		return read(ctx, r.Bucket)
	}
	err := r.set.verify(ctx, p)
	if err == nil {
		err = read(ctx, p.bucket)
	}
	if err != nil {
		return fmt.Errorf("journal bucket %s: %w", p.url, err)
	}
	return nil
}

// placesToRead returns where an object may be, given the rows of its writer, in the order in which to look. The main
// bucket is nil among them, and comes before the journal buckets that are down.
func (s *Set) placesToRead(ctx context.Context, rows []model.JournalBucket) []*place {
	var first, last []*place
	for _, row := range rows {
		if p := s.placeOf(ctx, row); s.healthOf(p) == down {
			last = append(last, p)
		} else {
			first = append(first, p)
		}
	}
	return append(append(first, nil), last...)
}
