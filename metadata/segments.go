package metadata

import (
	"context"
	"unique"

	"github.com/jackc/pgx/v5"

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

// SegmentsFromEach is SegmentsFrom for many partitions, in one statement.
func (s SegmentStore) SegmentsFromEach(
	ctx context.Context, from []model.LogOffset, limit int,
) ([][]model.PlacedSegment, error) {
	return s.queryEach(ctx, len(from), `
  FROM unnest($1::bigint[], $2::bigint[]) WITH ORDINALITY AS q(id, above, n), LATERAL (
       SELECT * FROM segments WHERE partition_id = q.id AND end_offset > q.above ORDER BY end_offset LIMIT $3) s`,
		column(from, func(o model.LogOffset) int64 { return o.Partition }),
		column(from, func(o model.LogOffset) int64 { return o.Offset }), limit)
}

// SegmentsByTime returns one segment or none for each query, in one statement.
func (s SegmentStore) SegmentsByTime(ctx context.Context, queries []model.TimeQuery) ([][]model.PlacedSegment, error) {
	return s.queryEach(ctx, len(queries), `
  FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) WITH ORDINALITY AS q(id, above, since, n), LATERAL (
       SELECT * FROM segments
        WHERE partition_id = q.id AND timestamp_ceiling >= q.since AND max_timestamp >= q.since
          AND end_offset + 0 > q.above
        ORDER BY timestamp_ceiling, end_offset LIMIT 1) s`,
		column(queries, func(q model.TimeQuery) int64 { return q.Partition }),
		column(queries, func(q model.TimeQuery) int64 { return q.Offset }),
		column(queries, func(q model.TimeQuery) int64 { return q.Timestamp }))
}

// queryEach returns the segments s that a FROM clause finds for each of its questions q, which q.n numbers from 1.
func (s SegmentStore) queryEach(
	ctx context.Context, questions int, from string, args ...any,
) ([][]model.PlacedSegment, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT q.n, `+segmentColumns+`,
       (SELECT o.size FROM objects o WHERE o.key = s.object_key), (date_part('epoch', written_at) * 1000)::bigint`+
		from+` ORDER BY q.n, end_offset`, args...)
	found := make([][]model.PlacedSegment, questions)
	var n int
	var r model.PlacedSegment
	_, err := pgx.ForEachRow(rows, []any{
		&n, &r.Partition, &r.Base, &r.End, &r.Generation, &r.MaxTimestamp, &r.ObjectKey, &r.Position, &r.Size,
		&r.IndexPosition, &r.IndexSize, &r.ObjectSize, &r.WrittenAt,
	}, func() error {
		// The rows of a pack share one copy of its key.
		r.ObjectKey = unique.Make(r.ObjectKey).Value()
		found[n-1] = append(found[n-1], r)
		return nil
	})
	if err != nil {
		return nil, failedTo("look up segments", err)
	}
	return found, nil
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
