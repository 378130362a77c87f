package metadata

import (
	"context"
)

// A journal row outlives the checkpoint of one of its partitions, so only the ranges above the tiered end count.
const partitionSizesSQL = `
SELECT id, sum(size)::bigint FROM (
    SELECT partition_id id, size FROM segments WHERE partition_id = ANY ($1)
    UNION ALL
    SELECT p.id, r.size
      FROM journal j, unnest(j.partition_ids, j.end_offsets, j.sizes) AS r(partition_id, end_offset, size)
      JOIN partitions p ON p.id = r.partition_id
     WHERE p.id = ANY ($1) AND r.end_offset > p.tiered_end
) stored GROUP BY id`

// PartitionSizes returns the bytes of records that each partition has, in segments and in the journal. Empty partitions
// are left out.
func (s StatisticsStore) PartitionSizes(ctx context.Context, partitions []int64) (map[int64]int64, error) {
	rows, _ := s.pool.Query(ctx, partitionSizesSQL, partitions)
	sizes, err := collectMap[int64, int64](rows)
	return sizes, failedTo("read partition sizes", err)
}
