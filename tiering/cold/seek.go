package cold

import (
	"context"

	"github.com/varvelog/varve/tiering/segment"
)

// FirstSince returns the partition's first tiered record, from offset base on, whose timestamp is at least timestamp.
func (r *Reader) FirstSince(ctx context.Context, partition, base, timestamp int64) (segment.Stamp, bool, error) {
	stamp, found, err := r.firstSince(ctx, partition, base, timestamp)
	if r.objectGone(partition, err) {
		return r.firstSince(ctx, partition, base, timestamp)
	}
	return stamp, found, err
}

func (r *Reader) firstSince(ctx context.Context, partition, base, timestamp int64) (segment.Stamp, bool, error) {
	for {
		row, found, err := r.segments.SegmentByTime(ctx, partition, base, timestamp)
		if !found {
			return segment.Stamp{}, false, err
		}
		blocks, err := r.blocksFrom(ctx, row, base)
		if err != nil {
			return segment.Stamp{}, false, err
		}
		for _, b := range blocks {
			if b.MaxTimestamp < timestamp {
				continue
			}
			data, err := r.block(row, b).wait(ctx)
			if err != nil {
				return segment.Stamp{}, false, err
			}
			if stamp, found, err := segment.FirstSince(data, base, timestamp); found || err != nil {
				return stamp, found, err
			}
		}
		// The segment's matching records all lie below base.
		base = row.End
	}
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
	rows, err := r.segments.SegmentsFrom(ctx, partition, base, 1)
	if err != nil || len(rows) == 0 || rows[0].MaxTimestamp <= largest {
		return largest, err
	}
	blocks, err := r.blocksFrom(ctx, rows[0], base)
	if err != nil {
		return 0, err
	}
	for _, b := range blocks[1:] {
		largest = max(largest, b.MaxTimestamp)
	}
	data, err := r.block(rows[0], blocks[0]).wait(ctx)
	if err != nil {
		return 0, err
	}
	inFirst, err := segment.MaxTimestamp(data, base)
	return max(largest, inFirst), err
}
