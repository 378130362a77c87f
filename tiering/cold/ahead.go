package cold

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	maxAheadBlocks = 64
	maxAheadBytes  = 32 << 20
	// Once a window has this many blocks, neighbours share a GET. That takes less CPU for each byte, and fewer billed
	// requests.
	longGetsFrom = 16
	maxGetBytes  = 4 << 20
	// A partition counts as being replayed for this long after a read.
	replayMemory = 3 * time.Second
)

// replays counts the partitions that are being read, which share read-ahead.
type replays struct {
	mu       sync.Mutex
	lastRead map[int64]time.Time
	notedAt  time.Time
	prunedAt time.Time
}

// note records a read of the partition, and returns how many partitions are being replayed.
func (r *replays) note(partition int64) int {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lastRead == nil {
		r.lastRead = map[int64]time.Time{}
	}
	r.lastRead[partition], r.notedAt = now, now
	if now.Sub(r.prunedAt) > replayMemory/3 {
		r.prunedAt = now
		maps.DeleteFunc(r.lastRead, func(_ int64, at time.Time) bool { return now.Sub(at) > replayMemory })
	}
	return len(r.lastRead)
}

// readAhead starts to load the first blocks of rest, when a reader first reaches the block before them. Those blocks
// are the window. It grows fourfold each time that a reader reaches a block of the last window, and the windows of all
// partitions together stay within half of the cache.
func (r *Reader) readAhead(reached *entry[[]byte], rest Span) {
	if rest.Base >= rest.End || reached.touched.Swap(true) {
		return
	}
	blocks := min(max(4*reached.window, 2), maxAheadBlocks)
	bytes := min(maxAheadBytes, r.blocks.budget/2/int64(r.replays.note(rest.Partition)))
	r.loads.Go(func(ctx context.Context) { r.loadWindow(ctx, rest, blocks, bytes) })
}

// loadWindow starts to load the first blocks of rest, up to window blocks and up to bytes. It gives up on an error,
// which a reader will meet for itself.
func (r *Reader) loadWindow(ctx context.Context, rest Span, window int, bytes int64) {
	getBytes := int64(0)
	if window >= longGetsFrom {
		getBytes = min(maxGetBytes, bytes/4)
	}
	for left := window; rest.Base < rest.End; {
		rows, err := r.rowsFrom(ctx, rest.Partition, rest.Base)
		if err != nil {
			return
		}
		// The indexes of the window's segments load side by side.
		reach := min(bytes, int64(left)*segment.BlockBytes)
		for _, row := range rows[1:min(len(rows), left+1)] {
			if row.Size > segment.BlockBytes {
				r.index(row)
			}
			if reach -= row.Size; reach <= 0 {
				break
			}
		}
		blocks, err := r.blocksFrom(ctx, rows[0], rest.Base)
		if err != nil {
			return
		}
		for len(blocks) > 0 {
			if left, bytes = left-1, bytes-blocks[0].Size; left < 0 || bytes < 0 {
				return
			}
			run := blocks[:1]
			if !r.blocks.holds(place{rows[0].ObjectKey, blocks[0].Position}) {
				run = r.missing(rows[0], blocks, getBytes)
				// A run is loaded whole or not at all. The window moves on with the reader, and will soon cover it.
				if left, bytes = left-len(run[1:]), bytes-sizeOf(run[1:]); left < 0 || bytes < 0 {
					return
				}
				r.loadRun(rows[0], run, window)
			}
			blocks = blocks[len(run):]
		}
		rest.Base = rows[0].End
	}
}

// missing returns the first of blocks, and those after it that are not cached either and fit in one GET with it.
func (r *Reader) missing(row model.Segment, blocks []segment.Block, getBytes int64) []segment.Block {
	n, most := 1, min(len(blocks), longGetsFrom/2)
	for n < most && sizeOf(blocks[:n+1]) <= getBytes && !r.blocks.holds(place{row.ObjectKey, blocks[n].Position}) {
		n++
	}
	return blocks[:n]
}

func sizeOf(blocks []segment.Block) (size int64) {
	for _, b := range blocks {
		size += b.Size
	}
	return size
}

// loadRun starts to load adjoining blocks with one GET. Each is checked and cached by itself, so damage in one does not
// touch the others.
func (r *Reader) loadRun(row model.Segment, run []segment.Block, window int) {
	pieces := make([][]byte, len(run))
	var once sync.Once
	var failure error
	getAll := func(ctx context.Context) error {
		if err := r.aheadGets.Acquire(ctx, int64(len(run))); err != nil {
			return err
		}
		defer r.aheadGets.Release(int64(len(run)))
		for i, b := range run {
			pieces[i] = bufpool.Get(int(b.Size))
		}
		return r.bucket.readPieces(ctx, row.ObjectKey, pieces, run[0].Position)
	}
	for i, b := range run {
		r.blockThrough(row, b, window, func(ctx context.Context) ([]byte, error) {
			once.Do(func() { failure = getAll(ctx) })
			switch {
			case failure == nil:
				return segment.VerifyBlock(row, b, pieces[i])
			case errors.Is(failure, bucket.ErrShort) && len(run) > 1:
				// The object has lost its end, and this block may lie before that.
				return segment.ReadBlock(ctx, r.bucket, row, b)
			}
			return nil, failure
		}).release()
	}
}

// Replaying reports whether a reader has reached a new block in the last second.
func (r *Reader) Replaying() bool {
	r.replays.mu.Lock()
	defer r.replays.mu.Unlock()
	return time.Since(r.replays.notedAt) < time.Second
}
