package limit

import (
	"sync/atomic"
	"time"
)

// Tenant is a connection, as the rooms see it. It is stalled for as long as any
// of its clocks has run.
type Tenant struct {
	// Evict closes the connection, which then releases what it holds. It must
	// not block, and may be called more than once.
	Evict func(*Error)
	// Reading runs inside a frame, and Writing inside a response. A request that
	// waits for its answer runs neither.
	Reading, Writing Clock
}

func (t *Tenant) stalledFor(now time.Time) time.Duration {
	return max(t.Reading.read(now), t.Writing.read(now))
}

// Clock times a wait that is the client's doing. The zero value is stopped.
type Clock struct{ since atomic.Int64 }

// epoch makes clocks monotonic. No reading is exactly at it.
var epoch = time.Now().Add(-time.Hour)

// Restart starts the clock from zero.
func (c *Clock) Restart() { c.RestartAfter(0) }

// RestartAfter has the clock start from zero once the delay has passed.
func (c *Clock) RestartAfter(delay time.Duration) { c.since.Store(int64(time.Since(epoch) + delay)) }

// Stop stops the clock.
func (c *Clock) Stop() { c.since.Store(0) }

func (c *Clock) read(now time.Time) time.Duration {
	if since := c.since.Load(); since != 0 {
		return now.Sub(epoch) - time.Duration(since)
	}
	return 0
}
