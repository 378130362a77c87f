package inventory

import (
	"context"
	"slices"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// OpenPiece is a piece with the indexes that are needed to read it.
type OpenPiece struct {
	Piece
	// Full is the whole index of the piece's segment.
	Full      *segment.Index
	bucket    bucket.Bucket
	compacted []*segment.Index
}

// Open reads the indexes of the piece's segment and of its Compacted ones.
func (p Piece) Open(ctx context.Context, b bucket.Bucket) (_ *OpenPiece, err error) {
	o := &OpenPiece{Piece: p, bucket: b, compacted: make([]*segment.Index, len(p.Compacted))}
	if o.Full, err = p.ReadIndex(ctx, b); err != nil {
		return nil, err
	}
	for i, other := range p.Compacted {
		if o.compacted[i], err = other.ReadIndex(ctx, b); err != nil {
			return nil, err
		}
	}
	return o, nil
}

// Blocks returns the blocks that hold the piece's offsets.
func (o *OpenPiece) Blocks() []segment.Block { return overlapping(o.Full.Blocks, o.From, o.To) }

func overlapping(blocks []segment.Block, from, to int64) []segment.Block {
	return slices.DeleteFunc(slices.Clone(blocks), func(b segment.Block) bool { return b.End <= from || b.Base >= to })
}

// Contents is what a piece holds of one block.
type Contents struct {
	Batches []record.Batch
	// RemovedRecords says that records were left out because one of the piece's Compacted segments lacks them.
	RemovedRecords bool
}

// Read returns the piece's batches in one of its blocks. Segments begin and end between batches, so no batch lies
// partly in a piece.
func (o *OpenPiece) Read(ctx context.Context, block segment.Block) (Contents, error) {
	data := make([]byte, block.Size)
	if err := o.bucket.ReadAt(ctx, o.ObjectKey, data, block.Position); err != nil {
		return Contents{}, err
	}
	return o.Verify(ctx, block, data)
}

// Verify is Read for a caller that has got the block's bytes itself.
func (o *OpenPiece) Verify(ctx context.Context, block segment.Block, data []byte) (c Contents, err error) {
	if _, err := segment.VerifyBlock(o.Segment, block, data); err != nil {
		return Contents{}, err
	}
	from, to := max(o.From, block.Base), min(o.To, block.End)
	for batch := range record.Batches(data) {
		if batch.EndOffset() > from && batch.BaseOffset() < to {
			c.Batches = append(c.Batches, batch)
		}
	}
	for i, index := range o.compacted {
		for _, theirs := range overlapping(index.Blocks, from, to) {
			if data, err = segment.ReadBlock(ctx, o.bucket, o.Compacted[i].Segment, theirs); err == nil {
				err = c.intersect(theirs, data)
			}
			if err != nil {
				return Contents{}, err
			}
		}
	}
	return c, nil
}

// intersect removes the records that a block of a compacted segment covers and does not hold. Key compaction keeps a
// batch's base offset, which therefore pairs up the batches.
func (c *Contents) intersect(block segment.Block, data []byte) error {
	others := map[int64]record.Batch{}
	for other := range record.Batches(data) {
		others[other.BaseOffset()] = other
	}
	var kept []record.Batch
	for _, batch := range c.Batches {
		base, other := batch.BaseOffset(), others[batch.BaseOffset()]
		if base < block.Base || base >= block.End || slices.Equal(batch, other) {
			kept = append(kept, batch)
			continue
		}
		if other == nil {
			c.RemovedRecords = true
			continue
		}
		held := map[int64]bool{}
		if err := other.Each(func(r record.Record) bool { held[r.Offset] = true; return true }); err != nil {
			return err
		}
		both, err := batch.Filter(func(r record.Record) bool { return held[r.Offset] })
		if err != nil {
			return err
		}
		c.RemovedRecords = c.RemovedRecords || both == nil || both.Count() < batch.Count()
		if both != nil {
			kept = append(kept, both)
		}
	}
	c.Batches = kept
	return nil
}
