package mempool

import (
	"context"
	"sync"
	"time"
)

// Account tracks the memory of one connection's unanswered requests, with a Charge for each. The connection's reader
// adds charges. Its writer resizes and releases the oldest, which belongs to the request that it is finishing.
type Account struct {
	Owner

	mu      sync.Mutex
	charges []*Charge
	// unreserved is the sum of the charges that are within the connection's allowance, and so are in no pool.
	unreserved int64
	releasedAt time.Time
}

// Charge is the memory that one request holds.
type Charge struct {
	bytes int64
	// reservation is nil if the bytes are within the connection's allowance.
	reservation *Reservation
}

// Bytes returns the size of the charge.
func (c *Charge) Bytes() int64 { return c.bytes }

func (c *Charge) unreserved() int64 {
	if c.reservation != nil {
		return 0
	}
	return c.bytes
}

// Add charges for one more request, and waits for memory if the allowance does not cover it.
func (a *Account) Add(ctx context.Context, pools Pair, bytes int64) (*Charge, error) {
	added := new(Charge)
	a.mu.Lock()
	a.charges = append(a.charges, added)
	a.mu.Unlock()
	return added, a.Resize(ctx, added, pools, bytes)
}

// Oldest returns the charge of the request that is being finished, and whether that is the only unanswered request.
func (a *Account) Oldest() (_ *Charge, alone bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.charges[0], len(a.charges) == 1
}

// Resize gives a charge another size, and waits for memory if the allowance does not cover it. What the charge held
// before stays reserved during that wait, so it must not be in the same pool.
func (a *Account) Resize(ctx context.Context, c *Charge, pools Pair, bytes int64) error {
	if a.tryAllowance(c, bytes) {
		return nil
	}
	reservation, err := pools.For(bytes).Reserve(ctx, &a.Owner, bytes)
	if err == nil {
		a.set(c, Charge{bytes, reservation})
	}
	return err
}

// TryResize is Resize without the wait. If it reports false, the charge is unchanged.
func (a *Account) TryResize(c *Charge, pools Pair, bytes int64) bool {
	if a.tryAllowance(c, bytes) {
		return true
	}
	reservation := pools.For(bytes).TryReserve(&a.Owner, bytes)
	if reservation != nil {
		a.set(c, Charge{bytes, reservation})
	}
	return reservation != nil
}

// DropBody reduces a charge to the minimum, for a request that no longer refers to its body. It needs no pool even if
// the allowance is spent, so it is only for requests that are not pipelined, of which a connection has one at a time.
func (a *Account) DropBody(c *Charge) { a.set(c, Charge{bytes: RequestBytes}) }

func (a *Account) tryAllowance(c *Charge, bytes int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	fits := a.unreserved-c.unreserved()+bytes <= AllowanceBytes
	if fits {
		a.setLocked(c, Charge{bytes: bytes})
	}
	return fits
}

func (a *Account) set(c *Charge, to Charge) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setLocked(c, to)
}

func (a *Account) setLocked(c *Charge, to Charge) {
	a.unreserved += to.unreserved() - c.unreserved()
	c.reservation.Release()
	*c = to
}

// ReleaseOldest removes the charge of the request that has just been finished.
func (a *Account) ReleaseOldest() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setLocked(a.charges[0], Charge{})
	a.charges, a.releasedAt = a.charges[1:], time.Now()
}

// ReleaseAll removes every charge. The connection's goroutines must have ended.
func (a *Account) ReleaseAll() {
	for len(a.charges) > 0 {
		a.ReleaseOldest()
	}
}

// IdleFor returns how long the connection has had no request to answer.
func (a *Account) IdleFor() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.charges) > 0 {
		return 0
	}
	return time.Since(a.releasedAt)
}
