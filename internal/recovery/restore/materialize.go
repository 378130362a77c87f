package restore

import (
	"context"
	"slices"

	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const blocksInFlight = 16

// materialize returns a segment that holds exactly the piece. That is nearly
// always the piece's own. Otherwise it writes one, since a row names a whole segment.
func (r *rebuild) materialize(ctx context.Context, piece inventory.Piece) (*inventory.Found, error) {
	if r.keys == nil || piece.Whole() && len(piece.Rivals) == 0 {
		return piece.Found, nil
	}
	opened, err := piece.Open(ctx, r.bucket)
	if err != nil {
		return nil, err
	}
	x, data, thinned, err := extract(ctx, opened)
	if err != nil || piece.Whole() && !thinned {
		return piece.Found, err
	}
	key, encoded := r.keys.Segment(x.Header), x.AppendTo(nil)
	if err := r.bucket.Put(ctx, key, bucket.BytesBody(data)); err != nil {
		return nil, err
	}
	if err := r.bucket.Put(ctx, segment.IndexKey(key), bucket.BytesBody(encoded)); err != nil {
		return nil, err
	}
	return &inventory.Found{Place: piece.Place, Segment: x.Row(0, key, 0, len(encoded)), ObjectSize: x.Size, Index: x}, nil
}

// extract holds at most one segment in memory.
func extract(ctx context.Context, piece *inventory.OpenPiece) (x *segment.Index, data []byte, thinned bool, err error) {
	header := piece.Full.Header
	header.Base, header.Position = piece.From, 0
	x = segment.NewIndex(header)
	type contents struct {
		batches []record.Batch
		thinned bool
	}
	markers := map[int64]bool{}
	for r := range inflight.Map(ctx, blocksInFlight, slices.Values(piece.Blocks()), func(ctx context.Context, block segment.Block) (c contents, err error) {
		c.batches, c.thinned, err = piece.Read(ctx, block)
		return c, err
	}) {
		if r.Err != nil {
			return nil, nil, false, r.Err
		}
		thinned = thinned || r.Out.thinned
		for _, batch := range r.Out.batches {
			x.Extend(batch.EndOffset(), int64(len(batch)), batch.MaxTimestamp())
			if data = append(data, batch...); batch.IsControl() {
				markers[batch.BaseOffset()] = true
			}
		}
	}
	if x.End < piece.To {
		x.Extend(piece.To, 0, -1)
	}
	if thinned {
		x.Generation++
	}
	for _, a := range piece.Full.Aborts {
		// An abort without its marker would hide the producer's later records.
		if markers[a.MarkerOffset] {
			x.Aborts = append(x.Aborts, a)
		}
	}
	x.Open = openAt(piece.Full, piece.To)
	return x, data, thinned, nil
}

// openAt returns the transactions open at offset that do not commit within the segment.
func openAt(x *segment.Index, offset int64) []segment.OpenTransaction {
	open := slices.Clone(x.Open)
	for _, a := range slices.DeleteFunc(slices.Clone(x.Aborts), func(a model.Abort) bool { return a.MarkerOffset < offset }) {
		open = append(open, segment.OpenTransaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
	}
	return slices.DeleteFunc(open, func(o segment.OpenTransaction) bool { return o.FirstOffset >= offset })
}
