package checkpoint

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/wake"
)

// Progress remembers when a checkpoint last read bytes, to verify or to upload them.
type Progress struct{ at atomic.Pointer[time.Time] }

func (p *Progress) note() { p.at.Store(new(time.Now())) }

// While returns a context that ends once there has been no progress for timeout, so that the time allowed for a
// checkpoint grows with its size. The caller must call stop.
func (p *Progress) While(ctx context.Context, timeout time.Duration) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	p.note()
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer cancel()
		for left := timeout; left > 0 && wake.Sleep(ctx, left); {
			left = timeout - time.Since(*p.at.Load())
		}
	})
	return ctx, func() { cancel(); watcher.Wait() }
}
