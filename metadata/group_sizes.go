package metadata

import (
	"context"
	"fmt"

	"github.com/varvelog/varve/metadata/model"
)

// StoredBytes returns the OffsetBytes of all groups, with the offsets
// that wait for a transaction. It reads every row.
func (s OffsetStore) StoredBytes(ctx context.Context) (n int64, err error) {
	err = s.pool.QueryRow(ctx, `
SELECT coalesce(sum($1 + octet_length(group_id) + octet_length(metadata)), 0)
  FROM (SELECT o.group_id, o.metadata FROM `+liveOffsetsSQL+`
        UNION ALL SELECT group_id, metadata FROM transaction_offsets) offsets`, model.OffsetOverheadBytes).Scan(&n)
	if err != nil {
		return 0, fmt.Errorf("add up the group offsets: %w", err)
	}
	return n, nil
}

// WouldGrow reports whether a commit adds an offset to the group, or
// lengthens the metadata of one. Short metadata may vary, as that of Kafka Streams does.
func (s OffsetStore) WouldGrow(ctx context.Context, group string, offsets []model.GroupOffset) (grows bool, err error) {
	err = s.pool.QueryRow(ctx, `
SELECT EXISTS (
    SELECT FROM unnest($2::uuid[], $3::int[], $4::int[]) AS c(topic_id, partition, size)
      LEFT JOIN group_offsets o ON (o.group_id, o.topic_id, o.partition) = ($1, c.topic_id, c.partition)
     WHERE o.metadata IS NULL OR c.size > greatest(octet_length(o.metadata), $5))`, []byte(group),
		column(offsets, func(o model.GroupOffset) [16]byte { return o.Topic }),
		column(offsets, func(o model.GroupOffset) int32 { return o.Partition }),
		column(offsets, func(o model.GroupOffset) int { return len(o.Metadata) }), model.OffsetOverheadBytes).Scan(&grows)
	if err != nil {
		return false, fmt.Errorf("compare a commit with the stored offsets: %w", err)
	}
	return grows, nil
}

// BytesOutside returns the size of the stored state of the groups that are in none of the shards.
func (s GroupStore) BytesOutside(ctx context.Context, shards []int64) (n int64, err error) {
	err = s.pool.QueryRow(ctx, `
SELECT coalesce(sum(octet_length(id) + octet_length(snapshot)), 0) FROM groups WHERE shard <> ALL($1)`, shards).Scan(&n)
	if err != nil {
		return 0, fmt.Errorf("add up the groups' state: %w", err)
	}
	return n, nil
}
