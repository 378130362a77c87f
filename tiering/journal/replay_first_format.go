package journal

import (
	"context"
	"fmt"
	"slices"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
)

// A row of the first format has no summaries, so a takeover must read its bytes. They have their offsets already.

const parallelReads = 6

// chunk is what one read fetches: the object of one row, or the bytes of consecutive inline rows.
type chunk struct {
	rows []model.JournalRow
	rowBytes
	err error
}

// rowBytes has each row's bytes by its id. Of an object, the first skipped bytes are not needed and were not read.
type rowBytes struct {
	data    map[int64][]byte
	skipped int64
}

// replayFirstFormat reads the ranges of rows, verifies them and writes them to local disk. It calls apply for each.
func (r *Replayer) replayFirstFormat(ctx context.Context, rows []model.JournalRow, apply Apply) {
	for read := range inflight.Map(ctx, parallelReads, slices.Values(divideIntoReads(rows)), r.read) {
		r.store(chunk{rows: read.In, rowBytes: read.Out, err: read.Err}, apply)
	}
}

func isInline(row model.JournalRow) bool { return len(row.Objects) == 0 }

// divideIntoReads returns the rows of each chunk.
func divideIntoReads(rows []model.JournalRow) (reads [][]model.JournalRow) {
	for len(rows) > 0 {
		n, size := 1, rows[0].InlineSize
		for isInline(rows[0]) && n < min(len(rows), fileRows) && isInline(rows[n]) && size < fileBytes {
			n, size = n+1, size+rows[n].InlineSize
		}
		reads, rows = append(reads, rows[:n]), rows[n:]
	}
	return reads
}

func (r *Replayer) read(ctx context.Context, rows []model.JournalRow) (rowBytes, error) {
	if row := rows[0]; !isInline(row) {
		skipped, last := row.Ranges[0].Position, row.Ranges[len(row.Ranges)-1]
		data := bufpool.Get(int(last.Position + int64(last.Size) - skipped))
		return rowBytes{map[int64][]byte{row.ID: data}, skipped}, r.bucket.ReadAt(ctx, row.Objects[0], data, skipped)
	}
	ids := make([]int64, len(rows))
	for i, row := range rows {
		ids[i] = row.ID
	}
	data, err := r.journal.ReadInline(ctx, ids)
	return rowBytes{data: data}, err
}

// store puts all the ranges of a chunk on local disk with one write, and applies them.
func (r *Replayer) store(c chunk, apply Apply) {
	var partitions, journalIDs []int64
	var runs [][]record.Batch
	for _, row := range c.rows {
		for _, placed := range row.Ranges {
			batches, err := c.batches(row, placed)
			if err != nil {
				apply(placed.Partition, Run{}, fmt.Errorf("journal row %d %q, offsets %d to %d: %w",
					row.ID, row.Objects, placed.Base, placed.End, err))
				continue
			}
			partitions = append(partitions, placed.Partition)
			journalIDs = append(journalIDs, row.ID)
			runs = append(runs, batches)
		}
	}
	if len(runs) > 0 {
		for i, extents := range r.hot.Write(runs) {
			apply(partitions[i], Run{Batches: runs[i], Extents: extents, JournalID: journalIDs[i]}, nil)
		}
	}
	if !isInline(c.rows[0]) {
		bufpool.Put(c.data[c.rows[0].ID])
	}
}

// batches returns the batches of one range, if they are intact and cover exactly its offsets.
func (c chunk) batches(row model.JournalRow, placed model.PlacedRange) ([]record.Batch, error) {
	if c.err != nil {
		return nil, c.err
	}
	data, found := c.data[row.ID]
	if !found {
		return nil, errTrimmed
	}
	return firstFormatPiece(row, placed).Stamp(data, c.skipped)
}
