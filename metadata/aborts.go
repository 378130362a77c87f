package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// longestAbort returns the most offsets that one of aborts spans.
func longestAbort(aborts []model.Abort) int64 {
	var longest int64
	for _, a := range aborts {
		longest = max(longest, a.MarkerOffset-a.FirstOffset)
	}
	return longest
}

// queueAborts inserts aborts[i] for partitions[i].
func queueAborts(batch *pgx.Batch, partitions []int64, aborts []model.Abort) {
	if len(aborts) == 0 {
		return
	}
	batch.Queue(`
INSERT INTO aborts (partition_id, producer_id, first_offset, marker_offset)
SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[])`, partitions,
		column(aborts, func(a model.Abort) int64 { return a.ProducerID }),
		column(aborts, func(a model.Abort) int64 { return a.FirstOffset }),
		column(aborts, func(a model.Abort) int64 { return a.MarkerOffset }))
}

// Aborts returns the checkpointed aborts that overlap the offsets from base to end, in the order of their markers.
func (s SegmentStore) Aborts(ctx context.Context, partition, base, end int64) ([]model.Abort, error) {
	return queryStructs[model.Abort](ctx, s.connections, "read aborted transactions", `
SELECT producer_id, first_offset, marker_offset FROM aborts
 WHERE partition_id = $1 AND marker_offset >= $2 AND first_offset < $3
   AND marker_offset < $3 + (SELECT longest_abort FROM partitions WHERE id = $1)
 ORDER BY marker_offset`, partition, base, end)
}

// AbortsForReader is Aborts for a caller that already holds the records. If those have since been removed, their aborts
// may be gone too, and they would pass for committed. So it returns model.ErrRemoved if base is below the log start,
// and model.ErrRewritten if one of the segments that were read has been replaced. read is empty if the records did not
// come from the bucket.
func (s SegmentStore) AbortsForReader(
	ctx context.Context, partition, base, end int64, read []model.Segment,
) ([]model.Abort, error) {
	aborts, err := s.Aborts(ctx, partition, base, end)
	if err != nil {
		return nil, err
	}
	// Aborts are deleted after their records. So if the records are still there now, no abort was missing above.
	var kept, current bool
	err = s.pool.QueryRow(ctx, `
SELECT EXISTS (SELECT FROM partitions p JOIN topics t ON t.id = topic_id
                WHERE p.id = $1 AND log_start <= $2 AND deleted_at IS NULL),
       NOT EXISTS (SELECT FROM unnest($3::bigint[], $4::text[]) AS r(end_offset, object_key)
                    WHERE r.object_key IS DISTINCT FROM
                          (SELECT object_key FROM segments WHERE partition_id = $1 AND end_offset = r.end_offset))`,
		partition, base, column(read, func(r model.Segment) int64 { return r.End }),
		column(read, func(r model.Segment) string { return r.ObjectKey }),
	).Scan(&kept, &current)
	if err != nil {
		return nil, fmt.Errorf("read the log start: %w", err)
	}
	if !kept {
		return nil, model.ErrRemoved
	}
	if !current {
		return nil, model.ErrRewritten
	}
	return aborts, nil
}
