// Package tasks owns goroutines that are started on demand and may outlive the
// call that started them.
package tasks

import (
	"context"
	"sync"
)

// Group is a set of goroutines that stop together.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	// mu keeps Go from adding to wg once anyone waits on it.
	mu     sync.RWMutex
	closed bool
}

// NewGroup returns an empty group. Its owner must stop it.
func NewGroup() *Group {
	ctx, cancel := context.WithCancel(context.Background())
	return &Group{ctx: ctx, cancel: cancel}
}

// Go starts work and reports true, unless the group is stopping.
func (c *Group) Go(work func(ctx context.Context)) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if !c.closed {
		c.wg.Go(func() { work(c.ctx) })
	}
	return !c.closed
}

// Run calls work in the caller's own goroutine, and counts it as part of the group. It reports false, without calling
// work, if the group is stopping.
func (c *Group) Run(work func(ctx context.Context)) bool {
	c.mu.RLock()
	started := !c.closed
	if started {
		c.wg.Add(1)
	}
	c.mu.RUnlock()
	if started {
		defer c.wg.Done()
		work(c.ctx)
	}
	return started
}

// Stop cancels the context of all work and waits for it.
func (c *Group) Stop() {
	c.cancel()
	c.StopAfter(c.ctx)
}

// StopAfter is Stop, except that work may finish by itself until grace ends.
func (c *Group) StopAfter(grace context.Context) {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	defer c.cancel()
	defer context.AfterFunc(grace, c.cancel)()
	c.wg.Wait()
}
