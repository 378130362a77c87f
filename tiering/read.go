package tiering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

// Position is where a reader is, and what it may see.
type Position struct {
	Offset int64
	// CommittedOnly stops the reader at the last stable offset.
	CommittedOnly bool
}

// snapshot is a partition at one moment, for reading without its lock.
type snapshot struct {
	Bounds
	next, tieredEnd int64
	extents         []hotExtent
	aborts          []model.Abort
	tieredAborts    bool
}

func (p *Partition) snapshot() (snapshot, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	bounds, err := p.bounds()
	if err != nil {
		return snapshot{}, err
	}
	s := snapshot{bounds, p.next, p.tieredEnd, p.extents, p.aborts, p.tieredAborts}
	if p.topic.Load().Config.Compact {
		// A hot copy could bring back what compaction has removed from the bucket.
		s.extents = p.pinned()
	}
	return s, nil
}

func (p *Partition) snapshotAt(offset int64) (snapshot, error) {
	s, err := p.snapshot()
	if err == nil && (offset < s.Start || offset > s.next) {
		err = ErrOutOfRange
	}
	return s, err
}

// hotBetween returns the extents with offsets from base to end, or nil if base
// is not on local disk.
func (s snapshot) hotBetween(base, end int64) []hotExtent {
	from := sort.Search(len(s.extents), func(i int) bool { return s.extents[i].End > base })
	to := sort.Search(len(s.extents), func(i int) bool { return s.extents[i].Base >= end })
	if from >= to || s.extents[from].Base > base || s.extents[from].Evicted() && base < s.tieredEnd {
		return nil
	}
	return s.extents[from:to]
}

// InBucket is what Available returns for a reader that is behind the local disk.
const InBucket = math.MaxInt32

// Available returns about how many bytes a reader has before it. ErrOutOfRange
// may be told to a client only if it holds after Log.Confirm.
func (p *Partition) Available(at Position) (int64, Bounds, error) {
	s, err := p.snapshotAt(at.Offset)
	limit := s.Limit(at.CommittedOnly)
	if err != nil || at.Offset >= limit {
		return 0, s.Bounds, err
	}
	extents := s.hotBetween(at.Offset, limit)
	if extents == nil {
		return InBucket, s.Bounds, nil
	}
	last := extents[len(extents)-1]
	return min(last.bytesBefore+last.Size-extents[0].bytesBefore, InBucket-1), s.Bounds, nil
}

// Batches is the result of a read: whole, verified batches in order.
type Batches struct {
	Bounds
	Chunks [][]byte
	// Aborts overlap the chunks, in the order of their first offsets. They are
	// filled in for a reader of committed records only.
	Aborts []model.Abort
	// The chunks lie in buffer if they are hot, and otherwise in blocks.
	buffer []byte
	blocks cold.Result
}

// Size returns the bytes of all the chunks.
func (b *Batches) Size() int {
	size := 0
	for _, chunk := range b.Chunks {
		size += len(chunk)
	}
	return size
}

// Held returns the bytes that were read to find the chunks, and are kept with them.
func (b *Batches) Held() int { return max(len(b.buffer), b.Size()) }

// Release ends the use of the chunks.
func (b *Batches) Release() {
	bufpool.Put(b.buffer)
	b.blocks.Release()
	b.Chunks, b.Aborts, b.buffer = nil, nil, nil
}

