// Package cold reads a partition's records from the bucket. It needs only the bucket and the segment rows in Postgres,
// so a broker can use it for a partition that it does not lead.
//
// Start with Reader.Read. It finds the segment's row (rows.go) and index, and reads a block at a time through a cache
// in memory (cache.go). Each block is verified once, when it arrives. ahead.go loads the blocks that a reader will want
// next, and seek.go finds records by time.
package cold

import (
	"context"
	"errors"
	"fmt"
	"sort"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	maxGets = 64
	// Read-ahead leaves some GETs for readers that are waiting.
	maxAheadGets = 48
)

// Reader reads the offsets that are below their partition's tiered end. It is safe for concurrent use.
type Reader struct {
	segments  metadata.SegmentStore
	bucket    limitedBucket
	loads     *tasks.Group
	rows      *lru.Cache[int64, []lookup]
	indexes   *cache[[]segment.Block]
	blocks    *cache[[]byte]
	aheadGets *semaphore.Weighted
	replays   replays
	counters  *metrics.Log
}

// NewReader returns a reader that caches up to cacheBytes. Its owner must call Close.
func NewReader(segments metadata.SegmentStore, b bucket.Bucket, cacheBytes int64, counters *metrics.Log) *Reader {
	loads := tasks.NewGroup()
	rows, _ := lru.New[int64, []lookup](partitionsCached) // The only error is for a size below 1.
	return &Reader{
		segments:  segments,
		bucket:    limitedBucket{b, semaphore.NewWeighted(maxGets)},
		loads:     loads,
		rows:      rows,
		indexes:   newCache[[]segment.Block](cacheBytes/16, loads, nil),
		blocks:    newCache[[]byte](cacheBytes-cacheBytes/16, loads, bufpool.Put),
		aheadGets: semaphore.NewWeighted(maxAheadGets),
		counters:  counters,
	}
}

// Close ends the GETs in flight and waits for them.
func (r *Reader) Close() { r.loads.Stop() }

// Span is the offsets of one partition from Base up to, but not including, End.
type Span struct {
	Partition int64
	Base, End int64
}

// Result is what a read found.
type Result struct {
	// Chunks are runs of whole batches. They belong to the cache and must not be changed. If there are none, key
	// compaction has left nothing in the span.
	Chunks [][]byte
	// Next is the offset after the chunks.
	Next int64
	// Aborts are set by ReadWithAborts. They are the checkpointed aborts that overlap the chunks, in the order of their
	// markers.
	Aborts []model.Abort
	// segments are where the chunks came from. They may have been replaced since.
	segments []model.Segment
	blocks   []*entry[[]byte]
}

// Release ends the use of the chunks.
func (r *Result) Release() {
	for _, e := range r.blocks {
		e.release()
	}
	r.Chunks, r.blocks = nil, nil
}

// Read returns the span's first batches, up to maxBytes but at least one.
func (r *Reader) Read(ctx context.Context, span Span, maxBytes int) (Result, error) {
	found, err := r.read(ctx, span, maxBytes)
	if r.objectGone(span.Partition, err) {
		return r.read(ctx, span, maxBytes)
	}
	return found, err
}

// ReadWithAborts is Read for a consumer that must not see aborted records. A rewrite drops the aborts whose records it
// has removed, so the read starts again if one of its segments was replaced before the aborts were looked up. The error
// is model.ErrRemoved if retention has taken the records meanwhile.
func (r *Reader) ReadWithAborts(ctx context.Context, span Span, maxBytes int) (Result, error) {
	for {
		found, err := r.Read(ctx, span, maxBytes)
		if err != nil || len(found.Chunks) == 0 {
			return found, err
		}
		found.Aborts, err = r.segments.AbortsForReader(ctx, span.Partition, span.Base, found.Next, found.segments)
		if err == nil {
			return found, nil
		}
		found.Release()
		if !errors.Is(err, model.ErrRewritten) {
			return Result{}, err
		}
		r.rows.Remove(span.Partition)
	}
}

// Aborts returns the checkpointed aborts that overlap the span, for a caller that has its own copy of the records. The
// error is model.ErrRemoved if retention has taken those records, and so perhaps their aborts.
func (r *Reader) Aborts(ctx context.Context, span Span) ([]model.Abort, error) {
	return r.segments.AbortsForReader(ctx, span.Partition, span.Base, span.End, nil)
}

// objectGone reports whether a read failed because an object was deleted after its row was read. A background job has
// then put the records elsewhere, so the partition's cached rows are dropped, and the caller tries once more.
func (r *Reader) objectGone(partition int64, err error) bool {
	gone := errors.Is(err, bucket.ErrNotFound)
	if gone {
		r.rows.Remove(partition)
	}
	return gone
}

