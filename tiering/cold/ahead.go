package cold

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/varvelog/varve/tiering/segment"
)

const (
	maxAheadBlocks = 64
	maxAheadBytes  = 32 << 20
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

// readAhead loads the blocks of rest when a reader first reaches the one before
// them. The window doubles for as long as readers use what it loaded, and all
// windows together stay within half of the cache.
func (r *Reader) readAhead(reached *entry[[]byte], rest Span) {
	if rest.Base >= rest.End || reached.touched.Swap(true) {
		return
	}
	blocks := min(max(2*reached.ahead, 2), maxAheadBlocks)
	bytes := min(maxAheadBytes, r.blocks.budget/2/int64(r.replays.note(rest.Partition)))
	r.loads.Go(func(ctx context.Context) { r.loadWindow(ctx, rest, blocks, bytes) })
}

// loadWindow gives up on an error, which a reader will meet for itself.
func (r *Reader) loadWindow(ctx context.Context, rest Span, window int, bytes int64) {
	for left := window; rest.Base < rest.End; {
		rows, err := r.rows.from(ctx, rest.Partition, rest.Base)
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
		for _, b := range blocks {
			if left, bytes = left-1, bytes-b.Size; left < 0 || bytes < 0 {
				return
			}
			r.block(rows[0], b, window)
		}
		rest.Base = rows[0].End
	}
}

// Replaying reports whether a reader has reached a new block in the last second.
func (r *Reader) Replaying() bool {
	r.replays.mu.Lock()
	defer r.replays.mu.Unlock()
	return time.Since(r.replays.notedAt) < time.Second
}
