package tiering

import (
	"context"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
)

const (
	// One partition may have the whole backlog, and its segment must fit in the 5 GiB that S3 takes in one PUT.
	maxBacklogBytes = 4 << 30
	// Each extent takes memory here, and a range in the journal.
	maxBacklogExtents = 3 << 18

	// A checkpoint is due when the backlog is this full.
	checkpointAt = 1.0 / 2
	// It runs at full speed when the backlog is this full.
	hurryAt = 3.0 / 4
	// Large requests wait when it is this full, which leaves the rest to small ones.
	largeRequestsWaitAt = 7.0 / 8
)

// backlog bounds the batches that are not yet in a segment in the bucket. The local disk cannot evict them, so
// producers wait for a checkpoint when there are too many.
type backlog struct {
	hot      *hot.Store
	maxBytes int64
	// full wakes the checkpointer when a producer has to wait, and shrunk wakes the producers.
	full   wake.Signal
	shrunk wake.Broadcast
}

// newBacklog returns a backlog that fits on the disk twice, beside the quarter that the journal's buffer may take. A
// checkpoint makes room for producers with each object, but the files that its partitions share go only at its end.
func newBacklog(store *hot.Store, diskBytes int64) *backlog {
	return &backlog{hot: store, maxBytes: min(maxBacklogBytes, diskBytes/8*3), full: wake.NewSignal()}
}

// fullness returns how close the backlog is to the nearest of its limits: 0 if it is empty, and 1 at that limit.
func (b *backlog) fullness() float64 {
	pinned := b.hot.Pinned()
	return max(
		float64(pinned.Bytes)/float64(b.maxBytes),
		float64(pinned.Extents)/maxBacklogExtents,
		float64(pinned.InMemory)/memory.UnwrittenHotSegments)
}

func (b *backlog) hasSpace(class journal.SizeClass) bool {
	if class == journal.Large {
		return b.fullness() < largeRequestsWaitAt
	}
	return b.fullness() < 1
}

// awaitSpace waits until the backlog can take a batch, and reports false if ctx ends first. It wakes the journal
// meanwhile, since a checkpoint can only take what has committed.
func (b *backlog) awaitSpace(ctx context.Context, class journal.SizeClass, wakeJournal func()) bool {
	for !b.hasSpace(class) {
		shrunk := b.shrunk.Next()
		if b.hasSpace(class) {
			break
		}
		wakeJournal()
		b.full.Notify()
		select {
		case <-shrunk:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// unpin takes extents out of the backlog, because they are in the bucket or their partition has gone.
func (b *backlog) unpin(extents []hot.Extent) {
	b.hot.Unpin(extents)
	b.shrunk.Notify()
}
