package metadata

import (
	"context"

	"github.com/varvelog/varve/metadata/model"
)

// SegmentStore looks up the segments that are in the bucket, and the aborted transactions in them.
type SegmentStore struct{ *connections }

// segmentColumns are the fields of Segment, in order.
const segmentColumns = `partition_id, base_offset, end_offset, generation, max_timestamp,
       object_key, position, size, index_position, index_size`

func (s SegmentStore) query(ctx context.Context, sql string, args ...any) ([]model.Segment, error) {
	return queryStructs[model.Segment](ctx, s.connections, "look up segments", sql, args...)
}

// SegmentsFrom returns up to limit segments that end above offset, in order.
func (s SegmentStore) SegmentsFrom(ctx context.Context, partition, offset int64, limit int) ([]model.Segment, error) {
	return s.query(ctx, `
SELECT `+segmentColumns+` FROM segments
 WHERE partition_id = $1 AND end_offset > $2 ORDER BY end_offset LIMIT $3`, partition, offset, limit)
}

// SegmentByTime returns the first segment that ends above offset and holds a timestamp of at least timestamp.
func (s SegmentStore) SegmentByTime(
	ctx context.Context, partition, offset, timestamp int64,
) (model.Segment, bool, error) {
	return firstSegment(s.query(ctx, `
SELECT `+segmentColumns+` FROM segments
 WHERE partition_id = $1 AND timestamp_ceiling >= $3 AND max_timestamp >= $3 AND end_offset + 0 > $2
 ORDER BY timestamp_ceiling, end_offset LIMIT 1`, partition, offset, timestamp))
}

// SegmentWithMaxTimestamp returns, of the segments that begin at or above offset, the first with the largest timestamp.
func (s SegmentStore) SegmentWithMaxTimestamp(
	ctx context.Context, partition, offset int64,
) (model.Segment, bool, error) {
	// A row's timestamp_ceiling is the largest timestamp up to the end of that segment. So the first segment with the
	// highest ceiling holds the largest timestamp, unless that record has been deleted. Only then are all rows read.
	first, found, err := firstSegment(s.query(ctx, `
SELECT `+segmentColumns+` FROM (
    SELECT * FROM segments
     WHERE partition_id = $1
       AND timestamp_ceiling = (SELECT max(timestamp_ceiling) FROM segments WHERE partition_id = $1)
     ORDER BY timestamp_ceiling, end_offset LIMIT 1) highest
 WHERE max_timestamp = timestamp_ceiling AND base_offset >= $2`, partition, offset))
	if found || err != nil {
		return first, found, err
	}
	return firstSegment(s.query(ctx, `
SELECT `+segmentColumns+` FROM segments
 WHERE partition_id = $1 AND end_offset > $2 AND base_offset >= $2
 ORDER BY max_timestamp DESC, end_offset LIMIT 1`, partition, offset))
}

func firstSegment(segments []model.Segment, err error) (model.Segment, bool, error) {
	if len(segments) == 0 {
		return model.Segment{}, false, err
	}
	return segments[0], true, nil
}
