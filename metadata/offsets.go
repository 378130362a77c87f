package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// OffsetStore reads and deletes the offsets that groups have committed. They are written by GroupStore.Write, or by
// TransactionStore.Save, which keeps a transaction's offsets staged in a table of their own until it commits.
type OffsetStore struct{ *connections }

func scanFetchedOffset(row pgx.CollectableRow) (o model.FetchedOffset, err error) {
	var metadata []byte
	err = row.Scan(&o.TopicName, &o.Topic, &o.Partition, &o.Offset, &o.LeaderEpoch, &metadata)
	o.Metadata = string(metadata)
	return o, err
}

const fetchOffsetsSQL = `
SELECT t.name, o.topic_id, o.partition, o.committed_offset, o.leader_epoch, o.metadata
  FROM ` + liveOffsetsSQL + `
 WHERE o.group_id = $1 AND ($2::bytea[] IS NULL OR convert_to(t.name, 'UTF8') = ANY($2))
 ORDER BY t.name COLLATE "C", o.partition`

// Fetch returns the offsets of each query, ordered by topic name and partition. No failover can take them back, which
// costs one commit for all the queries together.
func (s OffsetStore) Fetch(ctx context.Context, queries ...model.OffsetQuery) ([][]model.FetchedOffset, error) {
	found := make([][]model.FetchedOffset, len(queries))
	var batch pgx.Batch
	for i, q := range queries {
		var filter [][]byte
		if q.Topics != nil {
			filter = column(q.Topics, func(name string) []byte { return []byte(name) })
		}
		found[i] = []model.FetchedOffset{}
		queueRows(&batch, &found[i], scanFetchedOffset, fetchOffsetsSQL, []byte(q.Group), filter)
	}
	if err := s.readDurably(ctx, &batch); err != nil {
		return nil, fmt.Errorf("read the offsets of %d groups: %w", len(queries), err)
	}
	return found, nil
}

// Delete removes a group's offsets in the partitions that at names, and those that open transactions have staged for
// them.
func (s OffsetStore) Delete(ctx context.Context, w model.ShardWrite, group string, at []model.GroupOffset) error {
	const chosen = `group_id = $4 AND ` + earlierSQL + `
                 AND (topic_id, partition) IN (SELECT * FROM unnest($5::uuid[], $6::int[]))`
	_, err := s.deleteWithStaged(ctx, w, chosen, `,
     gone AS (DELETE FROM group_offsets WHERE `+chosen+` RETURNING 1)
SELECT EXISTS (TABLE gone) FROM held`, []byte(group),
		column(at, func(o model.GroupOffset) [16]byte { return o.Topic }),
		column(at, func(o model.GroupOffset) int32 { return o.Partition }))
	return err
}

// expiredSQL tests whether the offset o has expired. The retention counts from its commit or from when its group became
// empty, whichever is later. As in Kafka, an offset stays while a transaction has staged another for its partition.
func expiredSQL(retention string) string {
	return `NOT ` + hasStagedSQL + ` AND coalesce(o.expires_at,
        greatest(o.committed_at, (SELECT empty_since FROM groups WHERE id = o.group_id))
        + ` + retention + `::interval) < now()`
}

// GroupsWithExpired returns, in order, up to limit groups whose ids are at least from and that have offsets past their
// retention.
func (s OffsetStore) GroupsWithExpired(
	ctx context.Context, retention time.Duration, from string, limit int,
) ([]string, error) {
	ids, err := queryValues[[]byte](ctx, s.connections, "look for expired offsets", `
SELECT DISTINCT group_id FROM group_offsets o WHERE group_id >= $2 AND `+expiredSQL("$1")+`
 ORDER BY group_id LIMIT $3`, retention, []byte(from), limit)
	return column(ids, func(id []byte) string { return string(id) }), err
}

