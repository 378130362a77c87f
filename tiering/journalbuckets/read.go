package journalbuckets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	places, err := r.set.placesToRead(ctx, key)
	if err != nil {
		return err
	}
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

// placesToRead returns where an object may be, in the order in which to look. The main bucket is nil among them, and
// comes before the journal buckets that are down.
func (s *Set) placesToRead(ctx context.Context, key string) ([]*place, error) {
	writer, journal := writerOf(key)
	if !journal {
		return []*place{nil}, nil
	}
	rows, err := s.config.Store.OfSessions(ctx, []model.SessionID{writer})
	var first, last []*place
	for _, row := range rows {
		if p := s.placeOf(ctx, row); s.healthOf(p) == down {
			last = append(last, p)
		} else {
			first = append(first, p)
		}
	}
	return append(append(first, nil), last...), err
}
