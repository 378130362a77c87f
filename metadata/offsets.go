package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// OffsetStore reads and deletes the offsets that groups have committed.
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

// Fetch returns the offsets of each query, ordered by topic name and
// partition. Together they cost one commit.
func (s OffsetStore) Fetch(ctx context.Context, queries ...model.OffsetQuery) ([][]model.FetchedOffset, error) {
	found := make([][]model.FetchedOffset, len(queries))
	var batch pgx.Batch
	for i, q := range queries {
		var filter [][]byte
		if q.Topics != nil {
			filter = column(q.Topics, func(name string) []byte { return []byte(name) })
		}
		batch.Queue(fetchOffsetsSQL, []byte(q.Group), filter).Query(func(rows pgx.Rows) (err error) {
			found[i], err = pgx.CollectRows(rows, scanFetchedOffset)
			return err
		})
	}
	if err := s.readDurably(ctx, &batch); err != nil {
		return nil, fmt.Errorf("read the offsets of %d groups: %w", len(queries), err)
	}
	return found, nil
}

// Delete removes a group's offsets in the partitions of at, and those
// that open transactions have staged for them.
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

// expiredSQL tests the offset o. The retention counts from its commit or from
// when its group became empty, whichever is later. As in Kafka, an offset stays
// while a transaction has staged another for its partition.
func expiredSQL(retention string) string {
	return `NOT ` + hasStagedSQL + ` AND coalesce(o.expires_at,
        greatest(o.committed_at, (SELECT empty_since FROM groups WHERE id = o.group_id)) + ` + retention + `::interval) < now()`
}

// GroupsWithExpired returns, in order, up to limit groups whose ids are at
// least from and that have offsets past their retention.
func (s OffsetStore) GroupsWithExpired(ctx context.Context, retention time.Duration, from string, limit int) ([]string, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT DISTINCT group_id FROM group_offsets o WHERE group_id >= $2 AND `+expiredSQL("$1")+`
 ORDER BY group_id LIMIT $3`, retention, []byte(from), limit)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
	if err != nil {
		return nil, fmt.Errorf("look for expired offsets: %w", err)
	}
	return column(ids, func(id []byte) string { return string(id) }), nil
}

// Expire removes a group's offsets that are past their retention, except in the topics of keep.
func (s OffsetStore) Expire(ctx context.Context, w model.ShardWrite, group string, retention time.Duration, keep []model.TopicID) error {
	return s.deleteInShard(ctx, w, nil, `,
     gone AS (DELETE FROM group_offsets o WHERE group_id = $4 AND `+earlierSQL+`
                 AND topic_id <> ALL($6::uuid[]) AND `+expiredSQL("$5")+`)
SELECT true FROM held`, []byte(group), retention, column(keep, func(id model.TopicID) [16]byte { return id }))
}
