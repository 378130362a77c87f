package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// ErrDropped means that a batch was not stored, and may be sent again.
var ErrDropped = errors.New("the batch was not stored")

var (
	errAbandoned     = fmt.Errorf("%w: its request ended before it was uploaded", ErrDropped)
	errBehindFailure = fmt.Errorf("%w: an earlier batch for the partition on this connection failed", ErrDropped)
	errOldPointer    = fmt.Errorf("%w: it waited too long behind an earlier upload", ErrDropped)
)

// Sender is one client connection. Its batches reach their leaders in the order of their arrival, whatever their
// routes. The zero value is ready to use.
type Sender struct {
	mu sync.Mutex
	// queue has the batches that wait for an upload: their own, or that of a batch before them.
	queue []*queued
	rate  recentRate
	// lostUnanswered is set when a batch fails whose client expects no answer.
	lostUnanswered atomic.Bool
}

// LostUnanswered reports whether a batch with acks=0 has failed after its upload.
func (s *Sender) LostUnanswered() bool { return s.lostUnanswered.Load() }

// Request is where some batches came from.
type Request struct {
	Sender *Sender
	Class  SizeClass
	// Abandoned reports whether the client has stopped waiting for the answer. It may by now have written newer batches
	// on another connection, and these must not land behind those. It is nil if the client expects no answer.
	Abandoned func() bool
}

// BufferClass returns the part of the buffer in which the request's next batch should wait. A small batch behind an
// upload waits as long as a large one, and must not take the space of those that can commit at once.
func (r Request) BufferClass() SizeClass {
	r.Sender.mu.Lock()
	defer r.Sender.mu.Unlock()
	if len(r.Sender.queue) > 0 {
		return Large
	}
	return r.Class
}

// Sequencer gives a batch to its partition's leader, which takes over the entry even if it returns an error.
type Sequencer func(Entry) (Placement, error)

// Placement is where a leader has put a batch.
type Placement struct {
	BaseOffset, MaxTimestamp int64
	// Flush is the one to wait for. It is nil for a duplicate of a batch that has already committed.
	Flush *Flush
}

// Receipt is the outcome of a batch that has been received. Its Placement counts only after Wait has succeeded.
type Receipt struct {
	Placement
	// queued is nil if the leader had the batch at once.
	queued *queued
}

// Wait returns nil once the batch is durable. If ctx or the session ends first, it may or may not become so. Any other
// error says why it has not been stored.
func (r *Receipt) Wait(ctx context.Context) error {
	if q := r.queued; q != nil {
		if err := q.sequenced.wait(ctx); err != nil {
			return err
		}
		r.Placement = q.placement
	}
	if r.Flush == nil {
		return nil
	}
	return r.Flush.Wait(ctx)
}

// queued is a batch that waits in its sender's queue.
type queued struct {
	entry     Entry
	partition int64
	request   Request
	sequence  Sequencer
	// dropped is why the batch must not reach its leader, or nil.
	dropped atomic.Pointer[error]
	// placement is set before sequenced is.
	placement Placement
	sequenced outcome
}

// isWanted reports whether the batch may still be stored. Once it has said no, it always does.
func (q *queued) isWanted() bool {
	if q.request.Abandoned != nil && q.request.Abandoned() {
		q.drop(errAbandoned)
	}
	return q.dropped.Load() == nil
}

func (q *queued) drop(cause error) { q.dropped.CompareAndSwap(nil, &cause) }

// deliver gives the leaders the batches at the front of the queue that no longer wait for an upload. It returns how
// many it had to drop.
func (s *Sender) deliver() (dropped int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// failed has the partitions whose queued batches must be dropped. A batch that is itself dropped for that reason
	// does not count, or one failure would pass from batch to batch for as long as the client kept its queue filled.
	failed := map[int64]bool{}
	for len(s.queue) > 0 && s.queue[0].entry.object.isSettled() {
		q := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		if failed[q.partition] {
			q.drop(errBehindFailure)
		}
		err := q.deliver()
		if err != nil && !errors.Is(err, errBehindFailure) {
			failed[q.partition] = true
		}
		if err != nil && q.request.Abandoned == nil {
			s.lostUnanswered.Store(true)
		}
		if errors.Is(err, ErrDropped) {
			dropped++
		}
		q.sequenced.set(err)
	}
	// If the batches behind a failed one were stored, they would come before its retry.
	for i := 0; len(failed) > 0 && i < len(s.queue); i++ {
		if failed[s.queue[i].partition] {
			s.queue[i].drop(errBehindFailure)
		}
	}
	return dropped
}

func (q *queued) deliver() (err error) {
	entry := q.entry
	q.entry = Entry{}
	if err := entry.object.pointerError(time.Now()); err != nil {
		q.drop(err)
	}
	if !q.isWanted() {
		entry.Release()
		return *q.dropped.Load()
	}
	q.placement, err = q.sequence(entry)
	return err
}

// outcome is an error, or nil, that goroutines can wait for.
type outcome struct {
	done chan struct{}
	err  error
}

func newOutcome() outcome { return outcome{done: make(chan struct{})} }

func (o *outcome) set(err error) {
	o.err = err
	close(o.done)
}

func (o *outcome) isSet() bool {
	select {
	case <-o.done:
		return true
	default:
		return false
	}
}

// wait returns the outcome, or the error of ctx. If both are there, the outcome counts.
func (o *outcome) wait(ctx context.Context) error {
	select {
	case <-o.done:
	case <-ctx.Done():
	}
	if o.isSet() {
		return o.err
	}
	return ctx.Err()
}
