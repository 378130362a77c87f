package inventory

import (
	"context"
	"slices"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// OpenPiece is a piece with the indexes that reading it takes.
type OpenPiece struct {
	Piece
	// Full is the whole index of the piece's segment.
	Full   *segment.Index
	bucket bucket.Bucket
	rivals []*segment.Index
}

// Open reads the indexes of the piece and its rivals.
func (p Piece) Open(ctx context.Context, b bucket.Bucket) (_ *OpenPiece, err error) {
	o := &OpenPiece{Piece: p, bucket: b, rivals: make([]*segment.Index, len(p.Rivals))}
	if o.Full, err = p.ReadIndex(ctx, b); err != nil {
		return nil, err
	}
	for i, rival := range p.Rivals {
		if o.rivals[i], err = rival.ReadIndex(ctx, b); err != nil {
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

// Read returns the piece's batches in one of its blocks. Segments begin and end
// between batches, so no batch lies partly in a piece.
func (o *OpenPiece) Read(ctx context.Context, block segment.Block) (batches []record.Batch, thinned bool, err error) {
	from, to := max(o.From, block.Base), min(o.To, block.End)
	if batches, err = o.batchesOf(ctx, o.ObjectKey, block, o.Generation); err != nil {
		return nil, false, err
	}
	batches = slices.DeleteFunc(batches, func(b record.Batch) bool { return b.EndOffset() <= from || b.BaseOffset() >= to })
	for i, rival := range o.rivals {
		for _, theirs := range overlapping(rival.Blocks, from, to) {
			others, err := o.batchesOf(ctx, o.Rivals[i].ObjectKey, theirs, rival.Generation)
			if err != nil {
				return nil, false, err
			}
			var lost bool
			if batches, lost, err = intersect(batches, others, theirs); err != nil {
				return nil, false, err
			}
			thinned = thinned || lost
		}
	}
	return batches, thinned, nil
}

func (o *OpenPiece) batchesOf(ctx context.Context, key string, block segment.Block, generation int32) (batches []record.Batch, err error) {
	data, err := ReadBlock(ctx, o.bucket, key, block, generation)
	for len(data) > 0 && err == nil {
		var batch record.Batch
		batch, data, err = record.Next(data)
		batches = append(batches, batch)
	}
	return batches, err
}

// intersect removes the records within block that others, its batches, lack.
// Compaction keeps a batch's base offset, which therefore pairs the two up.
func intersect(batches, others []record.Batch, block segment.Block) (kept []record.Batch, lost bool, err error) {
	twins := make(map[int64]record.Batch, len(others))
	for _, other := range others {
		twins[other.BaseOffset()] = other
	}
	for _, batch := range batches {
		base, twin := batch.BaseOffset(), twins[batch.BaseOffset()]
		if base < block.Base || base >= block.End || slices.Equal(batch, twin) {
			kept = append(kept, batch)
			continue
		}
		if twin == nil {
			lost = true
			continue
		}
		held := map[int64]bool{}
		if err := twin.Each(func(r record.Record) bool { held[r.Offset] = true; return true }); err != nil {
			return nil, false, err
		}
		both, err := batch.Filter(func(r record.Record) bool { return held[r.Offset] })
		if err != nil {
			return nil, false, err
		}
		if lost = lost || both == nil || both.Count() < batch.Count(); both != nil {
			kept = append(kept, both)
		}
	}
	return kept, lost, nil
}
