package journal

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
)

const (
	objectBytes = 8 << 20
	maxOpenAge  = 200 * time.Millisecond
	// With nothing added for this long, the producers are taken to be waiting on us.
	idleAge = 3 * time.Millisecond
	// Waiting this long for the inline budget is quicker and cheaper than a PUT.
	maxInlineWait = 30 * time.Millisecond

	// A flush below worthAPut is uploaded only while all uploads are within this rate.
	worthAPut     = 4 << 20
	putsPerSecond = 8
	putBurst      = 16

	// After this long, a flush that is still uploading starts to save up for an
	// inline commit.
	uploadPatience = 700 * time.Millisecond
	savingInterval = 10 * time.Millisecond
	uploadPause    = 250 * time.Millisecond

	shareInterval = 250 * time.Millisecond
)

func (w *Writer) sealLoop(ctx context.Context) {
	share := time.NewTicker(shareInterval)
	defer share.Stop()
	due := time.NewTimer(never)
	defer due.Stop()
	demand := w.reshare(0)
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wakeSeal:
		case <-due.C:
		case <-share.C:
			demand = w.reshare(demand)
		}
		w.mu.Lock()
		due.Reset(w.considerSealing(time.Now()))
		w.mu.Unlock()
	}
}

// reshare follows the cluster's division of the inline budget, and returns the
// smoothed demand.
func (w *Writer) reshare(demand int64) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	demand = (3*demand + w.offered*int64(time.Second/shareInterval)) / 4
	w.offered = 0
	w.inline.available(time.Now())
	w.inline.perSecond = float64(w.Member.ShareInlineRate(w.InlineRate, demand))
	if w.inline.perSecond == 0 {
		w.inline.level = 0 // Another broker keeps records out of Postgres, so what was saved up goes too.
	}
	return demand
}

// considerSealing picks the open flush's route if it is time, and otherwise
// returns when to look again.
func (w *Writer) considerSealing(now time.Time) time.Duration {
	f := w.open
	if f == nil {
		return never
	}
	if wait := w.inline.untilAffordable(f.size, now); w.uploading == 0 && wait <= maxInlineWait {
		if len(w.sealed) > 0 {
			return never // The flush grows until the one before it retires.
		}
		if !w.inline.take(f.size, false, now) {
			return wait
		}
		f.ready, w.open, w.sealed = true, nil, append(w.sealed, f)
		w.wakeCommit.Notify()
		return never
	}
	wait := min(f.addedAt.Add(idleAge).Sub(now), f.openedAt.Add(maxOpenAge).Sub(now))
	if f.size < worthAPut {
		if w.uploading > 0 {
			// The answer to that upload will bring more.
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
	f := w.open
	w.open, w.sealed = nil, append(w.sealed, f)
	w.uploading++
	// There is no debt, which would hold up a small flush long after the large ones.
	w.puts.add(-min(1, w.puts.available(now)))
	w.uploads.Go(func(ctx context.Context) { w.upload(ctx, f) })
}

// upload makes f ready to commit: as an object or, if the bucket fails or
// stalls for long enough to pay for it, inline.
func (w *Writer) upload(ctx context.Context, f *Flush) {
	key := w.Keys.Journal()
	putCtx, stop := context.WithCancel(ctx)
	var stored bool
	var putting sync.WaitGroup
	putting.Go(func() {
		defer stop()
		stored = w.put(putCtx, key, f)
	})
	f.extents = w.Hot.Write(f.runs)
	w.saveUp(putCtx, f)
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
		// An attempt may yet land. If this fails too, the orphan sweep finds it.
		_ = w.Member.Session().Garbage.QueueGarbage(ctx, []string{key})
	}
}

func (w *Writer) put(ctx context.Context, key string, f *Flush) bool {
	body := f.body()
	for {
		err := w.Bucket.Put(ctx, key, body)
		if err == nil {
			w.BucketState.Worked()
			return true
		}
		if ctx.Err() == nil {
			w.BucketState.Failed(err)
		}
		if !wake.Sleep(ctx, uploadPause) {
			return false
		}
	}
}

// saveUp returns when ctx ends, or once the inline budget has paid for f.
func (w *Writer) saveUp(ctx context.Context, f *Flush) {
	if !w.BucketState.Failing() && !wake.Sleep(ctx, uploadPatience) {
		return
	}
	for owed := f.size; owed > 0 && wake.Sleep(ctx, savingInterval); {
		w.mu.Lock()
		// Flushes commit in order, so only the first that waits is worth paying for.
		if i := slices.IndexFunc(w.sealed, func(f *Flush) bool { return !f.ready }); i >= 0 && w.sealed[i] == f {
			owed -= w.inline.takeUpTo(owed, time.Now())
		}
		w.mu.Unlock()
	}
}