// Read returns the batches from the one that holds the offset on: up to
// maxBytes, but at least one if there is one. A failure never skips anything.
func (p *Partition) Read(ctx context.Context, at Position, maxBytes int) (Batches, error) {
	s, err := p.snapshotAt(at.Offset)
	result := Batches{Bounds: s.Bounds}
	if err != nil {
		return result, err
	}
	limit, next := s.Limit(at.CommittedOnly), at.Offset
	for len(result.Chunks) == 0 && next < limit {
		offset := next
		next, err = p.readHot(s.hotBetween(offset, limit), offset, limit, maxBytes, &result)
		if errors.Is(err, hot.ErrEvicted) && offset >= s.tieredEnd {
			// A checkpoint and an eviction have overtaken the snapshot.
			return p.Read(ctx, at, maxBytes)
		}
		if err != nil && offset < s.tieredEnd {
			span := cold.Span{Partition: p.seat.ID, Base: offset, End: min(limit, s.tieredEnd)}
			result.blocks, err = p.log.cold.Read(ctx, span, maxBytes)
			result.Chunks, next = result.blocks.Chunks, result.blocks.Next
		}
		if err != nil {
			return result, p.readFailed(ctx, err)
		}
	}
	if at.CommittedOnly && len(result.Chunks) > 0 {
		if result.Aborts, err = p.abortsBetween(ctx, s, at.Offset, next, result.blocks.Segments); err != nil {
			result.Release()
			if errors.Is(err, model.ErrRewritten) {
				p.log.cold.Forget(p.seat.ID)
				return p.Read(ctx, at, maxBytes)
			}
			return result, p.readFailed(ctx, err)
		}
	}
	return result, nil
}

func (p *Partition) readHot(extents []hotExtent, offset, limit int64, maxBytes int, into *Batches) (int64, error) {
	if len(extents) == 0 {
		return 0, hot.ErrEvicted
	}
	// Part of the first extent may lie below the offset.
	n, size := 1, extents[0].Size
	wanted := int64(maxBytes)
	if extents[0].Base < offset {
		wanted += size
	}
	for ; n < len(extents) && size < wanted; n++ {
		if extents[n].Indivisible() && size+extents[n].Size > wanted {
			break
		}
		size += extents[n].Size
	}
	data := bufpool.Get(int(size))
	if err := hot.Read(bareExtents(extents[:n]), data); err != nil {
		bufpool.Put(data)
		return 0, err
	}
	batches, next, _ := segment.Slice(data, offset, limit, maxBytes, true)
	into.Chunks, into.buffer = [][]byte{batches}, data
	return next, nil
}

// readFailed deals with the cause of a failed read, and names the partition.
func (p *Partition) readFailed(ctx context.Context, err error) error {
	const logEverySeconds = 30
	now, last := time.Now().Unix(), p.readFailedAt.Load()
	switch {
	case errors.Is(err, hot.ErrDamaged):
		p.log.config.Metrics.Log.ReadFailures.Inc()
		p.log.reload(p, err)
	case ctx.Err() != nil:
	case errors.Is(err, model.ErrRemoved):
		// The next read then knows the log start. If this fails, so does that read.
		_ = p.log.Confirm(ctx)
	case errors.Is(err, cold.ErrNoSegment) && p.logStartMoved(ctx):
	default:
		p.log.config.Metrics.Log.ReadFailures.Inc()
		if now-last >= logEverySeconds && p.readFailedAt.CompareAndSwap(last, now) {
			p.log.config.Logger.Error("cannot read a partition", "partition", p.String(), "error", err)
		}
	}
	return fmt.Errorf("read %s: %w", p, err)
}

// logStartMoved reports whether retention has just removed segments.
func (p *Partition) logStartMoved(ctx context.Context) bool {
	before := p.topic.Load().Partitions[p.index].LogStart
	return p.log.Confirm(ctx) == nil && p.topic.Load().Partitions[p.index].LogStart > before
}

// abortsBetween returns the aborts that overlap the offsets from base to end.
func (p *Partition) abortsBetween(ctx context.Context, s snapshot, base, end int64, read []model.Segment) ([]model.Abort, error) {
	var aborts []model.Abort
	if base < s.tieredEnd && s.tieredAborts {
		tiered, err := p.log.config.Segments.AbortsForReader(ctx, p.seat.ID, base, end, read)
		if err != nil {
			return nil, err
		}
		// A checkpoint since the snapshot has added some that it holds too.
		aborts = slices.DeleteFunc(tiered, func(a model.Abort) bool { return a.MarkerOffset >= s.tieredEnd })
	}
	for _, a := range s.aborts[sort.Search(len(s.aborts), func(i int) bool { return s.aborts[i].MarkerOffset >= base }):] {
		if a.FirstOffset < end {
			aborts = append(aborts, a)
		}
	}
	slices.SortFunc(aborts, func(a, b model.Abort) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return aborts, nil
}