// Expire removes a group's offsets that are past their retention, except in the topics of keep.
func (s OffsetStore) Expire(
	ctx context.Context, w model.ShardWrite, group string, retention time.Duration, keep []model.TopicID,
) error {
	return s.deleteInShard(ctx, w, nil, `,
     gone AS (DELETE FROM group_offsets o WHERE group_id = $4 AND `+earlierSQL+`
                 AND topic_id <> ALL($6::uuid[]) AND `+expiredSQL("$5")+`)
SELECT true FROM held`, []byte(group), retention, column(keep, func(id model.TopicID) [16]byte { return id }))
}

// liveOffsetsSQL leaves out the offsets of deleted topics, whose rows go later.
const liveOffsetsSQL = `group_offsets o JOIN topics t ON t.id = o.topic_id AND t.deleted_at IS NULL`

// hasStagedSQL tests whether an open transaction has staged an offset for the group and partition of the committed
// offset o.
const hasStagedSQL = `EXISTS (SELECT FROM transaction_offsets staged
         WHERE staged.group_id = o.group_id AND staged.topic_id = o.topic_id AND staged.partition = o.partition)`

// deleteWithStaged deletes the staged offsets that meet the condition chosen, so that their transactions do not bring
// back what a client has deleted. In the same commit it runs deletion, which is written as for deleteInShard and
// selects whether it found anything. It reports whether either did.
//
// The first statement locks the transactions, and so waits for one that is being decided. The second then sees the
// offsets which that one has committed.
func (s *connections) deleteWithStaged(
	ctx context.Context, w model.ShardWrite, chosen, deletion string, args ...any,
) (bool, error) {
	args = append([]any{w.Shard.ID, w.Shard.Epoch, w.Number}, args...)
	var staged, committed bool
	var batch pgx.Batch
	queueRow(&batch, []any{&staged}, heldSQL+`,
     stagers AS MATERIALIZED (
         SELECT id FROM transactions WHERE id IN (SELECT transaction_id FROM transaction_offsets WHERE `+chosen+`)
          ORDER BY id FOR NO KEY UPDATE),
     gone AS (DELETE FROM transaction_offsets WHERE transaction_id IN (TABLE stagers) AND `+chosen+` RETURNING 1)
SELECT EXISTS (TABLE gone) FROM held`, args...)
	queueRow(&batch, []any{&committed}, heldSQL+deletion, args...)
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return false, shardDeletionError(w, err)
	}
	return staged || committed, nil
}

// StoredBytes adds up model.OffsetBytes over all groups, staged offsets included. It reads every row.
func (s OffsetStore) StoredBytes(ctx context.Context) (n int64, err error) {
	err = s.pool.QueryRow(ctx, `
SELECT coalesce(sum($1 + octet_length(group_id) + octet_length(metadata)), 0)
  FROM (SELECT o.group_id, o.metadata FROM `+liveOffsetsSQL+`
        UNION ALL SELECT group_id, metadata FROM transaction_offsets) offsets`, model.OffsetOverheadBytes).Scan(&n)
	return n, failedTo("add up the group offsets", err)
}

// WouldGrow reports whether a commit adds an offset to the group, or lengthens the metadata of one. Metadata of up to
// model.OffsetOverheadBytes never counts as longer, since that of Kafka Streams varies from commit to commit.
func (s OffsetStore) WouldGrow(ctx context.Context, group string, offsets []model.GroupOffset) (bool, error) {
	var grows bool
	err := s.pool.QueryRow(ctx, `
SELECT EXISTS (
    SELECT FROM unnest($2::uuid[], $3::int[], $4::int[]) AS c(topic_id, partition, size)
      LEFT JOIN group_offsets o ON (o.group_id, o.topic_id, o.partition) = ($1, c.topic_id, c.partition)
     WHERE o.metadata IS NULL OR c.size > greatest(octet_length(o.metadata), $5))`, []byte(group),
		column(offsets, func(o model.GroupOffset) [16]byte { return o.Topic }),
		column(offsets, func(o model.GroupOffset) int32 { return o.Partition }),
		column(offsets, func(o model.GroupOffset) int { return len(o.Metadata) }),
		model.OffsetOverheadBytes).Scan(&grows)
	return grows, failedTo("compare a commit with the stored offsets", err)
}
