package journalbuckets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/tiering/bucket"
)

const (
	// A spare bucket is tried once a put has taken this many times as long as usual, and at least minSpareDelay.
	spareFactor   = 3
	minSpareDelay = 10 * time.Millisecond

	// The main bucket is slow, so it is tried only after this long, on top of timeToMove.
	fallbackDelay = 500 * time.Millisecond
)

// timeToMove returns how long even a slow store takes for the bytes of a request.
func timeToMove(size int64) time.Duration { return time.Duration(size) * time.Second / (16 << 20) }

var errSlow = errors.New("it took longer to store an object than the main bucket, which was asked much later")

// Put returns once enough journal buckets have a journal object, or the main bucket has.
func (r router) Put(ctx context.Context, key string, body bucket.Body) error {
	if _, journal := writerOf(key); !journal || len(r.set.given) == 0 {
		return r.Bucket.Put(ctx, key, body)
	}
	spares, pace := r.set.fastestFirst()
	u := &upload{
		router: r, key: key, body: body, spares: spares, missing: r.set.copies(),
		spareDelay: max(minSpareDelay, pace*time.Duration(spareFactor*weightOf(body.Size))),
		began:      map[*place]time.Time{}, results: make(chan result, len(spares)+1),
	}
	// The puts that are no longer needed must have ended before the caller gets its body back.
	defer u.puts.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return u.run(ctx)
}

// fastestFirst returns the given buckets that are up, and the pace of the slowest that a put begins with.
func (s *Set) fastestFirst() (places []*place, pace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	places = slices.DeleteFunc(slices.Clone(s.given), func(p *place) bool { return p.health != up })
	slices.SortStableFunc(places, func(a, b *place) int { return cmp.Compare(a.paceAt(now), b.paceAt(now)) })
	for _, p := range places[:min(len(places), s.copies())] {
		pace = p.paceAt(now)
	}
	return places, pace
}

// upload is one journal object on its way to its buckets.
type upload struct {
	router
	key        string
	body       bucket.Body
	spareDelay time.Duration

	// spares are the journal buckets that have not been tried, and missing is how many more must take the object.
	spares  []*place
	missing int
	// began has the puts to journal buckets that are in flight.
	began map[*place]time.Time
	// mainTried says that the main bucket has been asked, and mainInFlight that it has yet to answer.
	mainTried, mainInFlight bool

	puts    sync.WaitGroup
	results chan result
}

// result is the outcome of one put. Its place is nil for the main bucket.
type result struct {
	place *place
	err   error
}

func (u *upload) run(ctx context.Context) error {
	spareDue := time.NewTicker(u.spareDelay)
	defer spareDue.Stop()
	mainDue := time.After(max(2*u.spareDelay, fallbackDelay+timeToMove(u.body.Size)))
	var failures error
	for u.missing > 0 {
		if len(u.began)+len(u.spares) < u.missing {
			u.tryMain(ctx)
			if !u.mainInFlight {
				return failures
			}
		}
		for len(u.began) < u.missing && len(u.began)+len(u.spares) >= u.missing {
			u.trySpare(ctx)
		}
		select {
		case <-spareDue.C:
			if !u.mainInFlight && len(u.spares) > 0 {
				u.trySpare(ctx)
			}
		case <-mainDue:
			u.tryMain(ctx)
		case done := <-u.results:
			if done.err != nil && ctx.Err() != nil {
				return done.err
			}
			failures = errors.Join(failures, u.finish(done))
		}
	}
	return nil
}

func (u *upload) trySpare(ctx context.Context) {
	p, began := u.spares[0], time.Now()
	u.spares, u.began[p] = u.spares[1:], began
	u.puts.Go(func() {
		err := p.bucket.Put(ctx, u.key, u.body)
		if err == nil || ctx.Err() != nil {
			u.set.notePut(p, u.body.Size, time.Since(began), err == nil)
		} else {
			u.set.setHealth(p, err)
		}
		u.results <- result{p, err}
	})
}

func (u *upload) tryMain(ctx context.Context) {
	if !u.mainTried {
		u.mainTried, u.mainInFlight = true, true
		u.puts.Go(func() { u.results <- result{nil, u.Bucket.Put(ctx, u.key, u.body)} })
	}
}

// finish counts the outcome of a put, and returns its error.
func (u *upload) finish(done result) error {
	if done.place == nil {
		u.mainInFlight = false
		if done.err == nil {
			u.missing = 0
			u.set.config.Metrics.Fallbacks.Inc()
			u.forEachLate(fallbackDelay, func(p *place) { u.set.setHealth(p, errSlow) })
		}
		return done.err
	}
	delete(u.began, done.place)
	if done.err != nil {
		return fmt.Errorf("journal bucket %s: %w", done.place.url, done.err)
	}
	if u.missing--; u.missing == 0 {
		u.forEachLate(u.spareDelay, u.set.noteOvertaken)
	}
	return nil
}

// forEachLate calls note for each journal bucket whose put has been in flight for at least limit.
func (u *upload) forEachLate(limit time.Duration, note func(*place)) {
	for p, began := range u.began {
		if time.Since(began) >= limit {
			note(p)
		}
	}
}
