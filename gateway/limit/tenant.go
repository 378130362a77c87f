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
	// Reading runs inside a frame, Writing inside a response, and Parked while a
	// request waits for as long as its client has asked.
	Reading, Writing, Parked Clock
}

func (t *Tenant) stalledFor(now time.Time) time.Duration {
	return max(t.Reading.read(now), t.Writing.read(now), t.Parked.read(now))
}

// Clock times a wait that is the client's doing. The zero value is stopped.
type Clock struct{ since atomic.Int64 }

// epoch makes clocks monotonic. No reading is exactly at it.
var epoch = time.Now().Add(-time.Hour)

// Restart starts the clock from zero.
func (c *Clock) Restart() { c.since.Store(int64(time.Since(epoch))) }

// Stop stops the clock.
func (c *Clock) Stop() { c.since.Store(0) }

func (c *Clock) read(now time.Time) time.Duration {
	if since := c.since.Load(); since != 0 {
		return now.Sub(epoch) - time.Duration(since)
	}
	return 0
}
