package journal

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// An object that is not full is uploaded only while the broker's PUTs are within a cap, which bounds their cost. A
// journal bucket is there for its latency and its PUTs are cheaper, so it has a higher cap.
const (
	putsPerSecond              = 10
	journalBucketPutsPerSecond = 150
	putBurst                   = 16
)

const shareInterval = 250 * time.Millisecond

// ReceiverConfig is what a Receiver needs.
type ReceiverConfig struct {
	Journal metadata.JournalStore
	Bucket  bucket.Bucket
	// HasJournalBucket says that Bucket keeps journal objects in a store of their own.
	HasJournalBucket bool
	Keys             *segment.Keys
	Metrics          *metrics.Log
	// Failed calls are reported to these.
	PostgresState, BucketState *outage.Reporter
	// InlineRate is the whole cluster's inline budget, in bytes a second.
	InlineRate int64
	// ShareInlineRate returns this broker's share of that budget, given how many bytes a second it is being sent.
	ShareInlineRate func(budget, demand int64) int64
	// BufferBytes bounds the memory of the batches that have not committed.
	BufferBytes int64
	// Sequenced is called after some batches have been given to their leaders, which should then commit them.
	Sequenced func()
}

// Receiver takes the batches of one session's clients, uploads the heavy ones, and gives them all to their leaders.
type Receiver struct {
	config  ReceiverConfig
	buffers [classCount]buffer
	// relayed is for the batches that other brokers have received. If they waited for space behind this broker's own,
	// which may be waiting for those brokers, nobody could go on.
	relayed  buffer
	uploads  *tasks.Group
	wakeSeal wake.Signal

	mu sync.Mutex
	// open is the object that takes batches. It is nil while it would be empty.
	open *object
	// uploading are the sealed objects that have not settled, oldest first.
	uploading []*object
	// uploadedAt is when the last upload ended.
	uploadedAt time.Time
	// unfinished are the objects from the oldest one that has an unreleased batch, in the order of their numbers.
	unfinished []*object
	nextNumber int64
	// ready are the senders whose queued batches wait only for Wake.
	ready []*Sender

	inline inlineBudget
	// paid is what has been taken from the inline budget for a stalled upload.
	paid   int64
	puts   tokenBucket
	hedger hedger
	// demand is a moving average of the bytes that arrive in a second. received counts those that are not yet in it.
	demand, received int64
	ended            bool
}

// NewReceiver returns a receiver whose owner must call Run.
func NewReceiver(config ReceiverConfig) *Receiver {
	now := time.Now()
	r := &Receiver{
		config:   config,
		buffers:  newBuffers(config.BufferBytes),
		relayed:  newBuffer(config.BufferBytes / 4),
		uploads:  tasks.NewGroup(),
		wakeSeal: wake.NewSignal(),
		inline:   newInlineBudget(config.InlineRate, now),
		puts:     tokenBucket{perSecond: putsPerSecond, limit: putBurst, level: putBurst, at: now},
		hedger:   newHedger(),
	}
	if config.HasJournalBucket {
		r.puts.perSecond = journalBucketPutsPerSecond
	}
	return r
}

// Reserve waits for space in the buffer, and copies batch into it. An entry that is given straight to the Writer, as a
// marker is, goes inline.
func (r *Receiver) Reserve(ctx context.Context, batch record.Batch, class SizeClass) (Entry, error) {
	return r.buffers[class].reserve(ctx, batch, r.Wake)
}

// Receive takes over an entry, and calls sequence with it once its bytes are safe to commit: at once if it goes inline,
// and otherwise after its upload. Only one goroutine may call it for a sender. Call Wake after a request's last batch.
//
// If another broker leads the partition, sequence is nil, and the batch goes to the request's Remote instead.
func (r *Receiver) Receive(entry Entry, partition int64, from Request, sequence Sequencer) (Receipt, error) {
	s, size, now := from.Sender, int64(len(entry.Batch)), entry.receivedAt
	s.mu.Lock()
	defer s.mu.Unlock()
	r.mu.Lock()
	if r.ended {
		r.mu.Unlock()
		entry.Release()
		return Receipt{}, ErrEnded
	}
	r.received += size
	busyness := r.inline.busyness(s.rate.add(size, now))
	behindUpload, isFirst := s.uploads > 0, len(s.queue)+len(s.outgoing) == 0
	// A busy sender gains nothing by going inline if it waits for an upload, or soon will. A quiet one goes inline even
	// behind an upload, because that lets its queue run empty.
	worthInline := busyness < 1 || !behindUpload && r.isLight()
	inline := from.Class == Small && worthInline && r.inline.take(size, busyness, now)
	if inline && isFirst && sequence != nil {
		r.mu.Unlock()
		placement, err := sequence(entry)
		if !from.needsRelay(err) {
			if err != nil {
				entry.Release()
			}
			return Receipt{Placement: placement}, err
		}
		r.mu.Lock()
	}
	defer r.mu.Unlock()
	q := &queued{
		entry: entry, partition: partition, request: from, sequence: sequence,
		waitsForUpload: !inline || behindUpload, sequenced: newOutcome(),
	}
	s.queue = append(s.queue, q)
	if inline && isFirst {
		r.ready = append(r.ready, s)
	}
	if !inline {
		s.uploads++
		r.addToOpen(q, busyness == 1, now)
	}
	return Receipt{queued: q}, nil
}

