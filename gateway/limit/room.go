package limit

import (
	"container/list"
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// Grace is how long a tenant may stall while others wait for its room.
	Grace = time.Second
	// wariness is how long after an eviction a room takes its queue for more of the same.
	wariness    = 5 * time.Second
	reviewPause = 20 * time.Millisecond
)

// Room is a budget of bytes that connections share. Whoever fits goes in at
// once. While anyone waits, tenants that have stalled are evicted.
type Room struct {
	name     string
	capacity int64

	mu    sync.Mutex
	used  int64
	holds map[*Hold]struct{}
	// waiting is a queue of *Hold, none of which asks for less than leastAsked.
	waiting    list.List
	leastAsked int64
	reviewing  bool
	evictedAt  time.Time
}

// Hold is a part of a room. A nil Hold is an empty one.
type Hold struct {
	room    *Room
	tenant  *Tenant
	bytes   int64
	askedAt time.Time
	granted chan struct{}
}

// NewRoom returns an empty room. Its evictions name the limit that way.
func NewRoom(name string, capacity int64) *Room {
	return &Room{name: name, capacity: capacity, holds: map[*Hold]struct{}{}}
}

// TryTake returns nil unless the bytes fit and leave a quarter of the room free.
func (r *Room) TryTake(tenant *Tenant, bytes int64) *Hold {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting.Len() > 0 || !r.fitsEasily(bytes) {
		return nil
	}
	return r.admit(&Hold{room: r, tenant: tenant, bytes: bytes})
}

// Take waits for room until ctx ends. More than the capacity takes all of it.
func (r *Room) Take(ctx context.Context, tenant *Tenant, bytes int64) (*Hold, error) {
	h := &Hold{room: r, tenant: tenant, bytes: min(bytes, r.capacity)}
	r.mu.Lock()
	if r.used+h.bytes <= r.capacity {
		defer r.mu.Unlock()
		return r.admit(h), nil
	}
	h.askedAt, h.granted = time.Now(), make(chan struct{})
	place := r.waiting.PushBack(h)
	r.leastAsked = min(r.leastAsked, h.bytes)
	r.scheduleReview()
	r.mu.Unlock()

	select {
	case <-h.granted:
		return h, nil
	case <-ctx.Done():
		r.mu.Lock()
		r.waiting.Remove(place)
		r.mu.Unlock()
		h.Release() // It may have been granted meanwhile.
		return nil, ctx.Err()
	}
}

// Force counts bytes that are in memory already, even above the capacity.
func (r *Room) Force(tenant *Tenant, bytes int64) *Hold {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.admit(&Hold{room: r, tenant: tenant, bytes: bytes})
	r.scheduleReview()
	return h
}

// Release gives the bytes back. A second call does nothing.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	r := h.room
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, held := r.holds[h]; held {
		delete(r.holds, h)
		r.used -= h.bytes
		r.grant()
	}
}

func (r *Room) fitsEasily(bytes int64) bool { return r.used+bytes <= r.capacity-r.capacity/4 }

func (r *Room) admit(h *Hold) *Hold {
	r.used += h.bytes
	r.holds[h] = struct{}{}
	return h
}

// grant serves the queue in order. But soon after an eviction, the queue is
// likely full of clients that will stall in their turn. The newest then go first,
// and the old ones leave a quarter of the room to those who come next.
//
// It stops as soon as nobody can fit, because thousands may be waiting and it runs
// at every release.
func (r *Room) grant() {
	if r.waiting.Len() == 0 {
		return
	}
	now := time.Now()
	wary, place, advance := now.Sub(r.evictedAt) < wariness, r.waiting.Front(), (*list.Element).Next
	if wary {
		place, advance = r.waiting.Back(), (*list.Element).Prev
	}
	leastLeft := r.capacity
	for place != nil {
		h, next := place.Value.(*Hold), advance(place)
		suspect := wary && now.Sub(h.askedAt) > 2*Grace
		fits := func(bytes int64) bool {
			return r.used+bytes <= r.capacity && (!suspect || r.used == 0 || r.fitsEasily(bytes))
		}
		switch {
		case !fits(r.leastAsked):
			return
		case fits(h.bytes):
			r.waiting.Remove(place)
			close(r.admit(h).granted)
		default:
			leastLeft = min(leastLeft, h.bytes)
		}
		place = next
	}
	r.leastAsked = leastLeft
}

func (r *Room) crowded() bool { return r.waiting.Len() > 0 || r.used > r.capacity }

func (r *Room) scheduleReview() {
	if r.crowded() && !r.reviewing {
		r.reviewing = true
		time.AfterFunc(reviewPause, r.review)
	}
}

// review evicts the stalled, and comes again for as long as the room is crowded.
func (r *Room) review() {
	// A connection's clock also runs while its goroutine waits for a processor, which
	// is no fault of the client. Yielding gives each of those its turn first.
	now := time.Now()
	runtime.Gosched()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reviewing = false
	if r.grant(); !r.crowded() {
		return
	}
	grace := Grace
	if r.used > 2*r.capacity {
		grace = Grace / 10
	}
	for h := range r.holds {
		if stalled := h.tenant.stalledFor(now); stalled >= grace {
			r.evictedAt = now
			h.tenant.Evict(Passed(r.name, "it held %d bytes and stalled for %v while others needed them", h.bytes, stalled.Round(time.Millisecond)))
		}
	}
	r.scheduleReview()
}
