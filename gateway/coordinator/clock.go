package coordinator

import (
	"context"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
)

const (
	tick = 100 * time.Millisecond
	// A longer gap between ticks means that the process was not running.
	longestTick = 2 * time.Second
)

// keepTime applies the groups' timeouts. Time in which members could not be
// heard, because the lease had lapsed or the process stood still, is not held against them.
func (c *Coordinator) keepTime(ctx context.Context) {
	away, last := false, time.Now()
	for wake.Sleep(ctx, tick) {
		now, leased := time.Now(), c.member.Leased()
		switch {
		case !leased:
			c.eachTimed(func(e *entry, _ time.Time) bool {
				g, ok := e.machine.(*classic.Group)
				if ok {
					g.Interrupt(now, ErrNotCoordinator)
				}
				return ok
			})
		case away || now.Sub(last) > longestTick:
			c.eachTimed(func(e *entry, _ time.Time) bool {
				e.machine.Resume(now)
				return true
			})
		default:
			c.eachTimed(func(e *entry, due time.Time) bool {
				if !group.Due(due, now) {
					return false
				}
				e.machine.Expire(now)
				return true
			})
		}
		away, last = !leased, now
	}
}

// eachTimed visits the groups that have a deadline. visit reports whether it touched the machine.
func (c *Coordinator) eachTimed(visit func(e *entry, due time.Time) bool) {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		for e, due := range s.due {
			if visit(e, due) {
				s.settle(e)
			}
		}
		s.mu.Unlock()
	}
}
