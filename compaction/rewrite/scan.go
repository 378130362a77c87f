package rewrite

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/compaction/damage"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// A scan reads about chunkBytes with one GET. It runs up to parallelGets of them, or bytesAhead, ahead of its
	// caller.
	chunkBytes   = 4 << 20
	bytesAhead   = 6 * chunkBytes
	parallelGets = 16
)

// ReadIndexes reads the indexes of segments, several at a time.
func ReadIndexes(ctx context.Context, from segment.Source, rows []plan.Segment) ([]segment.Indexed, error) {
	inputs := make([]segment.Indexed, len(rows))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelGets)
	for i, row := range rows {
		g.Go(func() error {
			index, err := segment.ReadIndex(ctx, from, row.Segment)
			inputs[i] = segment.Indexed{Row: row.Segment, Index: index}
			return damage.In(row.Segment, err)
		})
	}
	return inputs, g.Wait()
}

// chunk is adjoining blocks of one segment, which one GET reads.
type chunk struct {
	segment.Block
	row    model.Segment
	data   []byte
	loaded chan error
}

func chunksOf(inputs []segment.Indexed, from int64) (chunks []*chunk) {
	for _, in := range inputs {
		var last *chunk
		for _, b := range in.Index.Blocks {
			switch {
			case b.End <= from:
			case last != nil && last.Size+b.Size <= chunkBytes:
				last.End, last.Size = b.End, last.Size+b.Size
			default:
				last = &chunk{Block: b, row: in.Row, loaded: make(chan error, 1)}
				chunks = append(chunks, last)
			}
		}
	}
	return chunks
}

// Scan calls visit with the inputs' verified batches in order, from the block that holds offset on, and stops at its
// first error. Control batches and aborted batches are among them. A batch is valid only until visit returns.
func (r *Rewriter) Scan(
	ctx context.Context, from segment.Source, inputs []segment.Indexed, offset int64, visit func(record.Batch) error,
) error {
	var loads sync.WaitGroup
	defer loads.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	chunks, started, ahead := chunksOf(inputs, offset), 0, int64(0)
	for i, c := range chunks {
		for ; started < len(chunks) && started-i < parallelGets && ahead < bytesAhead; started++ {
			next := chunks[started]
			ahead += next.Size
			loads.Go(func() {
				var err error
				next.data, err = segment.ReadBlock(ctx, from, next.row, next.Block)
				next.loaded <- err
			})
		}
		err := <-c.loaded
		if err == nil {
			err = r.visitAll(ctx, c.data, visit)
		}
		if err != nil {
			return damage.In(c.row, err)
		}
		bufpool.Put(c.data)
		c.data, ahead = nil, ahead-c.Size
	}
	return nil
}

func (r *Rewriter) visitAll(ctx context.Context, data []byte, visit func(record.Batch) error) error {
	const throttleEvery = 64 << 10
	sinceThrottle := throttleEvery
	for batch := range record.Batches(data) {
		if sinceThrottle >= throttleEvery {
			if err := r.Throttle.Wait(ctx); err != nil {
				return err
			}
			sinceThrottle = 0
		}
		if err := visit(batch); err != nil {
			return err
		}
		sinceThrottle += len(batch)
	}
	return nil
}
