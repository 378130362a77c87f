package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/hot"
)

const (
	parallelReads = 6
	// Inline rows are read together, up to so many bytes or rows.
	chunkBytes = 2 << 20
	chunkRows  = 2000
)

var errTrimmed = errors.New("the row has been trimmed")

// Replayer reads committed flushes back, for a takeover.
type Replayer struct {
	Journal metadata.JournalStore
	Bucket  bucket.Bucket
	Hot     *hot.Store
}

// chunk is what one read fetches: the object of one row, or the bytes of consecutive inline rows.
type chunk struct {
	rows []model.JournalRow
	// data has each row's bytes by its id. Of an object, the first skipped bytes are not needed and were not read.
	data    map[int64][]byte
	skipped int64
	err     error
	// read is closed once data or err is set.
	read chan struct{}
}

// Replay reads the ranges of rows, verifies them and writes them to local disk. It calls apply once for each range,
// with its run or with the reason why it could not be read. The runs come in commit order.
func (r Replayer) Replay(ctx context.Context, rows []model.JournalRow, apply func(partition int64, _ Run, _ error)) {
	chunks := chunksOf(rows)
	var reads sync.WaitGroup
	defer reads.Wait()
	for i, started := 0, 0; i < len(chunks); i++ {
		for ; started < min(i+parallelReads, len(chunks)); started++ {
			c := chunks[started]
			reads.Go(func() { r.read(ctx, c) })
		}
		<-chunks[i].read
		r.store(chunks[i], apply)
		chunks[i] = nil
	}
}

func chunksOf(rows []model.JournalRow) []*chunk {
	var chunks []*chunk
	for len(rows) > 0 {
		n, size := 1, rows[0].Size
		for rows[0].ObjectKey == "" && n < min(len(rows), chunkRows) && rows[n].ObjectKey == "" && size < chunkBytes {
			n, size = n+1, size+rows[n].Size
		}
		chunks, rows = append(chunks, &chunk{rows: rows[:n], read: make(chan struct{})}), rows[n:]
	}
	return chunks
}

func (r Replayer) read(ctx context.Context, c *chunk) {
	defer close(c.read)
	if row := c.rows[0]; row.ObjectKey != "" {
		last := row.Ranges[len(row.Ranges)-1]
		c.skipped = row.Ranges[0].Position
		data := bufpool.Get(int(last.Position + int64(last.Size) - c.skipped))
		c.data, c.err = map[int64][]byte{row.ID: data}, r.Bucket.ReadAt(ctx, row.ObjectKey, data, c.skipped)
		return
	}
	ids := make([]int64, len(c.rows))
	for i, row := range c.rows {
		ids[i] = row.ID
	}
	c.data, c.err = r.Journal.ReadInline(ctx, ids)
}

// store puts all the ranges of a chunk on local disk with one write, and applies them.
func (r Replayer) store(c *chunk, apply func(int64, Run, error)) {
	var partitions, journalIDs []int64
	var runs [][]record.Batch
	for _, row := range c.rows {
		for _, placed := range row.Ranges {
			batches, err := c.batches(row, placed)
			if err != nil {
				apply(placed.Partition, Run{}, fmt.Errorf("journal row %d (object %q), offsets %d to %d: %w",
					row.ID, row.ObjectKey, placed.Base, placed.End, err))
				continue
			}
			partitions = append(partitions, placed.Partition)
			journalIDs = append(journalIDs, row.ID)
			runs = append(runs, batches)
		}
	}
	if len(runs) > 0 {
		for i, extents := range r.Hot.Write(runs) {
			apply(partitions[i], Run{Batches: runs[i], Extents: extents, JournalID: journalIDs[i]}, nil)
		}
	}
	if c.rows[0].ObjectKey != "" {
		bufpool.Put(c.data[c.rows[0].ID])
	}
}

// batches returns the batches of one range, if they are intact and cover exactly its offsets.
func (c *chunk) batches(row model.JournalRow, placed model.PlacedRange) ([]record.Batch, error) {
	if c.err != nil {
		return nil, c.err
	}
	data, found := c.data[row.ID]
	if !found {
		return nil, errTrimmed
	}
	start, end := placed.Position-c.skipped, placed.Position-c.skipped+int64(placed.Size)
	if start < 0 || end <= start || end > int64(len(data)) {
		return nil, record.ErrCorrupt
	}
	data = data[start:end]
	if err := record.VerifyRun(data, placed.Base, placed.End, true); err != nil {
		return nil, err
	}
	return slices.Collect(record.Batches(data)), nil
}
