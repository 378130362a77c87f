package cold

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

const (
	abortQueriesPerTrip = 256
	abortsTimeout       = 5 * time.Second
)

// abortQueue gathers the questions about aborts that arrive while Postgres answers earlier ones. So the partitions of a
// wide fetch share a few round trips, and take one connection of the pool.
type abortQueue struct {
	mu      sync.Mutex
	waiting []*abortCall
	asking  bool
}

type abortCall struct {
	query    model.AbortQuery
	answer   model.AbortAnswer
	answered chan struct{}
}

// aborts answers query with a round trip that begins after the call does.
func (r *Reader) aborts(ctx context.Context, query model.AbortQuery) ([]model.Abort, error) {
	call, q := &abortCall{query: query, answered: make(chan struct{})}, &r.abortQueue
	q.mu.Lock()
	q.waiting = append(q.waiting, call)
	q.asking = q.asking || r.loads.Go(r.askForAborts)
	closed := !q.asking
	q.mu.Unlock()
	defer q.withdraw(call)
	if closed {
		return nil, context.Canceled
	}
	select {
	case <-call.answered:
		return call.answer.Aborts, call.answer.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (q *abortQueue) withdraw(call *abortCall) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiting, call); i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
}

// take returns the next calls to answer. If there are none, the caller must stop asking.
func (q *abortQueue) take() []*abortCall {
	q.mu.Lock()
	defer q.mu.Unlock()
	calls := slices.Clone(q.waiting[:min(len(q.waiting), abortQueriesPerTrip)])
	q.waiting, q.asking = slices.Delete(q.waiting, 0, len(calls)), len(calls) > 0
	return calls
}

func (r *Reader) askForAborts(ctx context.Context) {
	for calls := r.abortQueue.take(); len(calls) > 0; calls = r.abortQueue.take() {
		queries := make([]model.AbortQuery, len(calls))
		for i, call := range calls {
			queries[i] = call.query
		}
		tripCtx, cancel := context.WithTimeout(ctx, abortsTimeout)
		for i, answer := range r.segments.AbortsForReaders(tripCtx, queries) {
			calls[i].answer = answer
			close(calls[i].answered)
		}
		cancel()
	}
}
