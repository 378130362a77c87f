package cold

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	seeksPerStatement = 1024
	parallelStripes   = 32
	// maxSeekingBytes bounds the blocks that all seeks together hold.
	maxSeekingBytes = 32 << 20
)

// Seek is a search for a partition's first tiered record, from an offset on, whose timestamp is at least Timestamp.
type Seek struct {
	model.TimeQuery
	// FirstSince sets these.
	Stamp segment.Stamp
	Found bool
	Err   error

	// row is the segment to search next, and again says that another must be looked up after it.
	row            model.PlacedSegment
	again, retried bool
}

// FirstSince answers seeks. They share their statements, and neighbours in a pack share a GET.
func (r *Reader) FirstSince(ctx context.Context, seeks ...*Seek) {
	for len(seeks) > 0 {
		var searches errgroup.Group
		searches.SetLimit(parallelStripes)
		for _, neighbours := range r.groupByStripe(ctx, seeks) {
			searches.Go(func() error {
				r.searchStripe(ctx, neighbours)
				return nil
			})
		}
		_ = searches.Wait() // Each seek has its own error.
		seeks = slices.DeleteFunc(slices.Clone(seeks), func(s *Seek) bool { return !s.again })
	}
}

// groupByStripe looks up the segment that each seek must search, and returns the seeks that have one.
func (r *Reader) groupByStripe(ctx context.Context, seeks []*Seek) map[place][]*Seek {
	groups := map[place][]*Seek{}
	for some := range slices.Chunk(seeks, seeksPerStatement) {
		queries := make([]model.TimeQuery, len(some))
		for i, s := range some {
			queries[i] = s.TimeQuery
		}
		found, err := r.segments.SegmentsByTime(ctx, queries)
		for i, s := range some {
			if s.again, s.Err = false, err; err == nil && len(found[i]) > 0 {
				s.row = found[i][0]
				stripe := place{s.row.ObjectKey, s.row.Position / packStripeBytes}
				groups[stripe] = append(groups[stripe], s)
			}
		}
	}
	return groups
}

// searchStripe loads the first block that each seek needs, all at once, and then searches them one by one.
func (r *Reader) searchStripe(ctx context.Context, seeks []*Seek) {
	req, size := r.firstBlocks(ctx, seeks)
	weight := min(size, maxSeekingBytes)
	if err := r.seeking.Acquire(ctx, weight); err != nil {
		for _, s := range seeks {
			s.Err = err
		}
		return
	}
	defer r.seeking.Release(weight)
	defer releaseAll(r.load(req))
	for _, s := range seeks {
		if s.Err = cmp.Or(s.Err, ctx.Err()); s.Err == nil {
			s.Stamp, s.Found, s.Err = r.searchSegment(ctx, s)
		}
		switch {
		case errors.Is(s.Err, bucket.ErrNotFound) && !s.retried:
			// A background job has put the records elsewhere.
			s.again, s.retried = true, true
		case s.Err == nil && !s.Found:
			// The segment's matching records all lie below the offset.
			s.again, s.Offset = true, s.row.End
		}
	}
}

// firstBlocks returns a request for the first block that each seek needs, and their size. It sets the error of a seek
// whose index cannot be read.
func (r *Reader) firstBlocks(ctx context.Context, seeks []*Seek) (req request, size int64) {
	rows := make([]model.Segment, len(seeks))
	for i, s := range seeks {
		rows[i] = s.row.Segment
	}
	if ctx.Err() == nil {
		r.loadIndexes(rows)
	}
	req = blockRequest(seeks[0].row)
	req.partitions = len(seeks)
	for _, s := range seeks {
		var blocks []segment.Block
		if s.Err = ctx.Err(); s.Err == nil {
			blocks, s.Err = r.blocksFrom(ctx, s.row.Segment, s.Offset)
		}
		if i := slices.IndexFunc(blocks, s.mayLieIn); i >= 0 {
			req.parts, size = append(req.parts, rangeOf(blocks[i])), size+blocks[i].Size
		}
	}
	return req, size
}

func (s *Seek) mayLieIn(b segment.Block) bool { return b.Size > 0 && b.MaxTimestamp >= s.Timestamp }

func (r *Reader) searchSegment(ctx context.Context, s *Seek) (segment.Stamp, bool, error) {
	blocks, err := r.blocksFrom(ctx, s.row.Segment, s.Offset)
	for _, b := range blocks {
		if !s.mayLieIn(b) {
			continue
		}
		data, p, err := r.readBlock(ctx, s.row, b)
		if err != nil {
			return segment.Stamp{}, false, err
		}
		stamp, found, err := segment.FirstSince(data, s.Offset, s.Timestamp)
		if p.release(); found || err != nil {
			return stamp, found, err
		}
	}
	return segment.Stamp{}, false, err
}

// MaxTimestamp returns the partition's largest tiered timestamp from offset base on, or -1. base must be below the
// tiered end.
func (r *Reader) MaxTimestamp(ctx context.Context, partition, base int64) (int64, error) {
	largest, err := r.maxTimestamp(ctx, partition, base)
	if r.objectGone(partition, err) {
		return r.maxTimestamp(ctx, partition, base)
	}
	return largest, err
}

func (r *Reader) maxTimestamp(ctx context.Context, partition, base int64) (int64, error) {
	largest := int64(-1)
	row, found, err := r.segments.SegmentWithMaxTimestamp(ctx, partition, base)
	if err != nil {
		return 0, err
	}
	if found {
		largest = row.MaxTimestamp
	}
	// Of the segment that holds base, only the records from base on count.
	rows, err := r.segments.SegmentsFromEach(ctx, []model.LogOffset{{Partition: partition, Offset: base}}, 1)
	if err != nil || len(rows[0]) == 0 || rows[0][0].MaxTimestamp <= largest {
		return largest, err
	}
	first := rows[0][0]
	blocks, err := r.blocksFrom(ctx, first.Segment, base)
	if err != nil {
		return 0, err
	}
	for _, b := range blocks[1:] {
		largest = max(largest, b.MaxTimestamp)
	}
	if blocks[0].Size == 0 {
		return largest, nil
	}
	data, p, err := r.readBlock(ctx, first, blocks[0])
	if err != nil {
		return 0, err
	}
	defer p.release()
	inFirst, err := segment.MaxTimestamp(data, base)
	return max(largest, inFirst), err
}
