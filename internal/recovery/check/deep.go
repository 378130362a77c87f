package check

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

const pageRows = 1000

// part is what is being read: a partition, then one of its segments, and then one block of that.
type part struct {
	topic     *model.Topic
	partition model.Partition
	row       model.Segment
	block     segment.Block
}

func (s part) span(base, end int64) model.Span {
	return model.Span{Topic: s.topic.Name, Partition: s.partition.Index, Base: base, End: end}
}

// readEverything verifies every index and batch, up to where each partition ended when it began.
func (c *checker) readEverything(ctx context.Context) error {
	layout, err := c.store.Layout.Read(ctx, 0)
	if err != nil {
		return err
	}
	partitions := map[int64]part{}
	var ids []int64
	for _, topic := range layout.Topics {
		for _, p := range topic.Partitions {
			if !topic.Deleted {
				partitions[p.ID], ids = part{topic: topic, partition: p}, append(ids, p.ID)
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
	rows := func(yield func(part) bool) {
		for _, id := range ids {
			s := partitions[id]
			for from := s.partition.LogStart; from < state.Checkpoints[id].TieredEnd; {
				page, err := c.store.Segments.SegmentsFrom(ctx, id, from, pageRows)
				if err != nil {
					fail(err)
					return
				}
				if len(page) == 0 {
					break
				}
				for _, s.row = range page {
					if from = s.row.End; !c.absent[s.row.ObjectKey] && !yield(s) {
						return
					}
				}
			}
		}
	}
	for r := range inflight.Map(ctx, width, c.blocksOf(ctx, fail, rows), c.readBlock) {
		c.report.VerifiedBytes += int64(r.Out)
		s := r.In
		if err := c.confirm(ctx, s.span(s.block.Base, s.block.End), s.row.ObjectKey, r.Err); err != nil {
			fail(err)
			break
		}
	}
	return context.Cause(ctx)
}

// blocksOf reads the segments' indexes, and yields their blocks. It passes an error that ends the check to fail.
func (c *checker) blocksOf(ctx context.Context, fail func(error), rows iter.Seq[part]) iter.Seq[part] {
	return func(yield func(part) bool) {
		for r := range inflight.Map(ctx, width, rows, c.readIndex) {
			s := r.In
			indexKey := segment.IndexKey(s.row.ObjectKey)
			if err := c.confirm(ctx, s.span(s.row.Base, s.row.End), indexKey, r.Err); err != nil {
				fail(err)
				return
			}
			for _, s.block = range r.Out {
				if s.block.End > s.partition.LogStart && !yield(s) {
					return
				}
			}
		}
	}
}

func (c *checker) readIndex(ctx context.Context, s part) ([]segment.Block, error) {
	x, err := segment.ReadIndex(ctx, c.bucket, s.row)
	if errors.Is(err, segment.ErrWrongIndex) ||
		err == nil && (x.Topic != s.topic.ID || x.Partition != s.partition.Index || x.Generation != s.row.Generation) {
		return nil, fmt.Errorf("%w than the database does", segment.ErrWrongIndex)
	}
	if err != nil {
		return nil, err
	}
	return x.Blocks, nil
}

// readBlock returns how many bytes it has verified.
func (c *checker) readBlock(ctx context.Context, s part) (int, error) {
	data, err := segment.ReadBlock(ctx, c.bucket, s.row, s.block)
	defer bufpool.Put(data)
	return len(data), err
}

// confirm takes the outcome of a read. It reports damage if the database still needs those offsets from that object,
// and returns any other failure.
func (c *checker) confirm(ctx context.Context, span model.Span, key string, failure error) error {
	if !segment.IsDamage(failure) {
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

// journalBytes is the outcome of reading one object of a journal row, or its inline bytes.
type journalBytes struct {
	data []byte
	err  error
}

func (c *checker) readJournal(ctx context.Context, partitions map[int64]part, rows []model.JournalRow) error {
	const flushesInFlight = 4
	for r := range inflight.Map(ctx, flushesInFlight, slices.Values(rows), c.readFlush) {
		if r.Err != nil {
			return r.Err
		}
		for _, placed := range r.In.Ranges {
			if err := c.verifyRange(ctx, partitions[placed.Partition], r.In, placed, r.Out); err != nil {
				return err
			}
		}
	}
	return nil
}

// readFlush returns a row's objects by key, and its inline bytes under the empty key. It leaves out what is known to be
// missing, and the bytes of a row that a checkpoint has covered since.
func (c *checker) readFlush(ctx context.Context, row model.JournalRow) (map[string]journalBytes, error) {
	sources := map[string]journalBytes{}
	for _, key := range row.Objects {
		if !c.absent[key] {
			data, err := c.bucket.Get(ctx, key)
			sources[key] = journalBytes{data, err}
		}
	}
	inline, err := c.store.Journal.ReadInline(ctx, []int64{row.ID})
	if data, found := inline[row.ID]; found {
		sources[""] = journalBytes{data: data}
	}
	return sources, err
}

func (c *checker) verifyRange(
	ctx context.Context, of part, row model.JournalRow, placed model.PlacedRange, sources map[string]journalBytes,
) error {
	pieces, err := journal.Pieces(row, placed)
	if err != nil {
		c.add(Corrupt, of.span(placed.Base, placed.End), "", fmt.Sprintf("journal row %d: %v", row.ID, err))
	}
	for _, piece := range pieces {
		span := of.span(piece.Base, piece.End)
		source, found := sources[piece.Key]
		switch {
		case !found:
		case source.err != nil:
			if err := c.confirm(ctx, span, piece.Key, source.err); err != nil {
				return err
			}
		default:
			if _, err := piece.Stamp(source.data, 0); err != nil {
				c.add(Corrupt, span, piece.Key, fmt.Sprintf("journal row %d: %v", row.ID, err))
			} else {
				c.report.VerifiedBytes += piece.Size()
			}
		}
	}
	return nil
}
