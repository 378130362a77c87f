// Package crew owns goroutines that are started on demand and may outlive the
// call that started them.
package crew

import (
	"context"
	"sync"
)

// Crew is a set of goroutines that stop together.
type Crew struct {
	ctx    context.Context
	cancel context.CancelFunc
	// mu keeps Go from adding to wg once Stop waits on it.
	mu sync.RWMutex
	wg sync.WaitGroup
}

// New returns an empty crew. Its owner must call Stop.
func New() *Crew {
	ctx, cancel := context.WithCancel(context.Background())
	return &Crew{ctx: ctx, cancel: cancel}
}

// Go starts work and reports true, unless the crew has stopped.
func (c *Crew) Go(work func(ctx context.Context)) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.wg.Go(func() { work(c.ctx) })
	return true
}

// Stop cancels the context of all work and waits for it.
func (c *Crew) Stop() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.wg.Wait()
}
