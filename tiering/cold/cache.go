package cold

import (
	"context"
	"math"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/varvelog/varve/base/tasks"
)

// entryOverhead is charged for each entry, so that tiny ones are bounded too.
const entryOverhead = 512

// place is a byte position in an object. Objects never change, so what is cached for a place is never stale.
type place struct {
	key      string
	position int64
}

// loader fetches the value of a new entry.
type loader[V any] func(context.Context) (V, error)

// entry is a cached value, which may still be loading.
type entry[V any] struct {
	cost   int64
	loaded chan struct{}
	value  V
	err    error
	// window is the size in blocks of the read-ahead that loaded this block, or 0 if a reader asked for it.
	window int
	// touched is set when a reader first reaches the block.
	touched atomic.Bool
	// users counts the cache, the load, and the callers of get. The last of them to release the entry recycles its
	// value. If a caller never releases it, the value is left to Go's garbage collector.
	users   atomic.Int64
	recycle func(V)
}

func (e *entry[V]) release() {
	if e.users.Add(-1) == 0 && e.recycle != nil {
		e.recycle(e.value)
	}
}

func (e *entry[V]) ready() bool {
	select {
	case <-e.loaded:
		return true
	default:
		return false
	}
}

func (e *entry[V]) wait(ctx context.Context) (V, error) {
	if !e.ready() {
		select {
		case <-e.loaded:
		case <-ctx.Done():
			var none V
			return none, ctx.Err()
		}
	}
	return e.value, e.err
}

// cache keeps values within a byte budget. Callers that want the same value share one load, which goes on even if they
// stop waiting.
type cache[V any] struct {
	loads  *tasks.Group
	budget int64
	// recycle, if set, is given the values that nothing uses any longer.
	recycle func(V)

	mu      sync.Mutex
	entries *simplelru.LRU[place, *entry[V]]
	bytes   int64
}

func newCache[V any](budget int64, loads *tasks.Group, recycle func(V)) *cache[V] {
	c := &cache[V]{loads: loads, budget: budget, recycle: recycle}
	// The only error is for a size below 1.
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ place, e *entry[V]) {
		c.bytes -= e.cost
		e.release()
	})
	return c
}

// get returns the entry for at, and starts to load it if it is new. Its value stays valid until the caller releases it.
func (c *cache[V]) get(at place, size int64, window int, load loader[V]) *entry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.entries.Get(at); ok {
		e.users.Add(1)
		return e
	}
	e := &entry[V]{cost: size + entryOverhead, loaded: make(chan struct{}), window: window, recycle: c.recycle}
	e.users.Store(3)
	for c.bytes+e.cost > c.budget && c.entries.Len() > 0 {
		c.entries.RemoveOldest()
	}
	started := c.loads.Go(func(ctx context.Context) {
		if e.value, e.err = load(ctx); e.err != nil {
			c.forget(at, e)
		}
		close(e.loaded)
		e.release()
	})
	if !started {
		e.err = context.Canceled
		close(e.loaded)
		return e
	}
	c.entries.Add(at, e)
	c.bytes += e.cost
	return e
}

// holds reports whether at is loaded or being loaded, and keeps it for longer.
func (c *cache[V]) holds(at place) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.entries.Get(at)
	return ok
}

func (c *cache[V]) forget(at place, e *entry[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if current, _ := c.entries.Peek(at); current == e {
		c.entries.Remove(at)
	}
}
