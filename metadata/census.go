package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/metrics"
)

// A log ends with its last journal range, or else with its checkpoint. One
// statement sees both at one moment. The lag of a partition is that of lag.Of.
const largestLagsSQL = `
WITH journal_ends AS (
    SELECT r.partition_id, max(r.end_offset) end_offset
      FROM journal j, unnest(j.partition_ids, j.end_offsets) AS r(partition_id, end_offset) GROUP BY 1
), lags AS (
    SELECT o.group_id, t.name,
           sum(greatest(0, greatest(p.tiered_end, e.end_offset) - greatest(o.committed_offset, p.log_start)))::bigint lag
      FROM ` + liveOffsetsSQL + `
      JOIN partitions p ON p.topic_id = o.topic_id AND p.index = o.partition
      LEFT JOIN journal_ends e ON e.partition_id = p.id
     WHERE o.committed_offset >= 0 GROUP BY 1, 2
)
SELECT group_id, name, lag, count(*) OVER (), (sum(lag) OVER ())::bigint
  FROM lags ORDER BY lag DESC, group_id, name LIMIT $1`

const housekeepingSQL = `
SELECT (SELECT count(*) FROM surveys v JOIN partitions p ON p.id = v.partition_id
          JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL WHERE v.due_at <= now()),
       (SELECT count(*) FROM garbage WHERE queued_at < now() - ` + longestGraceSQL + `),
       (SELECT coalesce(sum(size), 0)::bigint FROM objects)`

// TakeCensus reads the figures of the whole cluster. Garbage older than grace is overdue.
func (s StatisticsStore) TakeCensus(ctx context.Context, grace time.Duration) (metrics.Census, error) {
	var census metrics.Census
	var batch pgx.Batch
	batch.Queue(largestLagsSQL, metrics.MaxLags).Query(func(rows pgx.Rows) error {
		var group []byte
		var topic string
		var lag, pairs, total, listed int64
		_, err := pgx.ForEachRow(rows, []any{&group, &topic, &lag, &pairs, &total}, func() error {
			census.Lags, listed = append(census.Lags, metrics.Lag{Group: string(group), Topic: topic, Offsets: lag}), listed+lag
			return nil
		})
		census.OtherLags, census.OtherLag = pairs-int64(len(census.Lags)), total-listed
		return err
	})
	batch.Queue(housekeepingSQL, grace).QueryRow(func(row pgx.Row) error {
		return row.Scan(&census.CompactionBacklog, &census.OverdueGarbage, &census.StoredBytes)
	})
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return metrics.Census{}, fmt.Errorf("take a census of the cluster: %w", err)
	}
	return census, nil
}