func (r *Reader) read(ctx context.Context, span Span, maxBytes int) (Result, error) {
	found := Result{Next: span.End}
	for offset := span.Base; offset < span.End && (maxBytes > 0 || len(found.Chunks) == 0); {
		row, block, err := r.locate(ctx, span.Partition, offset)
		var data []byte
		if err == nil {
			e := r.block(row, block)
			found.blocks = append(found.blocks, e)
			r.readAhead(e, Span{span.Partition, block.End, span.End})
			// A read that already has some batches returns them, and does not wait for the bucket.
			if e.ready() && e.err == nil {
				r.counters.CacheHits.Inc()
			} else if len(found.Chunks) > 0 {
				break
			} else {
				r.counters.CacheMisses.Inc()
			}
			data, err = e.wait(ctx)
		}
		if err != nil && len(found.Chunks) == 0 {
			return Result{}, err
		}
		if err != nil {
			break // The next fetch begins here and meets the error.
		}
		batches, after, full := segment.Slice(data, offset, span.End, maxBytes, len(found.Chunks) == 0)
		if len(batches) > 0 {
			found.Chunks = append(found.Chunks, batches)
			found.segments = append(found.segments, row)
			found.Next = after
			maxBytes -= len(batches)
		}
		if full {
			break
		}
		offset = block.End
	}
	return found, nil
}

// locate returns the segment and the block that cover offset.
func (r *Reader) locate(ctx context.Context, partition, offset int64) (model.Segment, segment.Block, error) {
	rows, err := r.rowsFrom(ctx, partition, offset)
	if err != nil {
		return model.Segment{}, segment.Block{}, err
	}
	blocks, err := r.blocksFrom(ctx, rows[0], offset)
	if err != nil {
		return model.Segment{}, segment.Block{}, err
	}
	return rows[0], blocks[0], nil
}

// blocksFrom returns the segment's blocks that end above offset. A segment that fits in one block is read without its
// index.
func (r *Reader) blocksFrom(ctx context.Context, row model.Segment, offset int64) ([]segment.Block, error) {
	if row.Size <= segment.BlockBytes {
		return []segment.Block{
			{Base: row.Base, End: row.End, Position: row.Position, Size: row.Size, MaxTimestamp: row.MaxTimestamp},
		}, nil
	}
	blocks, err := r.index(row).wait(ctx)
	return blocks[sort.Search(len(blocks), func(i int) bool { return blocks[i].End > offset }):], err
}

// index starts to load the list of a segment's blocks, unless it is cached.
func (r *Reader) index(row model.Segment) *entry[[]segment.Block] {
	at := place{segment.IndexKey(row.ObjectKey), row.IndexPosition}
	return r.indexes.get(at, row.IndexSize, 0, func(ctx context.Context) ([]segment.Block, error) {
		x, err := segment.ReadIndex(ctx, r.bucket, row)
		if err != nil {
			return nil, fmt.Errorf("offsets %d to %d: %w", row.Base, row.End, err)
		}
		return x.Blocks, nil
	})
}

// block starts to load a block that a reader is waiting for, unless it is cached.
func (r *Reader) block(row model.Segment, b segment.Block) *entry[[]byte] {
	return r.blockThrough(row, b, 0, func(ctx context.Context) ([]byte, error) {
		return segment.ReadBlock(ctx, r.bucket, row, b)
	})
}

// blockThrough returns the cache's entry for a block. If that is new, read supplies its verified bytes.
func (r *Reader) blockThrough(row model.Segment, b segment.Block, window int, read loader[[]byte]) *entry[[]byte] {
	if b.Size == 0 {
		// Key compaction has emptied the block. It is not cached, because its position may be another segment's too.
		e := &entry[[]byte]{loaded: make(chan struct{})}
		close(e.loaded)
		return e
	}
	return r.blocks.get(place{row.ObjectKey, b.Position}, b.Size, window, func(ctx context.Context) ([]byte, error) {
		data, err := read(ctx)
		if err != nil {
			return nil, fmt.Errorf("offsets %d to %d: %w", b.Base, b.End, err)
		}
		return data, nil
	})
}

// limitedBucket bounds the GETs that are in flight.
type limitedBucket struct {
	bucket bucket.Bucket
	gets   *semaphore.Weighted
}

func (b limitedBucket) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	return b.readPieces(ctx, key, [][]byte{into}, offset)
}

func (b limitedBucket) readPieces(ctx context.Context, key string, pieces [][]byte, offset int64) error {
	if err := b.gets.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.gets.Release(1)
	return b.bucket.ReadPieces(ctx, key, pieces, offset)
}
