package cold

import (
	"math"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// sizedLRU keeps the most recently used values whose costs add up to a budget, and always the newest one. It is not
// safe for concurrent use.
type sizedLRU[K comparable, V any] struct {
	*simplelru.LRU[K, V]
	budget, used int64
	cost         func(V) int64
}

// newSizedLRU returns an empty list. removed, if set, is called with each value that leaves it.
func newSizedLRU[K comparable, V any](budget int64, cost func(V) int64, removed func(V)) *sizedLRU[K, V] {
	l := &sizedLRU[K, V]{budget: budget, cost: cost}
	// The only error is for a size below 1.
	l.LRU, _ = simplelru.NewLRU(math.MaxInt, func(_ K, value V) {
		if l.used -= cost(value); removed != nil {
			removed(value)
		}
	})
	return l
}

func (l *sizedLRU[K, V]) put(key K, value V) {
	l.Remove(key)
	l.Add(key, value)
	for l.used += l.cost(value); l.used > l.budget && l.Len() > 1; {
		l.RemoveOldest()
	}
}
