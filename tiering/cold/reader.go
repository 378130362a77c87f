// Package cold reads segments from the bucket, a block at a time, through a
// cache in memory. Each block is checked for its checksums and offsets once,
// when it arrives.
package cold

import (
	"context"
	"errors"
	"fmt"
	"sort"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/record"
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

// Reader serves offsets below their partition's tiered end.
type Reader struct {
	store     *metadata.Database
	bucket    bucket.Bucket
	loads     *tasks.Group
	rows      *rowCache
	indexes   *cache[[]segment.Block]
	blocks    *cache[[]byte]
	gets      *semaphore.Weighted
	aheadGets *semaphore.Weighted
	replays   replays
	counters  *metrics.Log
}

// NewReader returns a reader that caches up to cacheBytes. Its owner must call Close.
func NewReader(store *metadata.Database, b bucket.Bucket, cacheBytes int64, counters *metrics.Log) *Reader {
	loads := tasks.NewGroup()
	return &Reader{
		store: store, bucket: b, loads: loads, counters: counters,
		rows:      newRowCache(store),
		indexes:   newCache[[]segment.Block](cacheBytes/16, loads, nil),
		blocks:    newCache[[]byte](cacheBytes-cacheBytes/16, loads, bufpool.Put),
		gets:      semaphore.NewWeighted(maxGets),
		aheadGets: semaphore.NewWeighted(maxAheadGets),
	}
}

// Close ends the GETs in flight and waits for them.
func (r *Reader) Close() { r.loads.Stop() }

// Span is the offsets of one partition that a caller may be given.
type Span struct {
	Partition int64
	Base, End int64
}

// Result is what a read found.
type Result struct {
	// Chunks belong to the cache and must not be changed. None means that
	// compaction has left nothing in the span.
	Chunks [][]byte
	// Next is the offset after the chunks.
	Next int64
	// Segments are where the chunks came from. They may have been replaced since.
	Segments []model.Segment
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
func (r *Reader) Read(ctx context.Context, span Span, maxBytes int) (found Result, err error) {
	err = r.retryIfReplaced(span.Partition, func() error {
		found, err = r.read(ctx, span, maxBytes)
		return err
	})
	return found, err
}

// Forget makes the next read of a partition look its segments up again.
func (r *Reader) Forget(partition int64) { r.rows.forget(partition) }

// retryIfReplaced looks again if an object has gone since its row was read.
func (r *Reader) retryIfReplaced(partition int64, read func() error) error {
	err := read()
	if errors.Is(err, bucket.ErrNotFound) {
		r.rows.forget(partition)
		err = read()
	}
	return err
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
			// What is in hand does not wait for the bucket.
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
			found.Chunks, found.Segments = append(found.Chunks, batches), append(found.Segments, row)
			found.Next, maxBytes = after, maxBytes-len(batches)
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
	rows, err := r.rows.from(ctx, partition, offset)
	if err != nil {
		return model.Segment{}, segment.Block{}, err
	}
	blocks, err := r.blocksFrom(ctx, rows[0], offset)
	if err != nil {
		return model.Segment{}, segment.Block{}, err
	}
	return rows[0], blocks[0], nil
}

// blocksFrom returns the segment's blocks that end above offset. A segment that
// fits in one block is read without its index.
func (r *Reader) blocksFrom(ctx context.Context, row model.Segment, offset int64) ([]segment.Block, error) {
	if row.Size <= segment.BlockBytes {
		return []segment.Block{{Base: row.Base, End: row.End, Position: row.Position, Size: row.Size, MaxTimestamp: row.MaxTimestamp}}, nil
	}
	blocks, err := r.index(row).wait(ctx)
	return blocks[sort.Search(len(blocks), func(i int) bool { return blocks[i].End > offset }):], err
}

func (r *Reader) index(row model.Segment) *entry[[]segment.Block] {
	key := segment.IndexKey(row.ObjectKey)
	return r.indexes.get(place{key, row.IndexPosition}, row.IndexSize, 0, func(ctx context.Context) ([]segment.Block, error) {
		data, err := r.get(ctx, key, row.IndexPosition, row.IndexSize)
		var x *segment.Index
		if err == nil {
			x, _, err = segment.DecodeIndex(data)
		}
		if err == nil && (x.Base != row.Base || x.End != row.End || x.Position != row.Position || x.Size != row.Size) {
			err = fmt.Errorf("%w: it describes another segment", segment.ErrBadIndex)
		}
		if err != nil {
			return nil, fmt.Errorf("offsets %d to %d, object %q: %w", row.Base, row.End, key, err)
		}
		return x.Blocks, nil
	})
}

// block starts to load a block that a reader is waiting for.
func (r *Reader) block(row model.Segment, b segment.Block) *entry[[]byte] {
	return r.blockFrom(row, b, 0, func(ctx context.Context) ([]byte, error) {
		return r.get(ctx, row.ObjectKey, b.Position, b.Size)
	})
}

// blockFrom starts to load a block whose bytes fetch takes from the buffer pool.
func (r *Reader) blockFrom(row model.Segment, b segment.Block, ahead int, fetch func(context.Context) ([]byte, error)) *entry[[]byte] {
	if b.Size == 0 {
		// Compaction left nothing, and the position may be another segment's.
		e := &entry[[]byte]{loaded: make(chan struct{})}
		close(e.loaded)
		return e
	}
	return r.blocks.get(place{row.ObjectKey, b.Position}, b.Size, ahead, func(ctx context.Context) ([]byte, error) {
		data, err := fetch(ctx)
		if err == nil {
			err = record.VerifyRun(data, b.Base, b.End, row.Generation == 0)
		}
		if err != nil {
			return nil, fmt.Errorf("offsets %d to %d, object %q: %w", b.Base, b.End, row.ObjectKey, err)
		}
		return data, nil
	})
}

func (r *Reader) get(ctx context.Context, key string, position, size int64) ([]byte, error) {
	data := bufpool.Get(int(size))
	return data, r.getInto(ctx, key, position, data)
}

func (r *Reader) getInto(ctx context.Context, key string, position int64, pieces ...[]byte) error {
	if err := r.gets.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.gets.Release(1)
	return r.bucket.ReadPieces(ctx, key, pieces, position)
}
