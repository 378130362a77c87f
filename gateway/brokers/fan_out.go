package brokers

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// maxGap is the longest pause between two requests of one fan-out. Every request waits this long for others.
	maxGap = 500 * time.Millisecond
	// rememberedFanOuts bounds the unfinished fan-outs. One that is forgotten begins again with the whole list.
	rememberedFanOuts = 1024
)

// question is a digest of what a request asks, and of all that is known about who asks it.
type question [32]byte

// listRequest is one request for a list.
type listRequest struct {
	Question question
	// Nodes is how many nodes share the address, which is how many requests make a fan-out.
	Nodes int
	// Connection is lower for an older connection, and Closed closes with it.
	Connection int64
	Closed     <-chan struct{}
	// NeverInTurn says that the client asks all the nodes at once, or else wants the whole list from one.
	NeverInTurn bool
}

func (r listRequest) closed() bool {
	select {
	case <-r.Closed:
		return true
	default:
		return false
	}
}

// fanOutDetector makes lists add up behind one address, for clients that do not say which node a connection is for.
//
// A tool asks each node for its list, on a connection each, and adds up the answers. Those requests are one fan-out.
// They look alike, so one of them must get the whole list and the others an empty one. Only their timing shows that
// they belong together. When in doubt, a request gets the whole list: to list a thing twice is better than to hide it.
type fanOutDetector struct {
	mu      sync.Mutex
	batches map[question]*batch
	inTurn  *lru.Cache[question, turns]
}

// batch is a set of requests with one question that wait together.
type batch struct {
	requests []listRequest
	beganAt  time.Time
	// decided closes once lists says, for each request, whether it gets the list.
	decided chan struct{}
	lists   []bool
}

// turns is an unfinished fan-out of a client that waits for each answer before it asks the next node.
type turns struct {
	// answered begins with the request that got the list.
	answered   []listRequest
	answeredAt time.Time
}

func newFanOutDetector() *fanOutDetector {
	inTurn, _ := lru.New[question, turns](rememberedFanOuts) // The only error is for a size below 1.
	return &fanOutDetector{batches: map[question]*batch{}, inTurn: inTurn}
}

// getsList waits for the requests that may belong with r, and reports whether r gets the whole list.
func (d *fanOutDetector) getsList(ctx context.Context, r listRequest) bool {
	b, position := d.join(r)
	quiet := time.NewTimer(maxGap)
	defer quiet.Stop()
	for {
		select {
		case <-b.decided:
			return b.lists[position]
		case <-quiet.C:
			d.decideIfLast(b, position)
		case <-r.Closed:
			d.abandon(b)
		case <-ctx.Done():
			d.abandon(b)
		}
	}
}

func (d *fanOutDetector) join(r listRequest) (_ *batch, position int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	b := d.batches[r.Question]
	if b == nil {
		b = &batch{beganAt: time.Now(), decided: make(chan struct{})}
		d.batches[r.Question] = b
	}
	b.requests = append(b.requests, r)
	if len(b.requests) > r.Nodes {
		// Several clients are asking, and nothing tells them apart.
		d.listForAll(b)
	}
	return b, len(b.requests) - 1
}

// abandon gives everyone in a batch the list, because one's client has gone and may be asking again elsewhere.
func (d *fanOutDetector) abandon(b *batch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b.lists == nil {
		d.listForAll(b)
	}
}

// decideIfLast is called maxGap after the request at that position came. It decides the batch unless more have come.
func (d *fanOutDetector) decideIfLast(b *batch, position int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b.lists != nil || position < len(b.requests)-1 {
		return
	}
	switch last := b.requests[position]; {
	case len(b.requests) == 1 && !last.NeverInTurn:
		d.answer(b, []bool{d.takeTurn(last, b.beganAt)})
	case len(b.requests) == last.Nodes:
		// A client with two calls in flight may send them in another order on each connection. Each call still gets
		// the list once, because the same connection is chosen every time.
		oldest := slices.MinFunc(b.requests, func(a, b listRequest) int {
			return cmp.Compare(a.Connection, b.Connection)
		})
		lists := make([]bool, len(b.requests))
		lists[slices.Index(b.requests, oldest)] = true
		d.inTurn.Remove(last.Question)
		d.answer(b, lists)
	default:
		d.listForAll(b)
	}
}

// takeTurn reports whether a request that came alone gets the list. It does, unless it promptly continues a fan-out on
// a connection that has not had its turn, and the connection that got the list is still open.
func (d *fanOutDetector) takeTurn(r listRequest, arrivedAt time.Time) bool {
	t, _ := d.inTurn.Get(r.Question)
	continues := len(t.answered) > 0 && len(t.answered) < r.Nodes && arrivedAt.Sub(t.answeredAt) <= maxGap &&
		!t.answered[0].closed() &&
		!slices.ContainsFunc(t.answered, func(earlier listRequest) bool { return earlier.Connection == r.Connection })
	if !continues {
		t.answered = nil
	}
	d.inTurn.Add(r.Question, turns{answered: append(t.answered, r), answeredAt: time.Now()})
	return !continues
}

func (d *fanOutDetector) listForAll(b *batch) {
	d.inTurn.Remove(b.requests[0].Question)
	d.answer(b, slices.Repeat([]bool{true}, len(b.requests)))
}

func (d *fanOutDetector) answer(b *batch, lists []bool) {
	delete(d.batches, b.requests[0].Question)
	b.lists = lists
	close(b.decided)
}
