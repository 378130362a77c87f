package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/varvelog/varve/gateway/limit"
)

// backlog is what a connection's unanswered requests hold, oldest first. The reader adds to it, and the writer
// changes and settles the oldest charge, which is that of the request that it is finishing.
type backlog struct {
	mu      sync.Mutex
	charges []*charge
	// allowed is the part that is within the connection's allowance.
	allowed   int64
	settledAt time.Time
}

// charge is what one request holds.
type charge struct {
	bytes int64
	// hold is nil if the bytes are within the connection's allowance.
	hold *limit.Hold
}

// add waits until there is room for one more request.
func (b *backlog) add(ctx context.Context, room lanes, tenant *limit.Tenant, bytes int64) (*charge, error) {
	added := new(charge)
	b.mu.Lock()
	b.charges = append(b.charges, added)
	b.mu.Unlock()
	return added, b.resize(ctx, added, room, tenant, bytes)
}

// oldest returns the charge of the request that is being finished, and whether no other request is behind it.
func (b *backlog) oldest() (_ *charge, alone bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.charges[0], len(b.charges) == 1
}

// resize gives a charge another size, and waits for room if the allowance does not cover it. What the charge held
// before stays counted during that wait, so it must not lie in the same room.
func (b *backlog) resize(ctx context.Context, c *charge, room lanes, tenant *limit.Tenant, bytes int64) error {
	if b.tryAllowance(c, bytes) {
		return nil
	}
	hold, err := room.of(bytes).Take(ctx, tenant, bytes)
	if err == nil {
		b.set(c, charge{bytes, hold})
	}
	return err
}

// tryResize is resize without the wait. If it reports false, the charge is as it was.
func (b *backlog) tryResize(c *charge, room lanes, tenant *limit.Tenant, bytes int64) bool {
	if b.tryAllowance(c, bytes) {
		return true
	}
	hold := room.of(bytes).TryTake(tenant, bytes)
	if hold != nil {
		b.set(c, charge{bytes, hold})
	}
	return hold != nil
}

// strip counts a request that has let go of all that it was sent. That needs no room even when the allowance is
// spent, because it is only for requests that are not pipelined, of which a connection has one at a time.
func (b *backlog) strip(c *charge) { b.set(c, charge{bytes: requestBytes}) }

func (b *backlog) tryAllowance(c *charge, bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	fits := b.allowed-c.allowed()+bytes <= allowanceBytes
	if fits {
		b.replace(c, charge{bytes: bytes})
	}
	return fits
}

func (b *backlog) set(c *charge, to charge) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.replace(c, to)
}

// replace needs the lock.
func (b *backlog) replace(c *charge, with charge) {
	b.allowed += with.allowed() - c.allowed()
	c.hold.Release()
	*c = with
}

func (c *charge) allowed() int64 {
	if c.hold != nil {
		return 0
	}
	return c.bytes
}

// settle releases the oldest request's part.
func (b *backlog) settle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.replace(b.charges[0], charge{})
	b.charges, b.settledAt = b.charges[1:], time.Now()
}

// idleFor returns how long the connection has had no request to answer.
func (b *backlog) idleFor() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.charges) > 0 {
		return 0
	}
	return time.Since(b.settledAt)
}

// abandon is for when the connection's goroutines have ended.
func (b *backlog) abandon() {
	for len(b.charges) > 0 {
		b.settle()
	}
}
