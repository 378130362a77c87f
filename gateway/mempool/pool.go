// Package mempool limits the memory that all client connections together may hold, so that no client can take a broker
// down. Start with Pool, which is one shared budget. Pools is the set that a broker has, and Account is what one
// connection holds in them.
package mempool

import (
	"container/list"
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/varvelog/varve/gateway/limit"
)

const (
	// MaxStall is how long a client may stall while others wait for memory that its connection holds.
	MaxStall = time.Second
	// newestFirstPeriod is how long after an eviction a pool serves its queue from the back. See grant.
	newestFirstPeriod = 5 * time.Second
	// evictionInterval is how often a full pool looks for stalled clients.
	evictionInterval = 20 * time.Millisecond
)

// Pool limits the bytes that all connections together may hold for one purpose. A reservation that fits is granted at
// once, even if larger ones are waiting. While any is waiting, connections whose clients have stopped sending or
// reading are closed to make space.
type Pool struct {
	name     string
	capacity int64

	mu           sync.Mutex
	used         int64
	reservations map[*Reservation]struct{}
	// waiting is a queue of *Reservation, none of which asks for less than leastAsked.
	waiting    list.List
	leastAsked int64
	// evictionScheduled says that a timer will call evictStalled.
	evictionScheduled bool
	evictedAt         time.Time
}

// Reservation is a number of bytes that one connection holds in a pool. A nil Reservation holds nothing.
type Reservation struct {
	pool    *Pool
	owner   *Owner
	bytes   int64
	askedAt time.Time
	granted chan struct{}
}

// New returns an empty pool. The name is that of the limit which its evictions report.
func New(name string, capacity int64) *Pool {
	return &Pool{name: name, capacity: capacity, reservations: map[*Reservation]struct{}{}}
}

// TryReserve never waits. It returns nil unless nobody is waiting and the bytes leave a quarter of the pool free.
func (p *Pool) TryReserve(owner *Owner, bytes int64) *Reservation {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting.Len() > 0 || !p.fitsEasily(bytes) {
		return nil
	}
	return p.admit(&Reservation{pool: p, owner: owner, bytes: bytes})
}

// Reserve waits until the bytes fit, or ctx ends. A request for more than the capacity reserves the whole pool.
func (p *Pool) Reserve(ctx context.Context, owner *Owner, bytes int64) (*Reservation, error) {
	r := &Reservation{pool: p, owner: owner, bytes: min(bytes, p.capacity)}
	p.mu.Lock()
	if p.used+r.bytes <= p.capacity {
		defer p.mu.Unlock()
		return p.admit(r), nil
	}
	r.askedAt, r.granted = time.Now(), make(chan struct{})
	place := p.waiting.PushBack(r)
	p.leastAsked = min(p.leastAsked, r.bytes)
	p.scheduleEviction()
	p.mu.Unlock()

	select {
	case <-r.granted:
		return r, nil
	case <-ctx.Done():
		p.mu.Lock()
		p.waiting.Remove(place)
		p.mu.Unlock()
		r.Release() // It may have been granted meanwhile.
		return nil, ctx.Err()
	}
}

// Force counts bytes that are in memory already, even if that takes the pool above its capacity.
func (p *Pool) Force(owner *Owner, bytes int64) *Reservation {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.admit(&Reservation{pool: p, owner: owner, bytes: bytes})
	p.scheduleEviction()
	return r
}

// Release gives the bytes back. A second call does nothing.
func (r *Reservation) Release() {
	if r == nil {
		return
	}
	p := r.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, held := p.reservations[r]; held {
		delete(p.reservations, r)
		p.used -= r.bytes
		p.grant()
	}
}

func (p *Pool) fitsEasily(bytes int64) bool { return p.used+bytes <= p.capacity-p.capacity/4 }

func (p *Pool) admit(r *Reservation) *Reservation {
	p.used += r.bytes
	p.reservations[r] = struct{}{}
	return r
}

// grant gives memory to the waiting reservations that fit, normally oldest first. Soon after an eviction, though, the
// queue is probably full of clients that will also stall once they have memory. The newest then go first, and those
// that have waited long must leave a quarter of the pool free, so that a healthy newcomer is not stuck behind them.
//
// It stops as soon as no reservation can fit, because it runs at every release and thousands may be waiting.
func (p *Pool) grant() {
	if p.waiting.Len() == 0 {
		return
	}
	now := time.Now()
	newestFirst := now.Sub(p.evictedAt) < newestFirstPeriod
	place, advance := p.waiting.Front(), (*list.Element).Next
	if newestFirst {
		place, advance = p.waiting.Back(), (*list.Element).Prev
	}
	leastLeft := p.capacity
	for place != nil {
		r, next := place.Value.(*Reservation), advance(place)
		suspect := newestFirst && now.Sub(r.askedAt) > 2*MaxStall
		fits := func(bytes int64) bool {
			return p.used+bytes <= p.capacity && (!suspect || p.used == 0 || p.fitsEasily(bytes))
		}
		switch {
		case !fits(p.leastAsked):
			return
		case fits(r.bytes):
			p.waiting.Remove(place)
			close(p.admit(r).granted)
		default:
			leastLeft = min(leastLeft, r.bytes)
		}
		place = next
	}
	p.leastAsked = leastLeft
}

func (p *Pool) full() bool { return p.waiting.Len() > 0 || p.used > p.capacity }

func (p *Pool) scheduleEviction() {
	if p.full() && !p.evictionScheduled {
		p.evictionScheduled = true
		time.AfterFunc(evictionInterval, p.evictStalled)
	}
}

// evictStalled closes the connections that hold memory and have stalled. It repeats for as long as the pool is full.
func (p *Pool) evictStalled() {
	// A stall timer also runs while the connection's goroutine waits for a processor, which is not the client's fault.
	// Yielding lets those goroutines run first.
	now := time.Now()
	runtime.Gosched()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evictionScheduled = false
	if p.grant(); !p.full() {
		return
	}
	maxStall := MaxStall
	if p.used > 2*p.capacity {
		maxStall = MaxStall / 10
	}
	for r := range p.reservations {
		if stalled := r.owner.stalledFor(now); stalled >= maxStall {
			p.evictedAt = now
			r.owner.Evict(limit.Exceeded(p.name, "it held %d bytes and stalled for %v while others needed them",
				r.bytes, stalled.Round(time.Millisecond)))
		}
	}
	p.scheduleEviction()
}
