package cold

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
)

// ErrSlow means that a consumer should get its bytes elsewhere, because the bucket is taking too long.
var ErrSlow = errors.New("the bucket has not answered in time")

const (
	// An object is read whole if it has maxPartialGets behind it. While objects have several readers, it is also read
	// whole for a consumer that wants one byte in wholeShare of it.
	wholeShare     = 4
	maxPartialGets = 2
	// What consumers have wanted lately is taken to be what they will want, for this long.
	demandMemory = time.Second

	maxJournalGetsBytes = 48 << 20
)

// Journal reads journal objects through a cache of their own, so that a replay and the tail do not evict each other.
// Whoever wants bytes that another has asked for shares that GET, which outlives them both.
//
// While an object is cached, it takes at most three GETs however many read it, and only the third need be of all of it.
type Journal struct {
	bucket  bucket.Bucket
	timeout time.Duration
	loads   *tasks.Group
	cache   *cache
	// gets bounds the bytes in flight, and so their number too.
	gets       *semaphore.Weighted
	unanswered unanswered
	// These are when a consumer last read any object, and when consumers last made one worth reading whole.
	consumedAt, wholeAt moment
}

// NewJournal returns a reader that caches up to cacheBytes. A consumer waits for timeout at most, from the start of a
// GET. The owner must call Close.
func NewJournal(b bucket.Bucket, cacheBytes int64, timeout time.Duration) *Journal {
	return &Journal{
		bucket: b, timeout: timeout, loads: tasks.NewGroup(), cache: newCache(cacheBytes),
		gets: semaphore.NewWeighted(maxJournalGetsBytes),
	}
}

// Close ends the GETs in flight and waits for them.
func (j *Journal) Close() { j.loads.Stop() }

// Range is the bytes of a journal object from Start up to, but not including, End.
type Range struct{ Start, End int64 }

// Demand is what a consumer wants of one journal object: Bytes in all, which lie somewhere in the range.
type Demand struct {
	Object hot.Object
	Range
	Bytes int64
}

// Add widens the demand by a range.
func (d *Demand) Add(r Range) {
	if d.Bytes == 0 {
		d.Range = r
	}
	d.Start, d.End, d.Bytes = min(d.Start, r.Start), max(d.End, r.End), d.Bytes+r.End-r.Start
}

// Read calls use with a range of an object, for a leader that keeps those bytes. use must neither change nor keep them.
// If it fails, they are dropped from the cache. While consumers here want most of each object, Read gets it all.
func (j *Journal) Read(ctx context.Context, object hot.Object, start, end int64, use func(data []byte) error) error {
	part := byteRange{start, end}
	j.cache.mu.Lock()
	p := j.cache.find(object.Key, part)
	if p == nil || p.failed() {
		load := part
		if j.wholeAt.within(demandMemory) {
			load = byteRange{0, max(object.Size, end)}
		}
		p = j.begin(object.Key, load)
	}
	p.users.Add(1)
	j.cache.mu.Unlock()
	return j.use(p, part, p.wait(ctx), use)
}

// Consume calls use with each of some ranges of an object, in order, for a consumer. use must neither change nor keep
// the bytes. Consume stops at the first error, which is ErrSlow if the bucket has used up its time.
func (j *Journal) Consume(
	ctx context.Context, object hot.Object, ranges []Range, use func(i int, data []byte) error,
) (err error) {
	for i, p := range j.hold(object, ranges) {
		if err != nil {
			p.release()
			continue
		}
		part := byteRange{ranges[i].Start, ranges[i].End}
		err = j.use(p, part, j.waitInTime(ctx, p), func(data []byte) error { return use(i, data) })
	}
	return err
}

// hold returns a piece for each range, which the caller must release. Those that are not cached share one new GET. A
// piece whose GET has failed is returned too, since its consumer may have stopped waiting and must learn of that.
func (j *Journal) hold(object hot.Object, ranges []Range) []*piece {
	j.consumedAt.set()
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	held, missing := make([]*piece, len(ranges)), Demand{Object: object}
	for i, r := range ranges {
		if held[i] = j.cache.find(object.Key, byteRange{r.Start, r.End}); held[i] == nil {
			missing.Add(r)
		} else {
			held[i].users.Add(1)
			held[i].unread = false
		}
	}
	var added *piece
	for i := range held {
		if held[i] == nil {
			if added == nil {
				added = j.begin(object.Key, j.rangeFor(missing))
			}
			held[i] = added
			added.users.Add(1)
		}
	}
	return held
}

