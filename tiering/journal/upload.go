package journal

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
)

const (
	// An object has at most this many attempts in flight: its first, and the hedges.
	maxAttempts = 4
	// An attempt repeats a failed PUT after putRetry. After attemptTimeout it is replaced by one under a new key, so
	// that a key is still young when its PUT succeeds.
	putRetry       = 250 * time.Millisecond
	attemptTimeout = maxPointerAge / 4

	// An upload that has taken this long, and twice as long as most, starts to pay for going inline. It then takes what
	// it can from the inline budget every paymentInterval.
	stalledAfter    = 700 * time.Millisecond
	paymentInterval = 20 * time.Millisecond
)

// attempt is the upload of an object under one key.
type attempt struct {
	key     string
	began   time.Time
	putTime time.Duration
	// stored says that the object is in the store and has its row in Postgres.
	stored bool
}

// upload stores a sealed object and sets its key. If the store fails or stalls for so long that the inline budget has
// paid for the object, it gives up and leaves the key empty. It returns only when no PUT reads the batches any more,
// because their leaders will write offsets into them.
func (r *Receiver) upload(session context.Context, o *object) {
	body := o.layOut()
	ctx, cancel := context.WithCancel(session)
	var attempts sync.WaitGroup
	defer attempts.Wait()
	defer cancel()
	ended := make(chan attempt, maxAttempts)
	var lastBegun time.Time
	// Once a PUT has returned, its attempt waits only for Postgres, and another PUT would not help.
	var inStore atomic.Bool
	begin := func() {
		lastBegun = time.Now()
		attempts.Go(func() { ended <- r.attempt(ctx, o.number, body, &inStore) })
	}

	r.mu.Lock()
	hedgeAfter, payAfter := r.hedger.hedgeAfter(), max(stalledAfter, 2*r.hedger.slow)
	r.mu.Unlock()
	if r.config.BucketState.Failing() {
		payAfter = 0
	}
	hedge, pay := time.NewTimer(hedgeAfter), time.NewTimer(payAfter)
	defer hedge.Stop()
	defer pay.Stop()
	begin()
	for inFlight := 1; ; {
		select {
		case <-session.Done():
			o.err = ErrEnded
			return
		case a := <-ended:
			if a.stored {
				o.key, o.keyedAt = a.key, a.began
				r.mu.Lock()
				r.hedger.stored(a.putTime)
				r.mu.Unlock()
				return
			}
			if session.Err() == nil {
				begin()
			}
		case <-hedge.C:
			// The store may have become slower as a whole since the last look.
			wait := r.hedgeAfter() - time.Since(lastBegun)
			if wait <= 0 && inFlight < maxAttempts && !inStore.Load() && r.takeHedge() {
				inFlight++
				begin()
			}
			hedge.Reset(max(wait, minHedgeMargin))
		case <-pay.C:
			if r.payForInline(o) {
				return
			}
			pay.Reset(paymentInterval)
		}
	}
}

// attempt uploads body under a new key, and meanwhile gives that key its row in Postgres. It sets inStore when the
// PUT has succeeded.
func (r *Receiver) attempt(ctx context.Context, number int64, body bucket.Body, inStore *atomic.Bool) attempt {
	a := attempt{key: r.config.Keys.Journal(), began: time.Now()}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	// The row is made even if the attempt is given up, since its PUT may still land, and must then be collected.
	registered := newOutcome()
	key := a.key
	register := func(ctx context.Context) error { return r.config.Journal.RegisterObject(ctx, key, number, body.Size) }
	r.uploads.Go(func(session context.Context) {
		registered.set(metadata.RepeatUntilKnown(session, r.config.PostgresState, commitTimeout, register))
	})
	for {
		began := time.Now()
		err := r.config.Bucket.Put(ctx, a.key, body)
		if err == nil {
			r.config.BucketState.Worked()
			a.putTime = time.Since(began)
			inStore.Store(true)
			a.stored = registered.wait(ctx) == nil
			return a
		}
		if ctx.Err() == nil {
			r.config.BucketState.Failed(err)
		}
		if !wake.Sleep(ctx, putRetry) {
			return a
		}
	}
}

func (r *Receiver) hedgeAfter() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hedger.hedgeAfter()
}

func (r *Receiver) takeHedge() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A store that is refusing requests would refuse the hedge too.
	if r.config.BucketState.Failing() || !r.hedger.takeHedge() {
		return false
	}
	r.config.Metrics.Hedges.Inc()
	return true
}

// payForInline takes what it can from the inline budget for a stalled object, and reports whether that now covers the
// batches that are still wanted. Only the oldest upload pays, since later batches may be queued behind it.
func (r *Receiver) payForInline(o *object) bool {
	r.mu.Lock()
	oldest := r.uploading[0] == o
	r.mu.Unlock()
	if !oldest {
		return false
	}
	size := o.wantedBytes()
	r.mu.Lock()
	defer r.mu.Unlock()
	// What has been paid for batches that were then abandoned counts towards the next object.
	r.paid += r.inline.takeUpTo(size-r.paid, time.Now())
	if r.paid < size {
		return false
	}
	r.paid -= size
	return true
}
