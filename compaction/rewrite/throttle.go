package rewrite

import (
	"context"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
)

const (
	workSlice = 20 * time.Millisecond
	restSlice = 3 * workSlice
)

// Throttle holds a broker's rewrites to a quarter of the time while it is busy. They never stop altogether, or a busy
// cluster would never be tidied.
type Throttle struct {
	Busy func() bool

	// mu is held through a rest, so that all workers rest together.
	mu     sync.Mutex
	rested time.Time
}

// Wait is called between small pieces of work. It rests if that is due, and returns the error of ctx.
func (t *Throttle) Wait(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.rested) >= workSlice {
		if t.Busy() {
			wake.Sleep(ctx, restSlice)
		}
		t.rested = time.Now()
	}
	return ctx.Err()
}
