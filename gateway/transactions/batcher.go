package transactions

import (
	"context"
	"time"
)

const (
	statementTimeout = 5 * time.Second
	// A statement ends with the request that reaches either of these.
	maxBatchRequests = 256
	maxBatchBytes    = 1 << 20
)

// batcher runs one statement at a time, and the requests that arrive during one share the next. However many producers
// there are, they therefore use one connection to Postgres, and share its commits.
type batcher[Request, Result any] struct {
	// statement returns a result for each request, in order.
	statement func(context.Context, []Request) ([]Result, error)
	// waiting has no buffer, so a request that is given up while it waits is never sent.
	waiting chan *batched[Request, Result]
}

// batched is one request. Read its result and err after done is closed.
type batched[Request, Result any] struct {
	request Request
	bytes   int
	result  Result
	err     error
	done    chan struct{}
}

func newBatcher[Request, Result any](
	statement func(context.Context, []Request) ([]Result, error),
) *batcher[Request, Result] {
	return &batcher[Request, Result]{statement: statement, waiting: make(chan *batched[Request, Result])}
}

// do returns the result of a request of about that many bytes. If ctx ends first, the request may still take effect.
func (b *batcher[Request, Result]) do(ctx context.Context, request Request, bytes int) (none Result, err error) {
	r := &batched[Request, Result]{request: request, bytes: bytes, done: make(chan struct{})}
	select {
	case b.waiting <- r:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	select {
	case <-r.done:
		return r.result, r.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// run serves requests until ctx ends.
func (b *batcher[Request, Result]) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-b.waiting:
			b.send(ctx, b.gather(first))
		}
	}
}

// gather returns first and the requests that are waiting already.
func (b *batcher[Request, Result]) gather(first *batched[Request, Result]) []*batched[Request, Result] {
	batch := []*batched[Request, Result]{first}
	for bytes := first.bytes; len(batch) < maxBatchRequests && bytes < maxBatchBytes; {
		select {
		case r := <-b.waiting:
			batch, bytes = append(batch, r), bytes+r.bytes
		default:
			return batch
		}
	}
	return batch
}

func (b *batcher[Request, Result]) send(ctx context.Context, batch []*batched[Request, Result]) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	requests := make([]Request, len(batch))
	for i, r := range batch {
		requests[i] = r.request
	}
	results, err := b.statement(ctx, requests)
	for i, r := range batch {
		if r.err = err; err == nil {
			r.result = results[i]
		}
		close(r.done)
	}
}
