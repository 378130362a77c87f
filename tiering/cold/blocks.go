package cold

import (
	"context"
	"fmt"
	"sort"
	"sync"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

// place is a byte position in an object.
type place struct {
	key      string
	position int64
}

// indexCache keeps the lists of blocks that have been decoded from indexes.
type indexCache struct {
	mu    sync.Mutex
	lists *sizedLRU[place, []segment.Block]
}

func newIndexCache(budget int64) *indexCache {
	const blockBytes = 40
	cost := func(blocks []segment.Block) int64 { return int64(len(blocks))*blockBytes + entryOverhead }
	return &indexCache{lists: newSizedLRU[place](budget, cost, nil)}
}

// blocksFrom returns the segment's blocks that end above offset, if they are known. A segment that fits in one block
// needs no index.
func (c *indexCache) blocksFrom(row model.Segment, offset int64) (_ []segment.Block, known bool) {
	if row.Size <= segment.BlockBytes {
		return []segment.Block{
			{Base: row.Base, End: row.End, Position: row.Position, Size: row.Size, MaxTimestamp: row.MaxTimestamp},
		}, true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	blocks, known := c.lists.Get(place{row.ObjectKey, row.IndexPosition})
	return endingAbove(blocks, offset), known
}

func (c *indexCache) put(row model.Segment, blocks []segment.Block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lists.put(place{row.ObjectKey, row.IndexPosition}, blocks)
}

func endingAbove(blocks []segment.Block, offset int64) []segment.Block {
	return blocks[sort.Search(len(blocks), func(i int) bool { return blocks[i].End > offset }):]
}

func indexRange(row model.Segment) byteRange {
	return byteRange{row.IndexPosition, row.IndexPosition + row.IndexSize}
}

// loadIndexes starts to load the indexes that are needed for rows, which are all of one object. Neighbours share a GET.
func (r *Reader) loadIndexes(rows []model.Segment) {
	req := request{key: segment.IndexKey(rows[0].ObjectKey)}
	for _, row := range rows {
		if _, known := r.indexes.blocksFrom(row, row.Base); !known {
			req.parts = append(req.parts, indexRange(row))
		}
	}
	releaseAll(r.load(req))
}

// blocksFrom returns the segment's blocks that end above offset, and reads its index if it has to.
func (r *Reader) blocksFrom(ctx context.Context, row model.Segment, offset int64) ([]segment.Block, error) {
	if blocks, known := r.indexes.blocksFrom(row, offset); known {
		return blocks, nil
	}
	req := request{key: segment.IndexKey(row.ObjectKey), parts: []byteRange{indexRange(row)}}
	p, err := r.await(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("offsets %d to %d: %w", row.Base, row.End, err)
	}
	defer p.release()
	x, err := segment.DecodeIndexOf(row, p.bytes(indexRange(row)))
	if err != nil {
		r.cache.drop(p)
		return nil, fmt.Errorf("offsets %d to %d: %w", row.Base, row.End, err)
	}
	r.indexes.put(row, x.Blocks)
	return endingAbove(x.Blocks, offset), nil
}

// readBlock returns the verified bytes of a block that is not empty. They last until the caller releases the piece.
// Each block is checked by itself, so damage in one does not touch the others of its piece or its GET.
func (r *Reader) readBlock(ctx context.Context, row model.PlacedSegment, b segment.Block) ([]byte, *piece, error) {
	req := blockRequest(row, rangeOf(b))
	p, err := r.await(ctx, req)
	if err != nil {
		return nil, nil, fmt.Errorf("offsets %d to %d: %w", b.Base, b.End, err)
	}
	data, whole := p.bytes(rangeOf(b)), p.byteRange == rangeOf(b)
	if !whole || !p.verified.Load() {
		if _, err := segment.VerifyBlock(row.Segment, b, data); err != nil {
			r.cache.drop(p)
			p.release()
			return nil, nil, fmt.Errorf("offsets %d to %d: %w", b.Base, b.End, err)
		}
		p.verified.CompareAndSwap(false, whole)
	}
	return data, p, nil
}
