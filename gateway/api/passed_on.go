package api

import (
	"sync/atomic"

	"github.com/varvelog/varve/metadata/model"
)

// PassedOn remembers the Produce requests that a connection has passed on whole, since batches that it relays take
// another stream and could overtake them. Only the connection's reader may use it, apart from RequestFinished.
type PassedOn struct {
	// started and finished count all the connection's requests, which finish in order.
	started  int64
	finished atomic.Int64
	// last has, by partition id, the number of the last request that was passed on. newest is the highest of them.
	last   map[int64]int64
	newest int64
	// unanswered are the brokers that have been passed a request with acks=0, of which nobody says when it is done.
	unanswered map[model.SessionID]bool
}

// RequestStarted must be called for each request of the connection, before it is passed on or served.
func (p *PassedOn) RequestStarted() { p.started++ }

// RequestFinished must be called once each of those has its response.
func (p *PassedOn) RequestFinished() { p.finished.Add(1) }

// Add notes that the request which has just started is passed on to a leader, with batches for those partitions.
func (p *PassedOn) Add(leader model.SessionID, partitions []int64, isAnswered bool) {
	if p.last == nil {
		p.last, p.unanswered = map[int64]int64{}, map[model.SessionID]bool{}
	}
	if !isAnswered {
		p.unanswered[leader] = true
		return
	}
	if p.newest <= p.finished.Load() {
		clear(p.last)
	}
	for _, id := range partitions {
		p.last[id] = p.started
	}
	p.newest = p.started
}

// MayHold reports whether a batch for the partition that was passed on may still be stored, or fail.
func (p *PassedOn) MayHold(partition model.Leadership) bool {
	return p.last[partition.ID] > p.finished.Load() || p.unanswered[partition.Leader]
}
