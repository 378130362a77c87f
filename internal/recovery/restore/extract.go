package restore

import (
	"bytes"
	"context"
	"slices"

	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const blocksInFlight = 16

// segmentFor returns a segment that holds exactly the piece. That is nearly always the piece's own. Otherwise it
// extracts the piece into a new one, in memory, because a row can only name a whole segment.
func (r *rebuild) segmentFor(ctx context.Context, piece inventory.Piece) (*inventory.Found, error) {
	if r.report.DryRun || piece.Whole() && len(piece.Compacted) == 0 {
		return piece.Found, nil
	}
	opened, err := piece.Open(ctx, r.bucket)
	if err != nil {
		return nil, err
	}
	header := opened.Full.Header
	header.Base = piece.From
	var data bytes.Buffer
	builder := segment.NewBuilder(&data, header, opened.Full.Aborts, openAt(opened.Full, piece.To))
	removedRecords := false
	for block := range inflight.Map(ctx, blocksInFlight, slices.Values(opened.Blocks()), opened.Read) {
		if block.Err != nil {
			return nil, block.Err
		}
		removedRecords = removedRecords || block.Out.RemovedRecords
		for _, batch := range block.Out.Batches {
			_ = builder.Add(batch) // Writing to a buffer cannot fail.
		}
	}
	if piece.Whole() && !removedRecords {
		return piece.Found, nil
	}
	builder.Finish(piece.To, removedRecords)
	object, rows, err := r.writer.Write(ctx, bucket.BytesBody(data.Bytes()), builder.Index)
	if err != nil {
		return nil, err
	}
	return &inventory.Found{Place: piece.Place, Segment: rows[0], ObjectSize: object.Size, Index: builder.Index}, nil
}

// openAt returns the transactions open at offset that do not commit within the segment.
func openAt(x *segment.Index, offset int64) []segment.OpenTransaction {
	open := slices.Clone(x.Open)
	for _, a := range x.Aborts {
		if a.MarkerOffset >= offset {
			open = append(open, segment.OpenTransaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
		}
	}
	return slices.DeleteFunc(open, func(o segment.OpenTransaction) bool { return o.FirstOffset >= offset })
}
