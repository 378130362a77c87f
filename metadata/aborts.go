package metadata

import (
	"context"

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

const abortsSQL = `
SELECT producer_id, first_offset, marker_offset FROM aborts
 WHERE partition_id = $1 AND marker_offset >= $2 AND first_offset < $3
   AND marker_offset < $3 + (SELECT longest_abort FROM partitions WHERE id = $1)
 ORDER BY marker_offset`

// Aborts returns the checkpointed aborts that overlap the offsets from base to end, in the order of their markers.
func (s SegmentStore) Aborts(ctx context.Context, partition, base, end int64) ([]model.Abort, error) {
	return queryStructs[model.Abort](ctx, s.connections, "read aborted transactions", abortsSQL, partition, base, end)
}

// AbortsForReaders is Aborts for callers that already hold the records, in one round trip. If the records have since
// been removed, their aborts may be gone too, and they would pass for committed. So an answer is model.ErrRemoved if
// its base is below the log start, and model.ErrRewritten if one of the segments that were read has been replaced.
func (s SegmentStore) AbortsForReaders(ctx context.Context, queries []model.AbortQuery) []model.AbortAnswer {
	answers := make([]model.AbortAnswer, len(queries))
	kept, current := make([]bool, len(queries)), make([]bool, len(queries))
	var batch pgx.Batch
	for i, q := range queries {
		queueRows(&batch, &answers[i].Aborts, pgx.RowToStructByPos[model.Abort], abortsSQL, q.Partition, q.Base, q.End)
		// Aborts are deleted after their records. So if the records are still there now, no abort was missing above.
		queueRow(&batch, []any{&kept[i], &current[i]}, `
SELECT EXISTS (SELECT FROM partitions p JOIN topics t ON t.id = topic_id
                WHERE p.id = $1 AND log_start <= $2 AND deleted_at IS NULL),
       NOT EXISTS (SELECT FROM unnest($3::bigint[], $4::text[]) AS r(end_offset, object_key)
                    WHERE r.object_key IS DISTINCT FROM
                          (SELECT object_key FROM segments WHERE partition_id = $1 AND end_offset = r.end_offset))`,
			q.Partition, q.Base, column(q.Read, func(r model.Segment) int64 { return r.End }),
			column(q.Read, func(r model.Segment) string { return r.ObjectKey }))
	}
	err := failedTo("read aborted transactions", s.pool.SendBatch(ctx, &batch).Close())
	for i := range answers {
		switch {
		case err != nil:
			answers[i] = model.AbortAnswer{Err: err}
		case !kept[i]:
			answers[i] = model.AbortAnswer{Err: model.ErrRemoved}
		case !current[i]:
			answers[i] = model.AbortAnswer{Err: model.ErrRewritten}
		}
	}
	return answers
}
