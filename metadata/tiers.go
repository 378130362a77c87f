package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

const tiersSQL = `
WITH asked AS (
    SELECT id, log_start, tiered_end FROM partitions JOIN unnest($1::bigint[]) AS id USING (id)
), hot AS (
    SELECT p.id, max(r.end_offset) end_offset, sum(r.size) size
      FROM journal j, unnest(j.partition_ids, j.end_offsets, j.sizes) AS r(partition_id, end_offset, size)
      JOIN asked p ON p.id = r.partition_id
     WHERE r.end_offset > p.tiered_end
     GROUP BY p.id
)
SELECT id, log_start, greatest(log_start, tiered_end), greatest(log_start, tiered_end, hot.end_offset),
       CASE WHEN $2 THEN (SELECT coalesce(sum(size), 0)::bigint FROM segments WHERE partition_id = id) ELSE 0 END,
       CASE WHEN $2 THEN coalesce(hot.size, 0) ELSE 0 END
  FROM asked LEFT JOIN hot USING (id)`

// ReadPartitions returns the tiers of partitions by their ids, whoever leads them.
// Without withBytes, it leaves the sizes at zero and reads no segments.
func (s StatisticsStore) ReadPartitions(ctx context.Context, partitions []int64, withBytes bool) (map[int64]model.PartitionStatistics, error) {
	tiers := make(map[int64]model.PartitionStatistics, len(partitions))
	if len(partitions) == 0 {
		return tiers, nil
	}
	var id int64
	var t model.PartitionStatistics
	rows, _ := s.pool.Query(ctx, tiersSQL, partitions, withBytes)
	_, err := pgx.ForEachRow(rows, []any{&id, &t.LogStart, &t.TieredEnd, &t.HighWatermark, &t.BucketBytes, &t.HotBytes}, func() error {
		tiers[id] = t
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read where partitions' records are: %w", err)
	}
	return tiers, nil
}

// ReadBucket adds up every object and segment.
func (s StatisticsStore) ReadBucket(ctx context.Context) (model.BucketStatistics, error) {
	h := model.BucketStatistics{ByTopic: map[model.TopicID]int64{}}
	var batch pgx.Batch
	batch.Queue(`SELECT count(*), coalesce(sum(size), 0)::bigint FROM objects`).QueryRow(func(row pgx.Row) error {
		return row.Scan(&h.Objects, &h.Bytes)
	})
	batch.Queue(`
SELECT topic_id, sum(size)::bigint, sum(index_size)::bigint
  FROM segments JOIN partitions ON id = partition_id GROUP BY topic_id`).Query(func(rows pgx.Rows) error {
		var topic model.TopicID
		var size, indexSize int64
		_, err := pgx.ForEachRow(rows, []any{&topic, &size, &indexSize}, func() error {
			h.ByTopic[topic] = size
			h.Bytes += indexSize
			return nil
		})
		return err
	})
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return model.BucketStatistics{}, fmt.Errorf("add up the bucket's objects: %w", err)
	}
	return h, nil
}
