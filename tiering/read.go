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
	// CommittedOnly is Kafka's read_committed. It stops the reader at the last stable offset.
	CommittedOnly bool
}

// snapshot is a copy of those fields of contents that a reader needs, so that it can go on without the lock.
type snapshot struct {
	Bounds
	logEndOffset    int64
	tieredEnd       int64
	extents         []hot.Extent
	aborts          []model.Abort
	hasTieredAborts bool
}

func (p *Partition) snapshot() (snapshot, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	bounds, err := p.bounds()
	if err != nil {
		return snapshot{}, err
	}
	s := snapshot{bounds, p.logEndOffset, p.tieredEnd, p.extents, p.aborts, p.hasTieredAborts}
	if p.topic.Load().Config.Compact {
		// A copy on local disk could bring back records that key compaction has removed from the bucket.
		s.extents = p.pinned()
	}
	return s, nil
}

func (p *Partition) snapshotAt(offset int64) (snapshot, error) {
	s, err := p.snapshot()
	if err == nil && (offset < s.LogStart || offset > s.logEndOffset) {
		err = ErrOutOfRange
	}
	return s, err
}

// hotBetween returns the extents that hold the offsets from base to end, or nil if base is not on local disk.
func (s snapshot) hotBetween(base, end int64) []hot.Extent {
	from := sort.Search(len(s.extents), func(i int) bool { return s.extents[i].End > base })
	to := sort.Search(len(s.extents), func(i int) bool { return s.extents[i].Start() >= end })
	if from >= to || s.extents[from].Start() > base || s.extents[from].Evicted() && base < s.tieredEnd {
		return nil
	}
	return s.extents[from:to]
}

// limitOf returns the offset at which a reader must stop. That is its own offset if only a gap lies between it and the
// last stable offset, so that it waits like any other reader with nothing to read.
func (s snapshot) limitOf(at Position) int64 {
	limit := s.Limit(at.CommittedOnly)
	if limit < s.HighWatermark {
		if extents := s.hotBetween(at.Offset, limit); extents != nil && extents[0].Base >= limit {
			return min(at.Offset, limit)
		}
	}
	return limit
}

// InBucket is what Available returns for a reader whose offset is not on the local disk.
const InBucket = math.MaxInt32

// Available returns about how many bytes there are for a reader to read. A client may be told of ErrOutOfRange only if
// Available still returns it after Log.Confirm.
func (p *Partition) Available(at Position) (int64, Bounds, error) { return p.available(at, false) }

// Unread is Available for a reader that waits for some number of bytes. It also counts the batches that have yet to be
// fetched from the journal.
func (p *Partition) Unread(at Position) (int64, error) {
	bytes, _, err := p.available(at, true)
	return bytes, err
}

func (p *Partition) available(at Position, deferredToo bool) (int64, Bounds, error) {
	s, err := p.snapshotAt(at.Offset)
	limit := s.limitOf(at)
	if err != nil || at.Offset >= limit {
		return 0, s.Bounds, err
	}
	extents := s.hotBetween(at.Offset, limit)
	if extents == nil || !deferredToo && !extents[0].Loaded() {
		return InBucket, s.Bounds, nil
	}
	last := extents[len(extents)-1]
	return min(last.BytesBefore+last.Size-extents[0].BytesBefore, InBucket-1), s.Bounds, nil
}