// ReadAhead starts to load what a consumer will soon want, unless that would evict what another will want sooner.
func (j *Journal) ReadAhead(d Demand) {
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	if j.cache.find(d.Object.Key, byteRange{d.Start, d.End}) != nil {
		return
	}
	load, list := j.rangeFor(d), j.cache.byUse
	oldest, _, _ := list.GetOldest()
	oldestIsAwaited := oldest != nil && oldest.unread && time.Since(oldest.began) < demandMemory
	if list.used+load.size() <= list.budget || !oldestIsAwaited {
		j.begin(d.Object.Key, load).unread = true
	}
}

// rangeFor returns what to load for a demand. The caller holds the cache's lock.
func (j *Journal) rangeFor(d Demand) byteRange {
	size, o := max(d.Object.Size, d.End), j.cache.objects[d.Object.Key]
	// A consumer that is behind is often alone in an object, and the rest of it would be evicted unread.
	dense, shared := d.Bytes*wholeShare >= size, o != nil || j.wholeAt.within(demandMemory)
	switch {
	case dense && shared || o != nil && len(o.pieces) >= maxPartialGets:
		j.wholeAt.set()
	case size > smallBlockBytes:
		return byteRange{d.Start, d.End}
	}
	return byteRange{0, size}
}

// begin adds a piece to the cache, and starts its GET. The caller holds the cache's lock, which keeps the piece alive.
func (j *Journal) begin(key string, part byteRange) *piece {
	p := &piece{key: key, byteRange: part, loaded: make(chan struct{}), began: time.Now()}
	p.users.Store(2)
	j.cache.add(p, 0)
	finish := func(err error) {
		p.err = err
		close(p.loaded)
		p.release()
	}
	if !j.loads.Go(func(ctx context.Context) { finish(j.get(ctx, p)) }) {
		finish(context.Canceled)
	}
	return p
}

func (j *Journal) get(ctx context.Context, p *piece) error {
	weight := min(max(p.size(), maxJournalGetsBytes/maxGets), maxJournalGetsBytes)
	if err := j.gets.Acquire(ctx, weight); err != nil {
		return err
	}
	defer j.gets.Release(weight)
	j.cache.mu.Lock()
	abandoned := p.users.Load() == 1
	j.cache.mu.Unlock()
	if abandoned {
		// It was evicted while it waited for its turn, and nobody holds it.
		return context.Canceled
	}
	p.data = bufpool.Get(int(p.size()))
	return j.unanswered.during(func() error { return j.bucket.ReadAt(ctx, p.key, p.data, p.start) })
}

// waitInTime waits for a piece, unless its own GET, or every GET, has gone unanswered for too long.
func (j *Journal) waitInTime(ctx context.Context, p *piece) error {
	if p.ready() {
		return p.err
	}
	timer := time.NewTimer(j.timeout - max(time.Since(p.began), j.unanswered.duration()))
	defer timer.Stop()
	select {
	case <-p.loaded:
		return p.err
	case <-timer.C:
		return ErrSlow
	case <-ctx.Done():
		return ctx.Err()
	}
}

// use calls use with a part of a piece, unless the wait for it has ended in err. It releases the piece, and drops it if
// its GET or use has failed, so that the next reader asks the bucket again.
func (j *Journal) use(p *piece, part byteRange, err error, use func([]byte) error) error {
	defer p.release()
	arrived := err == nil
	if arrived {
		err = use(p.bytes(part))
	}
	if err == nil {
		return nil
	}
	if arrived || p.failed() && errors.Is(err, p.err) {
		j.cache.drop(p)
	}
	return fmt.Errorf("journal object %q: %w", p.key, err)
}

// Uploads returns the bucket for this broker's own journal objects. While consumers here read from the journal, it
// caches each object that it has stored, which saves a GET.
func (j *Journal) Uploads() bucket.Bucket { return uploads{j.bucket, j} }

type uploads struct {
	bucket.Bucket
	journal *Journal
}

func (u uploads) Put(ctx context.Context, key string, body bucket.Body) error {
	err := u.Bucket.Put(ctx, key, body)
	if err == nil && u.journal.consumedAt.within(10*demandMemory) {
		u.journal.keep(key, body)
	}
	return err
}

func (j *Journal) keep(key string, body bucket.Body) {
	p := &piece{key: key, byteRange: byteRange{0, body.Size}, loaded: make(chan struct{})}
	p.data = bufpool.Get(int(body.Size))
	p.users.Store(1)
	close(p.loaded)
	if n, _ := body.ReadAt(p.data, 0); n < len(p.data) {
		p.release()
		return
	}
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	j.cache.add(p, 0)
}

// moment is when something last happened. The zero value is never.
type moment struct{ at atomic.Pointer[time.Time] }

func (m *moment) set() { m.at.Store(new(time.Now())) }

func (m *moment) within(age time.Duration) bool {
	at := m.at.Load()
	return at != nil && time.Since(*at) < age
}
