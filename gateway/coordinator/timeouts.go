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
	// longestTick is the gap between ticks above which the process is taken to have been paused.
	longestTick = 2 * time.Second
)

// applyTimeouts expires members and ends rebalance phases when they are due. While the broker has no lease, or the
// process is paused, members cannot be heard. That time does not count against them: their timeouts start afresh.
func (c *Coordinator) applyTimeouts(ctx context.Context) {
	wasUnleased, last := false, time.Now()
	for wake.Sleep(ctx, tick) {
		now, leased := time.Now(), c.member.Leased()
		switch {
		case !leased:
			c.eachWithDeadline(func(e *entry, _ time.Time) bool {
				g, ok := e.machine.(*classic.Group)
				if ok {
					g.Interrupt(now, ErrNotCoordinator)
				}
				return ok
			})
		case wasUnleased || now.Sub(last) > longestTick:
			c.eachWithDeadline(func(e *entry, _ time.Time) bool {
				e.machine.Resume(now)
				return true
			})
		default:
			c.eachWithDeadline(func(e *entry, due time.Time) bool {
				if !group.Due(due, now) {
					return false
				}
				e.machine.Expire(now)
				return true
			})
		}
		wasUnleased = !leased
		last = now
	}
}

// eachWithDeadline visits the groups that have a deadline. visit reports whether it may have changed the group.
func (c *Coordinator) eachWithDeadline(visit func(e *entry, due time.Time) bool) {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		for e, due := range s.due {
			if visit(e, due) {
				s.afterChange(e)
			}
		}
		s.mu.Unlock()
	}
}