func (r *Receiver) addToOpen(q *queued, busy bool, now time.Time) {
	if r.open == nil {
		r.open = newObject(r.nextNumber, now)
		r.nextNumber++
		r.forgetFinished()
		r.unfinished = append(r.unfinished, r.open)
	}
	r.open.add(q, now)
	r.open.hasBusySender = r.open.hasBusySender || busy
	if r.open.size >= fullBytes {
		r.sealIfDue(now)
	}
}

// Wake starts work on the batches that have been received. Receive does not, so that those of a request stay together.
func (r *Receiver) Wake() {
	r.mu.Lock()
	ready := r.ready
	if r.ready = nil; r.open != nil {
		r.wakeSeal.Notify()
	}
	r.mu.Unlock()
	for _, s := range ready {
		r.deliver(s)
	}
	r.config.Sequenced()
}

// Run seals objects as they fall due, until ctx ends. It then fails the batches that are left, with ErrEnded.
func (r *Receiver) Run(ctx context.Context) {
	share := time.NewTicker(shareInterval)
	defer share.Stop()
	due := time.NewTimer(never)
	defer due.Stop()
	for r.updateShare(); ctx.Err() == nil; {
		r.mu.Lock()
		due.Reset(r.sealIfDue(time.Now()))
		r.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-r.wakeSeal:
		case <-due.C:
		case <-share.C:
			r.updateShare()
		}
	}
	r.mu.Lock()
	open := r.open
	r.open, r.ended = nil, true
	r.mu.Unlock()
	r.uploads.Stop()
	if open != nil {
		open.err = ErrEnded
		r.settle(open)
	}
}

// updateShare tells the cluster how many bytes a second this broker is being sent, and takes on the share of the inline
// budget that it gets for that.
func (r *Receiver) updateShare() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.demand = (3*r.demand + r.received*int64(time.Second/shareInterval)) / 4
	r.received = 0
	r.inline.available(time.Now()) // The time until now is credited at the old rate.
	r.inline.perSecond = float64(r.config.ShareInlineRate(r.config.InlineRate, r.demand))
	if r.inline.perSecond == 0 {
		// Some broker is set to keep all records out of Postgres, so the unspent budget must not be used either.
		r.inline.level, r.paid = 0, 0
	}
}

// isLight reports whether all the broker's traffic would fit in its share of the inline budget.
func (r *Receiver) isLight() bool { return float64(max(r.demand, r.received)) <= r.inline.perSecond }

// sealIfDue does with the open object what decideSeal says, and returns how long to wait before the next call. The
// caller holds the lock.
func (r *Receiver) sealIfDue(now time.Time) time.Duration {
	o := r.open
	if o == nil {
		return never
	}
	var uploadingBytes int64
	for _, earlier := range r.uploading {
		uploadingBytes += earlier.size
	}
	action, wait := decideSeal(sealFacts{
		size: o.size, age: now.Sub(o.openedAt), idle: now.Sub(o.addedAt), sinceUpload: now.Sub(r.uploadedAt),
		putTime: r.hedger.usual, untilPut: r.puts.until(1, now), untilInline: r.inline.untilAffordable(o.size, now),
		uploadingBytes: uploadingBytes, light: r.isLight(), hasBusySender: o.hasBusySender,
	})
	switch action {
	case keepOpen:
		return wait
	case sendInline:
		r.inline.add(-float64(o.size))
		r.uploads.Go(func(context.Context) { r.settle(o) })
	case upload:
		// Full objects ignore the cap. They must not overdraw it, or a small object would wait long after them.
		r.puts.add(-min(1, r.puts.available(now)))
		r.uploading = append(r.uploading, o)
		r.uploads.Go(func(ctx context.Context) {
			r.upload(ctx, o)
			r.mu.Lock()
			r.uploading = slices.DeleteFunc(r.uploading, func(other *object) bool { return other == o })
			r.uploadedAt = time.Now()
			r.mu.Unlock()
			r.settle(o)
		})
	}
	r.open = nil
	return never
}

// settle gives the leaders the batches of an object whose route is known, and those that have waited behind them.
func (r *Receiver) settle(o *object) {
	senders := o.senders
	o.batches, o.senders, o.senderOrder = nil, nil, nil
	if o.key != "" {
		o.stored.Key = o.key
	}
	o.settled.Store(true)
	for _, s := range senders {
		r.deliver(s)
	}
	o.delivered.set(nil)
	r.Wake()
}

// AwaitUploads returns nil once every batch that has been received so far has gone to its leader or to a relay, or has
// failed, unless it waits behind one that is being relayed.
func (r *Receiver) AwaitUploads(ctx context.Context) error {
	r.Wake()
	r.mu.Lock()
	objects := slices.Clone(r.unfinished)
	r.mu.Unlock()
	for _, o := range objects {
		if err := o.delivered.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// ChargeCommit takes from the inline budget what a commit with that many inline bytes costs beyond those bytes.
func (r *Receiver) ChargeCommit(inlineBytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inline.chargeCommit(inlineBytes)
}

// FinishedBelow returns a number such that no more pointers will be committed to any object with a lower one.
func (r *Receiver) FinishedBelow() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetFinished()
	return r.nextNumber - int64(len(r.unfinished))
}

func (r *Receiver) forgetFinished() {
	for now := time.Now(); len(r.unfinished) > 0 && r.unfinished[0].isFinished(now); {
		r.unfinished[0], r.unfinished = nil, r.unfinished[1:]
	}
}
