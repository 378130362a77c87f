package cold

import (
	"sync"
	"time"
)

// A consumer keeps its share of read-ahead for this long after a fetch.
const consumerMemory = 3 * time.Second

// consumers divides the budget for read-ahead among those who are reading from the bucket. The budget is half of the
// cache, so what has been read ahead is still there when its consumer comes for it.
type consumers struct {
	budget int64

	mu     sync.Mutex
	recent map[int64]recentFetch
	// total is the sum of the recent fetches' sizes.
	total             int64
	notedAt, prunedAt time.Time
}

type recentFetch struct {
	size int64
	at   time.Time
}

// share records a fetch that can take size bytes, and returns its consumer's part of the budget. The parts are in
// proportion to the sizes.
func (c *consumers) share(consumer, size int64) int64 {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.recent == nil {
		c.recent = map[int64]recentFetch{}
	}
	c.total += size - c.recent[consumer].size
	c.recent[consumer], c.notedAt = recentFetch{size, now}, now
	if now.Sub(c.prunedAt) > consumerMemory/3 {
		c.prunedAt = now
		for other, fetch := range c.recent {
			if now.Sub(fetch.at) > consumerMemory {
				c.total -= fetch.size
				delete(c.recent, other)
			}
		}
	}
	return int64(float64(c.budget) * float64(size) / float64(c.total))
}

// Replaying reports whether a consumer has fetched from the bucket in the last second.
func (r *Reader) Replaying() bool {
	r.consumers.mu.Lock()
	defer r.consumers.mu.Unlock()
	return time.Since(r.consumers.notedAt) < time.Second
}
