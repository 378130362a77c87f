package check

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

const pageRows = 1000

// stretch is a segment or a journal range to read, or one block of it.
type stretch struct {
	topic     *model.Topic
	partition model.Partition
	row       model.Segment
	block     segment.Block
}

func (s stretch) span(base, end int64) model.Span {
	return model.Span{Topic: s.topic.Name, Partition: s.partition.Index, Base: base, End: end}
}

// readEverything reads each partition as far as it reached at the start.
func (c *checker) readEverything(ctx context.Context) error {
	layout, err := c.store.Layout.Read(ctx, 0)
	if err != nil {
		return err
	}
	partitions := map[int64]stretch{}
	var ids []int64
	for _, topic := range layout.Topics {
		for _, p := range topic.Partitions {
			if !topic.Deleted {
				partitions[p.ID], ids = stretch{topic: topic, partition: p}, append(ids, p.ID)
			}
		}
	}
	state, err := c.store.Checkpoints.ReadTakeover(ctx, ids, nil)
	if err != nil {
		return err
	}
	if err := c.readJournal(ctx, partitions, state.Journal); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	rows := func(yield func(stretch) bool) {
		for _, id := range ids {
			if !c.eachSegment(ctx, fail, partitions[id], state.Checkpoints[id].TieredEnd, yield) {
				return
			}
		}
	}
	if err := c.readBlocks(ctx, c.blocksOf(ctx, fail, rows)); err != nil {
		fail(err)
	}
	return context.Cause(ctx)
}

func (c *checker) eachSegment(ctx context.Context, fail func(error), s stretch, end int64, yield func(stretch) bool) bool {
	for from := s.partition.LogStart; from < end; {
		rows, err := c.store.Segments.SegmentsFrom(ctx, s.partition.ID, from, pageRows)
		if err != nil {
			fail(err)
		}
		if len(rows) == 0 {
			return err == nil
		}
		for _, s.row = range rows {
			if from = s.row.End; !c.absent[s.row.ObjectKey] && !yield(s) {
				return false
			}
		}
	}
	return true
}

func (c *checker) blocksOf(ctx context.Context, fail func(error), rows iter.Seq[stretch]) iter.Seq[stretch] {
	return func(yield func(stretch) bool) {
		for r := range inflight.Map(ctx, width, rows, c.readIndex) {
			s := r.In
			if r.Err != nil {
				if err := c.confirm(ctx, s.span(s.row.Base, s.row.End), segment.IndexKey(s.row.ObjectKey), r.Err); err != nil {
					fail(err)
					return
				}
				continue
			}
			for _, s.block = range r.Out.Blocks {
				if s.block.End > s.partition.LogStart && !yield(s) {
					return
				}
			}
		}
	}
}

func (c *checker) readIndex(ctx context.Context, s stretch) (*segment.Index, error) {
	x, err := inventory.ReadIndex(ctx, c.bucket, s.row.ObjectKey, s.row.IndexPosition, s.row.IndexSize)
	if err != nil {
		return nil, err
	}
	if x.Topic != s.topic.ID || x.Partition != s.partition.Index ||
		x.Base != s.row.Base || x.End != s.row.End || x.Position != s.row.Position || x.Size != s.row.Size || x.Generation != s.row.Generation {
		return nil, fmt.Errorf("%w: it describes another segment than the database does", segment.ErrBadIndex)
	}
	return x, nil
}

func (c *checker) readBlocks(ctx context.Context, blocks iter.Seq[stretch]) error {
	for r := range inflight.Map(ctx, width, blocks, func(ctx context.Context, s stretch) (int, error) {
		data, err := inventory.ReadBlock(ctx, c.bucket, s.row.ObjectKey, s.block, s.row.Generation)
		return len(data), err
	}) {
		c.report.VerifiedBytes += int64(r.Out)
		if s := r.In; r.Err != nil {
			if err := c.confirm(ctx, s.span(s.block.Base, s.block.End), s.row.ObjectKey, r.Err); err != nil {
				return err
			}
		}
	}
	return nil
}

// confirm reports a failed read as damage if the database still needs the offsets from there.
func (c *checker) confirm(ctx context.Context, span model.Span, key string, failure error) error {
	if !inventory.IsDamage(failure) {
		return failure
	}
	needed, err := c.store.Recovery.SpansIn(ctx, segment.DataKeyOf(key))
	if slices.ContainsFunc(needed, func(s model.Span) bool {
		return s.Topic == span.Topic && s.Partition == span.Partition && s.Base < span.End && span.Base < s.End
	}) {
		c.add(kindOf(failure), span, key, failure.Error())
	}
	return err
}

func (c *checker) readJournal(ctx context.Context, partitions map[int64]stretch, rows []model.JournalRow) error {
	const flushesInFlight = 4
	rows = slices.DeleteFunc(rows, func(row model.JournalRow) bool { return c.absent[row.ObjectKey] })
	for r := range inflight.Map(ctx, flushesInFlight, slices.Values(rows), func(ctx context.Context, row model.JournalRow) ([]byte, error) {
		if row.ObjectKey != "" {
			return c.bucket.Get(ctx, row.ObjectKey)
		}
		inline, err := c.store.Journal.JournalData(ctx, []int64{row.ID})
		return inline[row.ID], err
	}) {
		if r.Err == nil && r.In.ObjectKey == "" && r.Out == nil {
			continue // A checkpoint has covered it since.
		}
		for _, placed := range r.In.Ranges {
			span := partitions[placed.Partition].span(placed.Base, placed.End)
			if r.Err != nil {
				if err := c.confirm(ctx, span, r.In.ObjectKey, r.Err); err != nil {
					return err
				}
				continue
			}
			size := int64(len(r.Out))
			data := r.Out[min(placed.Position, size):min(placed.Position+int64(placed.Size), size)]
			if err := record.VerifyRun(data, placed.Base, placed.End, true); err != nil {
				c.add(Corrupt, span, r.In.ObjectKey, fmt.Sprintf("journal row %d: %v", r.In.ID, err))
			} else {
				c.report.VerifiedBytes += int64(len(data))
			}
		}
	}
	return nil
}
