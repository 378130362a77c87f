// Package round makes lists add up behind one address, for clients that do not say which node a connection is for.
//
// A tool asks each node for its list, on a connection each, and adds up the answers. Those requests are a round. They
// look alike, so one of them gets the whole list and the others an empty one. Only their timing shows that they belong
// together. Whenever it leaves doubt, a request gets the whole list: to list a thing twice is better than to hide it.
package round

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// Gap is the longest pause within a round. Every request waits this long for others.
	Gap = 500 * time.Millisecond
	// rememberedRounds bounds the rounds that are unfinished. One that is forgotten begins again with the whole list.
	rememberedRounds = 1024
)

// Question is a digest of what a request asks, and of all that is known about who asks it.
type Question [32]byte

// Request is one request for a list.
type Request struct {
	Question Question
	// Nodes is how many nodes share the address, which is how many requests make a round.
	Nodes int
	// Connection is lower for an older connection, and Closed closes with it.
	Connection int64
	Closed     <-chan struct{}
	// NeverInTurn says that the client asks all the nodes at once, or else wants the whole list from one.
	NeverInTurn bool
}

func (r Request) closed() bool {
	select {
	case <-r.Closed:
		return true
	default:
		return false
	}
}

// Keeper finds the rounds among the requests that it is shown.
type Keeper struct {
	mu      sync.Mutex
	batches map[Question]*batch
	inTurn  *lru.Cache[Question, turns]
}

// batch is requests that wait together.
type batch struct {
	requests []Request
	beganAt  time.Time
	// decided closes once lists says, for each request, whether it gets the list.
	decided chan struct{}
	lists   []bool
}

// turns is an unfinished round of a client that waits for each answer before it asks the next node.
type turns struct {
	// answered begins with the request that got the list.
	answered   []Request
	answeredAt time.Time
}

// NewKeeper returns a keeper that has seen no request.
func NewKeeper() *Keeper {
	inTurn, _ := lru.New[Question, turns](rememberedRounds) // The only error is for a size below 1.
	return &Keeper{batches: map[Question]*batch{}, inTurn: inTurn}
}

// Lists waits for the requests that may belong with r, and reports whether r gets the whole list.
func (k *Keeper) Lists(ctx context.Context, r Request) bool {
	b, position := k.join(r)
	quiet := time.NewTimer(Gap)
	defer quiet.Stop()
	for {
		select {
		case <-b.decided:
			return b.lists[position]
		case <-quiet.C:
			k.decideIfLast(b, position)
		case <-r.Closed:
			k.abandon(b)
		case <-ctx.Done():
			k.abandon(b)
		}
	}
}

func (k *Keeper) join(r Request) (_ *batch, position int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	b := k.batches[r.Question]
	if b == nil {
		b = &batch{beganAt: time.Now(), decided: make(chan struct{})}
		k.batches[r.Question] = b
	}
	b.requests = append(b.requests, r)
	if len(b.requests) > r.Nodes {
		// Several clients are asking, and nothing tells them apart.
		k.listForAll(b)
	}
	return b, len(b.requests) - 1
}

// abandon is for when a request's client has gone. It may be asking again on another connection.
func (k *Keeper) abandon(b *batch) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if b.lists == nil {
		k.listForAll(b)
	}
}

// decideIfLast is for when a Gap has passed since the request at that position came.
func (k *Keeper) decideIfLast(b *batch, position int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if b.lists != nil || position < len(b.requests)-1 {
		return
	}
	switch last := b.requests[position]; {
	case len(b.requests) == 1 && !last.NeverInTurn:
		k.answer(b, []bool{k.takeTurn(last, b.beganAt)})
	case len(b.requests) == last.Nodes:
		// A client with two calls in flight may send them in another order on each connection. Each call still gets
		// the list once, because the same connection is chosen every time.
		oldest := slices.MinFunc(b.requests, func(a, b Request) int { return cmp.Compare(a.Connection, b.Connection) })
		lists := make([]bool, len(b.requests))
		lists[slices.Index(b.requests, oldest)] = true
		k.inTurn.Remove(last.Question)
		k.answer(b, lists)
	default:
		k.listForAll(b)
	}
}

// takeTurn reports whether a request that came alone gets the list. It does, unless it promptly continues a round on a
// connection that has not had its turn, and the connection that got the list is still open.
func (k *Keeper) takeTurn(r Request, arrivedAt time.Time) bool {
	t, _ := k.inTurn.Get(r.Question)
	continues := len(t.answered) > 0 && len(t.answered) < r.Nodes && arrivedAt.Sub(t.answeredAt) <= Gap &&
		!t.answered[0].closed() &&
		!slices.ContainsFunc(t.answered, func(earlier Request) bool { return earlier.Connection == r.Connection })
	if !continues {
		t.answered = nil
	}
	k.inTurn.Add(r.Question, turns{answered: append(t.answered, r), answeredAt: time.Now()})
	return !continues
}

func (k *Keeper) listForAll(b *batch) {
	k.inTurn.Remove(b.requests[0].Question)
	k.answer(b, slices.Repeat([]bool{true}, len(b.requests)))
}

func (k *Keeper) answer(b *batch, lists []bool) {
	delete(k.batches, b.requests[0].Question)
	b.lists = lists
	close(b.decided)
}
