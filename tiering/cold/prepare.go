package cold

import (
	"context"
	"sync"
	"time"

	"github.com/varvelog/varve/tiering/segment"
)

const (
	// maxWants is how many partitions of one fetch are looked at. Consumers rotate their partitions, or finish them.
	maxWants = 16 << 10
	// maxUnplanned is how many partitions of one fetch are given to Read although no block was found for them.
	maxUnplanned = 64
	// maxPlans allows for a plan that finds the indexes missing, and for one whose pieces are evicted at once.
	maxPlans = 3
)

// Want is a span that a consumer will read, and the most that one fetch takes of it.
type Want struct {
	Span
	MaxBytes int64
}

// Fetch is all that one consumer wants from the bucket.
type Fetch struct {
	// Consumer is a number that is the same in all the consumer's fetches.
	Consumer int64
	// Wants are in the consumer's order.
	Wants    []Want
	MaxBytes int64
	// StragglerWait is how long to wait for more GETs once one has ended.
	StragglerWait time.Duration
}

// size returns the most that the fetch can take, but no less than a page.
func (f Fetch) size() int64 {
	var sum int64
	for _, w := range f.Wants {
		sum += w.MaxBytes
	}
	return max(min(sum, f.MaxBytes), pageBytes)
}

// Prepare reads ahead for a consumer, and waits until some of its spans can be read or ctx ends. It returns how many
// bytes each span has ready. The others should be left for a later fetch: since the order of reading is Prepare's, it
// can go through a pack once for all its partitions, whatever order the consumer asks in.
//
// Prepare reports no errors. It calls a span ready if something is wrong with it, so that Read says what.
func (r *Reader) Prepare(ctx context.Context, f Fetch) []int64 {
	ready := make([]int64, len(f.Wants))
	if f.Wants = f.Wants[:min(len(f.Wants), maxWants)]; len(f.Wants) == 0 {
		return ready
	}
	size := f.size()
	share := r.consumers.share(f.Consumer, size)
	rows, failing := r.rowsFor(ctx, f.Wants), r.failures.among(f.Wants)
	for range maxPlans {
		p := r.newPlan(ctx, f.Wants, rows, failing)
		p.readAhead(ctx, size, share)
		if p.countReady(ready) == 0 {
			p.awaitGets(ctx, f.StragglerWait, func() bool { return p.countReady(ready) >= size })
		}
		total := p.countReady(ready)
		if ctx.Err() != nil || p.markUnplanned(ready) || total > 0 {
			break
		}
	}
	// A retry asks for one byte, so that it takes none of the fetch's size from the spans that can be read.
	for _, i := range failing[:min(len(failing), maxRetries)] {
		ready[i] = 1
		r.failures.add(f.Wants[i].Span)
	}
	return ready
}

// countReady sets how many bytes have arrived at the start of each span, and returns how many a fetch could take.
func (p *plan) countReady(ready []int64) (total int64) {
	for i := range p.cursors {
		c := &p.cursors[i]
		ready[i] = 0
		for _, b := range c.first {
			if !b.piece.ready() {
				break
			}
			ready[i] += b.size
		}
		total += min(ready[i], max(c.MaxBytes, 1))
	}
	return total
}

// markUnplanned calls the spans ready for which no block could be found, and reports whether there are any. Their row
// or index cannot be read, or key compaction has emptied them.
func (p *plan) markUnplanned(ready []int64) bool {
	marked := 0
	for i := range p.cursors {
		if c := &p.cursors[i]; c.unplanned() && marked < maxUnplanned {
			ready[i] = segment.BlockBytes
			marked++
		}
	}
	return marked > 0
}

// awaitGets waits for the GETs that bring the spans' first blocks or their indexes. It returns early once it has
// enough, or stragglerWait after the first of them has ended.
func (p *plan) awaitGets(ctx context.Context, stragglerWait time.Duration, enough func() bool) {
	gets := map[chan struct{}]bool{}
	for i := range p.cursors {
		if c := &p.cursors[i]; len(c.first) > 0 {
			c.first[0].piece.awaited.Store(true)
			gets[c.first[0].piece.loaded] = true
		} else if c.index != nil {
			gets[c.index.loaded] = true
		}
	}
	var waiters sync.WaitGroup
	defer waiters.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan struct{}, len(gets))
	for loaded := range gets {
		waiters.Go(func() {
			select {
			case <-loaded:
				ended <- struct{}{}
			case <-ctx.Done():
			}
		})
	}
	var late <-chan time.Time
	for range len(gets) {
		select {
		case <-ended:
		case <-late:
			return
		case <-ctx.Done():
			return
		}
		if enough() {
			return
		}
		if late == nil {
			late = time.After(stragglerWait)
		}
	}
}
