package compaction

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// A rewrite reads about chunkBytes with one GET, chunksAhead of them at once.
	chunkBytes        = 4 << 20
	chunksAhead       = 6
	parallelIndexGets = 16
)

// source is where a rewrite finds its inputs: the bucket, or a copy of some of it.
type source interface {
	ReadAt(ctx context.Context, key string, into []byte, offset int64) error
}

// damage is an input that is missing, or is not what its row says.
type damage struct {
	row   plan.Segment
	key   string
	cause error
}

func (d *damage) Error() string {
	return fmt.Sprintf("offsets %d to %d, object %q: %v", d.row.Base, d.row.End, d.key, d.cause)
}

func (d *damage) Unwrap() error { return d.cause }

// blame tells damage from an outage, which it returns as it is.
func blame(row plan.Segment, key string, err error) error {
	for _, kind := range []error{bucket.ErrNotFound, bucket.ErrShort, segment.ErrBadIndex, record.ErrCorrupt, record.ErrInvalid} {
		if errors.Is(err, kind) {
			return &damage{row, key, err}
		}
	}
	return err
}

// input is a segment with its index.
type input struct {
	plan.Segment
	index *segment.Index
}

func openInputs(ctx context.Context, from source, rows []plan.Segment) ([]input, error) {
	inputs := make([]input, len(rows))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelIndexGets)
	for i, row := range rows {
		g.Go(func() error {
			key, data := segment.IndexKey(row.ObjectKey), make([]byte, row.IndexSize)
			err := from.ReadAt(ctx, key, data, row.IndexPosition)
			var x *segment.Index
			if err == nil {
				x, _, err = segment.DecodeIndex(data)
			}
			if err == nil && (x.Base != row.Base || x.End != row.End || x.Position != row.Position || x.Size != row.Size) {
				err = fmt.Errorf("%w: it describes another segment", segment.ErrBadIndex)
			}
			inputs[i] = input{row, x}
			return blame(row, key, err)
		})
	}
	return inputs, g.Wait()
}

// chunk is adjoining blocks of one input, on their way from the source.
type chunk struct {
	row plan.Segment
	segment.Block
	data   []byte
	loaded chan error
}

func chunksOf(inputs []input, from int64) (chunks []*chunk) {
	for _, in := range inputs {
		var last *chunk
		for _, b := range in.index.Blocks {
			switch {
			case b.End <= from:
			case last != nil && last.Size+b.Size <= chunkBytes:
				last.End, last.Size = b.End, last.Size+b.Size
			default:
				last = &chunk{row: in.Segment, Block: b, loaded: make(chan error, 1)}
				chunks = append(chunks, last)
			}
		}
	}
	return chunks
}

func (c *chunk) load(ctx context.Context, from source) error {
	c.data = bufpool.Get(int(c.Size))
	if err := from.ReadAt(ctx, c.row.ObjectKey, c.data, c.Position); err != nil {
		return err
	}
	return record.VerifyRun(c.data, c.Base, c.End, c.row.Generation == 0)
}

// errEnough is how a visitor ends a scan early.
var errEnough = errors.New("the scan has gone far enough")

// scan gives visit the inputs' verified batches in order, from the block that
// holds offset on. A batch lasts until visit returns.
func (j *Jobs) scan(ctx context.Context, from source, inputs []input, offset int64, visit func(record.Batch) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var loads errgroup.Group
	defer func() { cancel(); _ = loads.Wait() }()

	chunks, started, ahead := chunksOf(inputs, offset), 0, int64(0)
	for i, c := range chunks {
		for ; started < len(chunks) && started-i < parallelIndexGets && ahead < chunksAhead*chunkBytes; started++ {
			next := chunks[started]
			ahead += next.Size
			loads.Go(func() error { next.loaded <- next.load(ctx, from); return nil })
		}
		err := <-c.loaded
		if err == nil {
			err = j.visitAll(ctx, c.data, visit)
		}
		if err != nil {
			return blame(c.row, c.row.ObjectKey, err)
		}
		bufpool.Put(c.data)
		c.data, ahead = nil, ahead-c.Size
	}
	return nil
}

func (j *Jobs) visitAll(ctx context.Context, data []byte, visit func(record.Batch) error) error {
	const yieldEvery = 64 << 10
	for sinceYield := yieldEvery; len(data) > 0; {
		if sinceYield >= yieldEvery {
			if err := j.pace.yield(ctx); err != nil {
				return err
			}
			sinceYield = 0
		}
		batch, rest, err := record.Next(data)
		if err == nil {
			err = visit(batch)
		}
		if err != nil {
			return err
		}
		data, sinceYield = rest, sinceYield+len(batch)
	}
	return nil
}
