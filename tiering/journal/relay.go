package journal

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
)

// A Relay is given up to MaxOutgoing batches at a time, and no further one once they have maxOutgoingBytes inline.
const (
	MaxOutgoing      = 1024
	maxOutgoingBytes = 1 << 20
)

var errExpired = fmt.Errorf("%w: it reached its leader too late", ErrDropped)

// Relay takes one connection's batches to leaders that may be other brokers.
type Relay interface {
	// Send tries once to get the batches their offsets, in order. It calls Placed or Failed on each, or else neither,
	// and is then given that batch again. It must not place a batch behind an undecided one of the same partition. The
	// connection's later batches wait until it returns.
	Send(batches []*Outgoing)
}

// Remote says how a batch reaches its leader if that is, or turns out to be, another broker.
type Remote struct {
	Relay Relay
	// Leader is the other broker that leads the partition at present, if any.
	Leader model.SessionID
	// Details are for the Relay.
	Details any
}

// Portion is the bytes of a journal object that hold the batches for one leader, which it can read with one GET.
type Portion struct {
	Object     *hot.Object
	Start, End int64
}

// Relayed is a batch as its receiver gives it to another broker.
type Relayed struct {
	// Batch is whole if it goes inline. Otherwise only its header counts, and it lies in Portion, at Position in the
	// object.
	Batch    record.Batch
	Portion  *Portion
	Position int64

	Class      SizeClass
	ReceivedAt time.Time
	// Expires is the time after which the batch must not be given offsets. At the receiver, zero means never.
	Expires time.Time
	// CommitCharge is set by the leader. It is raised by what the receiver's inline budget owes for the batch's commit.
	CommitCharge *atomic.Int64
}

// Outgoing is a batch that has been given to a Relay.
type Outgoing struct {
	Relayed
	Details any
	// WaitedForUpload says that the batch was held up by an upload: its own, or that of a batch before it.
	WaitedForUpload bool

	receiver *Receiver
	queued   *queued
	// A batch is undecided until placed or err is set.
	placed           bool
	err              error
	failsThoseBehind bool
}

func (r *Receiver) newOutgoing(q *queued) *Outgoing {
	e := q.entry
	o := &Outgoing{
		Relayed: Relayed{Batch: e.Batch, Class: q.request.Class, ReceivedAt: e.receivedAt},
		Details: q.request.Remote.Details, WaitedForUpload: q.waitsForUpload, receiver: r, queued: q,
	}
	if e.objectKey() != "" {
		o.Portion, o.Position, o.Expires = e.portion, e.position, e.object.keyedAt.Add(maxPointerAge)
	}
	return o
}

// IsUndecided reports whether neither Placed nor Failed has been called.
func (o *Outgoing) IsUndecided() bool { return !o.placed && o.err == nil }

// Placed notes where the leader of a delivery has put the batch.
func (o *Outgoing) Placed(d *Delivery, baseOffset, maxTimestamp int64) {
	o.placed = true
	o.queued.placement = Placement{BaseOffset: baseOffset, MaxTimestamp: maxTimestamp, Flush: &d.flush}
	o.queued.sequenced.set(nil)
}

// Failed gives the batch's receipt an error. If the client may send the batch again, those behind it must fail too.
func (o *Outgoing) Failed(err error, failsThoseBehind bool) {
	o.err, o.failsThoseBehind = err, failsThoseBehind
}

// Delivery is some batches that have been sent to a leader together. Their objects are not finished until it is known
// that the leader will commit no more pointers to them, because a commit that finds its object collected ends the
// leader's session.
type Delivery struct {
	receiver *Receiver
	// flush stands for the leader's flushes.
	flush   Flush
	objects []*object
}

// BeginDelivery must be called before the batches are sent, and be followed by one call of Committed or Lost.
func BeginDelivery(batches []*Outgoing) *Delivery {
	d := &Delivery{receiver: batches[0].receiver, flush: Flush{committed: newOutcome()}}
	for _, o := range batches {
		if in, n := o.queued.entry.object, len(d.objects); o.Portion != nil && (n == 0 || d.objects[n-1] != in) {
			in.unreleased.Add(1)
			d.objects = append(d.objects, in)
		}
	}
	return d
}

// Committed notes that the leader has committed all the batches that it has placed, and takes the CommitCharge from the
// inline budget.
func (d *Delivery) Committed(charge int64) {
	if r := d.receiver; charge > 0 {
		r.mu.Lock()
		r.inline.add(-float64(charge))
		r.mu.Unlock()
	}
	d.end(nil)
}

// Lost notes that it will never be known what the leader does with the batches. Their receipts get err.
func (d *Delivery) Lost(err error) {
	for _, o := range d.objects {
		o.inDoubt.Store(true)
	}
	d.end(err)
}

func (d *Delivery) end(err error) {
	for _, o := range d.objects {
		o.unreleased.Add(-1)
	}
	d.objects = nil
	d.flush.committed.set(err)
}

// deliver gives the leaders those batches of a sender that no longer wait, and starts to relay those that need it.
func (r *Receiver) deliver(s *Sender) {
	s.mu.Lock()
	outgoing := s.deliver(r)
	s.mu.Unlock()
	relay := func(context.Context) {
		for len(outgoing) > 0 {
			outgoing[0].queued.request.Remote.Relay.Send(outgoing)
			s.mu.Lock()
			s.takeBackOutgoing(r)
			outgoing = s.deliver(r)
			s.mu.Unlock()
			r.config.Sequenced()
		}
	}
	if len(outgoing) > 0 && !r.uploads.Go(relay) {
		// The session is ending, so the relay fails the batches without delay.
		relay(context.Background())
	}
}

// Accept is Receive for a batch that another broker has received, and has uploaded or paid for. It waits for space in
// the buffer, and drops the batch if that has expired or ctx has ended. Call Wake after a message's last batch.
func (r *Receiver) Accept(ctx context.Context, batch Relayed, sequence Sequencer) (Placement, error) {
	// A pointer takes space as its batch would, since those bytes are about to come to the local disk.
	entry, err := r.relayed.acquire(ctx, batch.Batch.Size(), r.Wake)
	if err != nil {
		return Placement{}, errExpired
	}
	entry.receivedAt, entry.commitCharge = batch.ReceivedAt, batch.CommitCharge
	if entry.portion, entry.position = batch.Portion, batch.Position; entry.portion != nil {
		batch.Batch = batch.Batch[:record.HeaderSize]
	}
	entry.Batch = bufpool.Get(len(batch.Batch))
	copy(entry.Batch, batch.Batch)
	placement, err := Placement{}, errExpired
	if ctx.Err() == nil && time.Now().Before(batch.Expires) {
		placement, err = sequence(entry)
	}
	if err != nil {
		entry.Release()
	}
	if errors.Is(err, ErrDropped) {
		r.config.Metrics.DroppedBatches.Inc()
	}
	return placement, err
}

// needsRelay reports whether a batch that its Sequencer has refused with err is to go to another leader.
func (r Request) needsRelay(err error) bool { return r.Remote != nil && errors.Is(err, ErrNotLeader) }