// Batches is the result of a read. Its owner must call Release.
type Batches struct {
	Bounds
	// Chunks hold whole, verified batches in order.
	Chunks [][]byte
	// Aborts are the aborted transactions that overlap the chunks, by first offset. Only CommittedOnly fills them in.
	Aborts []model.Abort
	// The chunks lie in buffer if they came from local disk, in copies if they came from journal objects, and in blocks
	// if they came from segments.
	buffer []byte
	copies [][]byte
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

// Held returns the memory that is in use until Release. It exceeds Size if more was read than was returned.
func (b *Batches) Held() int {
	held := len(b.buffer)
	for _, copied := range b.copies {
		held += len(copied)
	}
	return max(held, b.Size())
}

// Release gives back the memory of the chunks, which must not be used afterwards.
func (b *Batches) Release() {
	bufpool.Put(b.buffer)
	for _, copied := range b.copies {
		bufpool.Put(copied)
	}
	b.blocks.Release()
	b.Chunks, b.Aborts, b.buffer, b.copies = nil, nil, nil, nil
}

// Read returns batches, beginning with the one that holds the offset. They take up to maxBytes, but the first is
// returned whatever its size. If they cannot be read, the result is an error and never the batches after them.
func (p *Partition) Read(ctx context.Context, at Position, maxBytes int) (Batches, error) {
	s, err := p.snapshotAt(at.Offset)
	result := Batches{Bounds: s.Bounds}
	if err != nil {
		return result, err
	}
	limit := s.limitOf(at)
	wantsTieredAborts := at.CommittedOnly && s.hasTieredAborts
	next := at.Offset
	// The loop repeats only if key compaction has left no batch in the part of the log that was read.
	for len(result.Chunks) == 0 && next < limit {
		offset := next
		isTiered := offset < s.tieredEnd
		next, err = result.readHot(ctx, s.hotBetween(offset, limit), offset, limit, maxBytes)
		switch {
		case isTiered && err != nil:
			read := p.log.cold.Read
			if wantsTieredAborts {
				read = p.log.cold.ReadWithAborts
			}
			span := cold.Span{Partition: p.ID(), Base: offset, End: min(limit, s.tieredEnd)}
			result.blocks, err = read(ctx, span, maxBytes)
			result.Chunks, result.Aborts, next = result.blocks.Chunks, result.blocks.Aborts, result.blocks.Next
		case isTiered && wantsTieredAborts:
			result.Aborts, err = p.log.cold.Aborts(ctx, cold.Span{Partition: p.ID(), Base: offset, End: next})
		case errors.Is(err, hot.ErrEvicted):
			// Since the snapshot, the batches have been checkpointed and evicted.
			return p.Read(ctx, at, maxBytes)
		}
		if err != nil {
			result.Release()
			return result, p.readFailed(ctx, err)
		}
	}
	if at.CommittedOnly && len(result.Chunks) > 0 {
		result.Aborts = s.addHotAborts(result.Aborts, at.Offset, next)
	}
	return result, nil
}

// readHot fills in the chunks from local disk, and returns the offset after them.
func (b *Batches) readHot(ctx context.Context, extents []hot.Extent, offset, limit int64, maxBytes int) (int64, error) {
	if len(extents) == 0 {
		return 0, hot.ErrEvicted
	}
	// After a takeover, a read waits only for its first bytes, and takes of the others what is there.
	if err := hot.Load(ctx, extents[:1]); err != nil {
		return 0, err
	}
	n, size := 1, extents[0].Size
	wanted := int64(maxBytes)
	if extents[0].Base < offset {
		// Almost all of the first extent may lie below the offset, so it does not count.
		wanted += size
	}
	for ; n < len(extents) && size < wanted && extents[n].Loaded(); n++ {
		if extents[n].Indivisible() && size+extents[n].Size > wanted {
			break
		}
		size += extents[n].Size
	}
	data := bufpool.Get(int(size))
	if err := hot.Read(extents[:n], data); err != nil {
		bufpool.Put(data)
		return 0, err
	}
	batches, next, _ := segment.Slice(data, offset, limit, maxBytes, true)
	b.Chunks, b.buffer = [][]byte{batches}, data
	return next, nil
}

// addHotAborts takes the checkpointed aborts that overlap the offsets from base to end, and adds those in memory.
func (s snapshot) addHotAborts(tiered []model.Abort, base, end int64) []model.Abort {
	// If there has been a checkpoint since the snapshot, Postgres has returned some that the snapshot holds too.
	aborts := slices.DeleteFunc(tiered, func(a model.Abort) bool { return a.MarkerOffset >= s.tieredEnd })
	first := sort.Search(len(s.aborts), func(i int) bool { return s.aborts[i].MarkerOffset >= base })
	for _, a := range s.aborts[first:] {
		if a.FirstOffset < end {
			aborts = append(aborts, a)
		}
	}
	slices.SortFunc(aborts, func(a, b model.Abort) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return aborts
}

// readFailed deals with the cause of a failed read, and returns the error with the partition's name. Only a failure of
// the disk, the bucket or Postgres is counted and logged.
func (p *Partition) readFailed(ctx context.Context, err error) error {
	const logEverySeconds = 30
	switch {
	case errors.Is(err, hot.ErrDamaged):
		p.log.metrics.Log.ReadFailures.Inc()
		p.reload(err)
	case ctx.Err() != nil:
	case errors.Is(err, model.ErrRemoved):
		// This fetches the new log start, so that the client's next try is told that it is out of range.
		_ = p.log.Confirm(ctx)
	case errors.Is(err, cold.ErrNoSegment) && p.logStartMoved(ctx):
	default:
		p.log.metrics.Log.ReadFailures.Inc()
		now, last := time.Now().Unix(), p.readFailedAt.Load()
		if now-last >= logEverySeconds && p.readFailedAt.CompareAndSwap(last, now) {
			p.log.logger.Error("cannot read a partition", "partition", p.String(), "error", err)
		}
	}
	return fmt.Errorf("read %s: %w", p, err)
}

// logStartMoved asks Postgres whether retention has just removed segments.
func (p *Partition) logStartMoved(ctx context.Context) bool {
	before := p.logStart()
	return p.log.Confirm(ctx) == nil && p.logStart() > before
}
