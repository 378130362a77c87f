package journal

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
)

const (
	// A bulk flush is sealed at this size, at this age, or when nothing has been added to it for idleAge. In the last
	// case the producers are probably waiting for their answers.
	objectBytes = 8 << 20
	maxOpenAge  = 200 * time.Millisecond
	idleAge     = 3 * time.Millisecond
	// To wait this long for the inline budget is quicker and cheaper than a PUT.
	maxInlineWait = 30 * time.Millisecond

	// A flush below fullPutBytes is uploaded only while all PUTs are within this rate, which bounds their cost.
	fullPutBytes  = 4 << 20
	putsPerSecond = 8
	putBurst      = 16

	// A flush that is still uploading after this long starts to pay for an inline commit, every paymentInterval.
	uploadStalledAfter = 700 * time.Millisecond
	paymentInterval    = 10 * time.Millisecond
	uploadRetry        = 250 * time.Millisecond

	shareInterval = 250 * time.Millisecond
)

// sealLoop seals each bulk flush when it is due, and keeps the writer's share of the inline budget up to date.
func (w *Writer) sealLoop(ctx context.Context) {
	share := time.NewTicker(shareInterval)
	defer share.Stop()
	due := time.NewTimer(never)
	defer due.Stop()
	demand := w.updateShare(0)
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wakeSeal:
		case <-due.C:
		case <-share.C:
			demand = w.updateShare(demand)
		}
		w.mu.Lock()
		due.Reset(w.sealIfDue(time.Now()))
		w.mu.Unlock()
	}
}

// updateShare tells the cluster how many bytes a second this broker is being sent, and takes on the share of the inline
// budget that it gets for that. The demand is a moving average: pass in the one that the last call returned.
func (w *Writer) updateShare(demand int64) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	demand = (3*demand + w.addedBytes*int64(time.Second/shareInterval)) / 4
	w.addedBytes = 0
	w.inline.available(time.Now()) // The time until now is credited at the old rate.
	w.inline.perSecond = float64(w.config.ShareInlineRate(w.config.InlineRate, demand))
	if w.inline.perSecond == 0 {
		// Some broker is set to keep all records out of Postgres, so the unspent budget must not be used either.
		w.inline.level = 0
	}
	return demand
}

// sealIfDue decides whether the open bulk flush goes inline or to the bucket, and seals it. If it is too early for
// that, it returns how long to wait before the next call. The caller holds the lock.
func (w *Writer) sealIfDue(now time.Time) time.Duration {
	f := w.openBulk
	if f == nil {
		return never
	}
	if wait := w.inline.untilAffordable(f.size, now); w.uploading == 0 && wait <= maxInlineWait {
		if len(w.sealed) > 0 {
			return never // The flush can grow until the one before it has committed.
		}
		if !w.inline.take(f.size, false, now) {
			return wait
		}
		f.ready = true
		w.openBulk, w.sealed = nil, append(w.sealed, f)
		w.wakeCommit.Notify()
		return never
	}
	wait := min(f.addedAt.Add(idleAge).Sub(now), f.openedAt.Add(maxOpenAge).Sub(now))
	if f.size < fullPutBytes {
		if w.uploading > 0 {
			// The producers are waiting for that upload, and will send more once it is answered.
			wait = f.openedAt.Add(maxOpenAge).Sub(now)
		}
		wait = max(wait, w.puts.until(1, now))
	}
	if wait > 0 {
		return min(wait, maxInlineWait)
	}
	w.sealForUpload(now)
	return never
}

func (w *Writer) sealForUpload(now time.Time) {
	f := w.openBulk
	w.openBulk, w.sealed = nil, append(w.sealed, f)
	w.uploading++
	// Large flushes ignore the rate. They must not overdraw it, or a small flush would wait long after them.
	w.puts.add(-min(1, w.puts.available(now)))
	w.uploads.Go(func(ctx context.Context) { w.upload(ctx, f) })
}

// upload makes f ready to commit, and writes it to local disk meanwhile. Normally f then names an object. If the bucket
// fails or stalls for so long that the inline budget has paid for f, the upload is given up and f goes inline.
func (w *Writer) upload(ctx context.Context, f *Flush) {
	key := w.config.Keys.Journal()
	putCtx, stop := context.WithCancel(ctx)
	var stored bool
	var putting sync.WaitGroup
	putting.Go(func() {
		defer stop()
		stored = w.put(putCtx, key, f)
	})
	f.extents = w.config.Hot.Write(f.runs)
	w.payForInline(putCtx, f)
	stop()
	putting.Wait()
	if ctx.Err() != nil {
		return
	}

	w.mu.Lock()
	if stored {
		f.objectKey = key
	}
	f.ready = true
	w.uploading--
	w.mu.Unlock()
	w.wakeCommit.Notify()
	if !stored {
		// A PUT that was given up may still land. If its key cannot be queued, the orphan sweep finds it.
		_ = w.config.Garbage.QueueGarbage(ctx, []string{key})
	}
}

// put tries to upload f until ctx ends, and reports whether it has succeeded.
func (w *Writer) put(ctx context.Context, key string, f *Flush) bool {
	body := f.body()
	for {
		err := w.config.Bucket.Put(ctx, key, body)
		if err == nil {
			w.config.BucketState.Worked()
			return true
		}
		if ctx.Err() == nil {
			w.config.BucketState.Failed(err)
		}
		if !wake.Sleep(ctx, uploadRetry) {
			return false
		}
	}
}

// payForInline takes the size of f from the inline budget, bit by bit. It begins once the upload has stalled, or at
// once if the bucket is known to be down. It returns when f is paid for, or when ctx ends with the upload.
func (w *Writer) payForInline(ctx context.Context, f *Flush) {
	if !w.config.BucketState.Failing() && !wake.Sleep(ctx, uploadStalledAfter) {
		return
	}
	for owed := f.size; owed > 0 && wake.Sleep(ctx, paymentInterval); {
		w.mu.Lock()
		// Bulk flushes commit in order, so it helps only to pay for the oldest that is not ready.
		if i := slices.IndexFunc(w.sealed, func(f *Flush) bool { return !f.ready }); i >= 0 && w.sealed[i] == f {
			owed -= w.inline.takeUpTo(owed, time.Now())
		}
		w.mu.Unlock()
	}
}
