package compaction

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

// pacer holds a broker's rewrites to a quarter of the time while it is busy.
// They never stop altogether, or a busy cluster would never be tidied.
type pacer struct {
	busy func() bool

	// mu is held through a rest, so that all workers rest together.
	mu     sync.Mutex
	rested time.Time
}

func (p *pacer) yield(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.rested) >= workSlice {
		if p.busy() {
			wake.Sleep(ctx, restSlice)
		}
		p.rested = time.Now()
	}
	return ctx.Err()
}
