package api

import (
	"context"
	"sync/atomic"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

// PassedOn remembers the Produce requests that a connection has passed on whole, since batches that it relays take
// another stream and could overtake them. Only the connection's reader may use it, apart from RequestFinished.
type PassedOn struct {
	// started and finished count all the connection's requests, which finish in order.
	started  int64
	finished atomic.Int64
	changed  wake.Broadcast
	// finishedAtStart is what finished was when the current request started.
	finishedAtStart int64
	// last has, by partition id, the last request that was passed on. newest is the highest of their numbers.
	last   map[int64]passedRequest
	newest int64
	// unanswered are the brokers that have been passed a request with acks=0, of which nobody says when it is done.
	unanswered map[model.SessionID]bool
}

type passedRequest struct {
	number int64
	to     model.SessionID
}

// RequestStarted must be called for each request of the connection, before it is passed on or served.
func (p *PassedOn) RequestStarted() {
	p.started++
	p.finishedAtStart = p.finished.Load()
}

// RequestFinished must be called once each of those has its response.
func (p *PassedOn) RequestFinished() {
	p.finished.Add(1)
	p.changed.Notify()
}

// Add notes that the current request is passed on to a leader, with batches for those partitions.
func (p *PassedOn) Add(leader model.SessionID, partitions []int64, isAnswered bool) {
	if p.last == nil {
		p.last, p.unanswered = map[int64]passedRequest{}, map[model.SessionID]bool{}
	}
	if !isAnswered {
		p.unanswered[leader] = true
		return
	}
	if p.newest <= p.finishedAtStart {
		clear(p.last)
	}
	for _, id := range partitions {
		p.last[id] = passedRequest{p.started, leader}
	}
	p.newest = p.started
}

// AwaitTurn reports whether the current request's batch for a partition may be relayed. If an earlier batch has been
// passed on to the partition's leader, it first waits for that one's answer, or until ctx ends. If the earlier one went
// to another broker, it will probably be refused, and this one must not be stored ahead of its retry.
func (p *PassedOn) AwaitTurn(ctx context.Context, partition model.Leadership) bool {
	switch last := p.last[partition.ID]; {
	case p.unanswered[partition.Leader]:
		return false
	case last.number <= p.finishedAtStart:
		return true
	case last.number == p.started: // The request itself was to be passed on, but the leader could not be reached.
		return false
	default:
		return last.to == partition.Leader && p.awaitFinished(ctx, last.number)
	}
}

func (p *PassedOn) awaitFinished(ctx context.Context, number int64) bool {
	for changed := p.changed.Next(); p.finished.Load() < number; changed = p.changed.Next() {
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
