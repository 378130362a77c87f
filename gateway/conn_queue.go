package gateway

import (
	"context"
	"sync"

	"github.com/varvelog/varve/gateway/api"
)

// maxPipelined is how many requests of a connection may await their responses.
const maxPipelined = 512

// queue passes a connection's requests from its reader to its writer. It works as a channel of maxPipelined finishers
// would, but takes memory only for those that are in it: most connections never have more than one.
type queue struct {
	mu        sync.Mutex
	finishers []api.Finisher
	// queued has a token for each finisher that the writer may take.
	queued chan struct{}
}

func newQueue() *queue { return &queue{queued: make(chan struct{}, maxPipelined)} }

// push passes a request to the writer, and waits while the queue is full. After an error, the reader must end.
func (q *queue) push(ctx context.Context, finish api.Finisher) error {
	q.mu.Lock()
	q.finishers = append(q.finishers, finish)
	q.mu.Unlock()
	select {
	case q.queued <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *queue) close() { close(q.queued) }

// all yields the finishers in order, until the queue is closed and empty.
func (q *queue) all(yield func(api.Finisher) bool) {
	for range q.queued {
		if !yield(q.pop()) {
			return
		}
	}
}

func (q *queue) pop() api.Finisher {
	q.mu.Lock()
	defer q.mu.Unlock()
	first := q.finishers[0]
	q.finishers[0], q.finishers = nil, q.finishers[1:]
	return first
}
