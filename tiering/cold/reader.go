// Package cold reads partitions' records from the bucket. It needs only the bucket and the segment rows in Postgres, so
// a broker can use it for a partition that it does not lead.
//
// Start with Reader.Read. It finds the segment's row (rows.go), and reads and verifies a block at a time (blocks.go).
// The bytes come through a cache of ranges of objects (cache.go), which gets.go fills.
//
// Read gets only the block that it needs. A fetch first calls Reader.Prepare (prepare.go) with all its partitions,
// which plans large GETs across them (plan.go) and says which partitions can be read at once. It leaves out those
// whose last read has failed (failures.go). seek.go finds records by time.
//
// Journal (journal.go) reads the objects of the journal in the same way, through a cache of its own.
package cold

import (
	"bytes"
	"context"
	"errors"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// maxPinned is how many times its own size a chunk may keep in memory. A smaller part of its piece is copied.
const maxPinned = 8

// Reader reads the offsets that are below their partition's tiered end. It is safe for concurrent use.
type Reader struct {
	segments metadata.SegmentStore
	bucket   bucket.Bucket
	counters *metrics.Log
	loads    *tasks.Group

	rows       *rowCache
	indexes    *indexCache
	cache      *cache
	consumers  consumers
	failures   failures
	abortQueue abortQueue
	unanswered unanswered
	// gets bounds the number of GETs in flight. aheadGets bounds the bytes in flight for read-ahead, and seeking the
	// bytes that seeks hold.
	gets, aheadGets, seeking *semaphore.Weighted
}

// NewReader returns a reader that caches up to cacheBytes. Its owner must call Close.
func NewReader(segments metadata.SegmentStore, b bucket.Bucket, cacheBytes int64, counters *metrics.Log) *Reader {
	indexBytes := cacheBytes / 16
	return &Reader{
		segments:  segments,
		bucket:    b,
		counters:  counters,
		loads:     tasks.NewGroup(),
		rows:      newRowCache(),
		indexes:   newIndexCache(indexBytes),
		cache:     newCache(cacheBytes - indexBytes),
		consumers: consumers{budget: (cacheBytes - indexBytes) / 2},
		failures:  newFailures(),
		gets:      semaphore.NewWeighted(maxGets),
		aheadGets: semaphore.NewWeighted(maxAheadGetsBytes),
		seeking:   semaphore.NewWeighted(maxSeekingBytes),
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
	pieces   []*piece
}

// Release ends the use of the chunks.
func (r *Result) Release() {
	releaseAll(r.pieces)
	r.Chunks, r.pieces = nil, nil
}

// add appends batches that lie in a piece, and takes over the caller's hold on it.
func (r *Result) add(row model.Segment, batches []byte, p *piece) {
	if int64(len(batches))*maxPinned < p.size() {
		batches = bytes.Clone(batches)
		p.release()
	} else {
		r.pieces = append(r.pieces, p)
	}
	r.Chunks, r.segments = append(r.Chunks, batches), append(r.segments, row)
}

// Read returns the span's first batches, up to maxBytes but at least one. It waits only for the first of them.
func (r *Reader) Read(ctx context.Context, span Span, maxBytes int) (Result, error) {
	found, err := r.read(ctx, span, maxBytes)
	if r.objectGone(span.Partition, err) {
		found, err = r.read(ctx, span, maxBytes)
	}
	if err == nil {
		r.failures.remove(span)
	} else if ctx.Err() == nil {
		r.failures.add(span)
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
		query := model.AbortQuery{Partition: span.Partition, Base: span.Base, End: found.Next, Read: found.segments}
		if found.Aborts, err = r.aborts(ctx, query); err == nil {
			return found, nil
		}
		found.Release()
		if !errors.Is(err, model.ErrRewritten) {
			return Result{}, err
		}
		r.rows.forget(span.Partition)
	}
}

// Aborts returns the checkpointed aborts that overlap the span, for a caller that has its own copy of the records. The
// error is model.ErrRemoved if retention has taken those records, and so perhaps their aborts.
func (r *Reader) Aborts(ctx context.Context, span Span) ([]model.Abort, error) {
	return r.aborts(ctx, model.AbortQuery{Partition: span.Partition, Base: span.Base, End: span.End})
}

// objectGone reports whether a read failed because an object was deleted after its row was read. A background job has
// then put the records elsewhere, so the partition's cached rows are dropped, and the caller tries once more.
func (r *Reader) objectGone(partition int64, err error) bool {
	gone := errors.Is(err, bucket.ErrNotFound)
	if gone {
		r.rows.forget(partition)
	}
	return gone
}

func (r *Reader) read(ctx context.Context, span Span, maxBytes int) (Result, error) {
	found := Result{Next: span.End}
	for offset := span.Base; offset < span.End; {
		first := len(found.Chunks) == 0
		if !first && (maxBytes <= 0 || !r.inMemory(span.Partition, offset)) {
			break
		}
		row, block, err := r.locate(ctx, span.Partition, offset)
		if err == nil && block.Size == 0 {
			// Key compaction has emptied the block.
			offset = block.End
			continue
		}
		var data []byte
		var p *piece
		if err == nil {
			r.countLookup(row, block)
			data, p, err = r.readBlock(ctx, row, block)
		}
		if err != nil && first {
			return Result{}, err
		}
		if err != nil {
			break // The next fetch begins here and meets the error.
		}
		batches, after, full := segment.Slice(data, offset, span.End, maxBytes, first)
		if len(batches) > 0 {
			found.add(row.Segment, batches, p)
			found.Next, maxBytes = after, maxBytes-len(batches)
		} else {
			p.release()
		}
		if full {
			break
		}
		offset = block.End
	}
	return found, nil
}

// countLookup counts a hit if the block is in memory and no fetch has had to wait for it, and otherwise a miss.
func (r *Reader) countLookup(row model.PlacedSegment, b segment.Block) {
	if p := r.cache.peek(row.ObjectKey, rangeOf(b)); p != nil && !p.awaited.Swap(false) && p.arrived() {
		r.counters.CacheHits.Inc()
	} else {
		r.counters.CacheMisses.Inc()
	}
}

// locate returns the segment and the block that cover offset.
func (r *Reader) locate(ctx context.Context, partition, offset int64) (model.PlacedSegment, segment.Block, error) {
	row, err := r.rowAt(ctx, partition, offset)
	if err != nil {
		return row, segment.Block{}, err
	}
	blocks, err := r.blocksFrom(ctx, row.Segment, offset)
	if err != nil {
		return row, segment.Block{}, err
	}
	return row, blocks[0], nil
}

// inMemory reports whether the block that covers offset can be read without Postgres or the bucket.
func (r *Reader) inMemory(partition, offset int64) bool {
	rows := r.rows.from(partition, offset, rowLifetime)
	if rows == nil {
		return false
	}
	blocks, known := r.indexes.blocksFrom(rows[0].Segment, offset)
	if !known || blocks[0].Size == 0 {
		return known
	}
	p := r.cache.peek(rows[0].ObjectKey, rangeOf(blocks[0]))
	return p != nil && p.arrived()
}
