package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// Both of these mean that a batch was not stored, and may be sent again.
var (
	ErrDropped   = errors.New("the batch was not stored")
	ErrNotLeader = errors.New("this broker does not lead the partition")
)

var (
	errAbandoned     = fmt.Errorf("%w: its request ended before it was uploaded", ErrDropped)
	errBehindFailure = fmt.Errorf("%w: an earlier batch for the partition on this connection failed", ErrDropped)
	errOldPointer    = fmt.Errorf("%w: it waited too long behind an earlier upload", ErrDropped)
)

// Sender is one client connection. Its batches reach their leaders in the order of their arrival, whatever their
// routes. The zero value is ready to use.
type Sender struct {
	mu sync.Mutex
	// queue has the batches that wait for their upload, for a relay, or for a batch before them. uploads counts those
	// of them that are in an object.
	queue   []*queued
	uploads int
	// outgoing are the batches that are being relayed. No other is delivered meanwhile.
	outgoing []*Outgoing
	rate     recentRate
	// lostUnanswered is set when a batch fails whose client expects no answer.
	lostUnanswered atomic.Bool
}

// LostUnanswered reports whether a batch with acks=0 has failed after its upload.
func (s *Sender) LostUnanswered() bool { return s.lostUnanswered.Load() }

// Holds reports whether a batch for any of the partitions has yet to get its offsets, or to fail.
func (s *Sender) Holds(partitions []int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := map[int64]bool{}
	for q := range s.waiting {
		held[q.partition] = true
	}
	return slices.ContainsFunc(partitions, func(id int64) bool { return held[id] })
}

// AwaitDelivered returns once every batch has got its offsets or has failed, or when ctx ends.
func (s *Sender) AwaitDelivered(ctx context.Context) {
	s.mu.Lock()
	waiting := slices.Collect(s.waiting)
	s.mu.Unlock()
	for _, q := range waiting {
		_ = q.sequenced.wait(ctx)
	}
}

// waiting yields the outgoing batches and the queued ones. The caller holds the lock.
func (s *Sender) waiting(yield func(*queued) bool) {
	for _, o := range s.outgoing {
		if !yield(o.queued) {
			return
		}
	}
	slices.Values(s.queue)(yield)
}

// Request is where some batches came from.
type Request struct {
	Sender *Sender
	Class  SizeClass
	// Abandoned reports whether the client has stopped waiting for the answer. It may by now have written newer batches
	// on another connection, and these must not land behind those. It is nil if the client expects no answer.
	Abandoned func() bool
	// Remote is set anew for each batch. If it is nil, the batch can go to no other broker.
	Remote *Remote
}

// leader returns the other broker that leads the batch's partition, or else the zero id.
func (r Request) leader() model.SessionID {
	if r.Remote == nil {
		return model.SessionID{}
	}
	return r.Remote.Leader
}

// BufferClass returns the part of the buffer in which the request's next batch should wait. A small batch behind an
// upload waits as long as a large one, and must not take the space of those that can commit at once.
func (r Request) BufferClass() SizeClass {
	r.Sender.mu.Lock()
	defer r.Sender.mu.Unlock()
	if r.Sender.uploads > 0 {
		return Large
	}
	return r.Class
}

// Sequencer gives a batch to its partition's leader on this broker, which takes over the entry unless it returns an
// error. After ErrNotLeader, a batch that has a Remote goes to the next leader.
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

// WaitsForUpload reports whether the batch was held up by an upload: its own, or that of a batch before it.
func (r *Receipt) WaitsForUpload() bool { return r.queued != nil && r.queued.waitsForUpload }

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
	// sequence is nil if the batch must be relayed.
	sequence       Sequencer
	waitsForUpload bool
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

// deliver takes the batches at the front of the queue that no longer wait for an upload. It gives those that it can to
// their leaders on this broker. It returns the others, which the caller must relay, and then take back. The caller
// holds the lock.
func (s *Sender) deliver(r *Receiver) []*Outgoing {
	if len(s.outgoing) > 0 {
		return nil
	}
	failed, relayed := map[int64]bool{}, map[int64]bool{}
	inlineBytes := 0
	hasRoom := func() bool { return len(s.outgoing) < MaxOutgoing && inlineBytes < maxOutgoingBytes }
	for len(s.queue) > 0 && s.queue[0].entry.object.isSettled() && hasRoom() {
		q := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		if q.entry.object != nil {
			s.uploads--
		}
		if failed[q.partition] {
			q.drop(errBehindFailure)
		}
		if relayed[q.partition] {
			q.sequence = nil
		}
		err := q.deliver()
		if q.request.needsRelay(err) {
			o := r.newOutgoing(q)
			s.outgoing, relayed[q.partition] = append(s.outgoing, o), true
			if o.Portion == nil {
				inlineBytes += len(o.Batch)
			}
			continue
		}
		// A batch that is itself dropped behind a failure does not count, or one failure would pass from batch to batch
		// for as long as the client kept its queue filled.
		if err != nil && !errors.Is(err, errBehindFailure) {
			failed[q.partition] = true
		}
		s.end(r, q, err)
	}
	s.dropBehind(failed)
	return s.outgoing
}

// takeBackOutgoing ends the outgoing batches that the relay has decided, and puts the others back at the front of the
// queue. The caller holds the lock.
func (s *Sender) takeBackOutgoing(r *Receiver) {
	failed := map[int64]bool{}
	var undecided []*queued
	for _, o := range s.outgoing {
		switch q := o.queued; {
		case o.placed:
			q.entry.Release()
			q.entry = Entry{}
		case o.err != nil:
			failed[q.partition] = failed[q.partition] || o.failsThoseBehind
			s.end(r, q, o.err)
		default:
			if q.sequence = nil; failed[q.partition] {
				q.drop(errBehindFailure)
			}
			if undecided = append(undecided, q); q.entry.object != nil {
				s.uploads++
			}
		}
	}
	s.dropBehind(failed)
	s.queue, s.outgoing = slices.Insert(s.queue, 0, undecided...), nil
}

// dropBehind drops the queued batches of the partitions in which one has failed. If they were stored, they would come
// before its retry.
func (s *Sender) dropBehind(failed map[int64]bool) {
	for i := 0; len(failed) > 0 && i < len(s.queue); i++ {
		if failed[s.queue[i].partition] {
			s.queue[i].drop(errBehindFailure)
		}
	}
}

// end notes that a batch has failed or, if err is nil, that a leader on this broker has taken over its entry.
func (s *Sender) end(r *Receiver, q *queued, err error) {
	if err != nil {
		q.entry.Release()
		if q.request.Abandoned == nil {
			s.lostUnanswered.Store(true)
		}
	}
	if errors.Is(err, ErrDropped) {
		r.config.Metrics.DroppedBatches.Inc()
	}
	q.entry = Entry{}
	q.sequenced.set(err)
}

// deliver gives the batch to its leader, unless it must be dropped or that is another broker.
func (q *queued) deliver() (err error) {
	if err := q.entry.object.pointerError(time.Now()); err != nil {
		q.drop(err)
	}
	switch {
	case !q.isWanted():
		return *q.dropped.Load()
	case q.sequence == nil:
		return ErrNotLeader
	}
	q.placement, err = q.sequence(q.entry)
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
