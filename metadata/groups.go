package metadata

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// GroupStore keeps the state of consumer groups. Only the leader of a group's shard may change it.
type GroupStore struct{ *connections }

// writeGroupsSQL first locks the shards that are still at the writer's epoch, and stores only what belongs to those. A
// move updates the shard's row, so it either waits for this statement or makes it skip that shard. Each row records the
// epoch and the number of its write, so that a statement which was delayed cannot overwrite a later one.
const writeGroupsSQL = `
WITH held AS MATERIALIZED (
    SELECT id, leader_epoch AS epoch FROM group_shards
     WHERE (id, leader_epoch) IN (SELECT * FROM unnest($2::bigint[], $3::int[])
                                  UNION SELECT * FROM unnest($10::bigint[], $11::int[]))
     ORDER BY id FOR SHARE
), saved AS (
    INSERT INTO groups AS old (id, shard, kind, protocol_type, state, snapshot, empty_since, shard_epoch, write_number)
    SELECT g.id, g.shard, g.kind, g.protocol_type, g.state, g.snapshot, CASE WHEN g.empty THEN now() END, g.epoch, $1
      FROM unnest($2, $3, $4::bytea[], $5::text[], $6::bytea[], $7::text[], $8::bytea[], $9::boolean[])
           AS g(shard, epoch, id, kind, protocol_type, state, snapshot, empty)
     WHERE (g.shard, g.epoch) IN (TABLE held)
        ON CONFLICT (id) DO UPDATE
       SET kind = excluded.kind, protocol_type = excluded.protocol_type, state = excluded.state,
           snapshot = excluded.snapshot, empty_since = excluded.empty_since,
           shard_epoch = excluded.shard_epoch, write_number = excluded.write_number
     WHERE (old.shard_epoch, old.write_number) <= (excluded.shard_epoch, excluded.write_number)
), committed AS (
    INSERT INTO group_offsets AS old
           (group_id, topic_id, partition, committed_offset, leader_epoch, metadata, expires_at,
            shard_epoch, write_number)
    SELECT c.group_id, c.topic_id, c.partition, c.committed_offset, c.leader_epoch, c.metadata,
           now() + nullif(c.retention_ms, 0) * interval '1 millisecond', c.epoch, $1
      FROM unnest($10, $11, $12::bytea[], $13::uuid[], $14::int[], $15::bigint[], $16::int[], $17::bytea[],
                  $18::bigint[])
           AS c(shard, epoch, group_id, topic_id, partition, committed_offset, leader_epoch, metadata, retention_ms)
      JOIN topics t ON t.id = c.topic_id AND t.deleted_at IS NULL
     WHERE (c.shard, c.epoch) IN (TABLE held)
     ORDER BY 1, 2, 3
        ON CONFLICT (group_id, topic_id, partition) DO UPDATE
       SET committed_offset = excluded.committed_offset, leader_epoch = excluded.leader_epoch,
           metadata = excluded.metadata, committed_at = excluded.committed_at, expires_at = excluded.expires_at,
           shard_epoch = excluded.shard_epoch, write_number = excluded.write_number
     WHERE (old.shard_epoch, old.write_number) <= (excluded.shard_epoch, excluded.write_number)
)
TABLE held`

// Write stores the state of groups and their offset commits. It takes both so that they cost one statement. It returns
// the epoch of each shard whose part was stored; the other shards have moved. Offsets of deleted topics are dropped. It
// is safe to repeat.
func (s GroupStore) Write(ctx context.Context, w model.GroupWrite) (map[int64]int32, error) {
	rows, _ := s.pool.Query(ctx, writeGroupsSQL, w.Number,
		column(w.Groups, func(g model.SavedGroup) int64 { return g.Shard.ID }),
		column(w.Groups, func(g model.SavedGroup) int32 { return g.Shard.Epoch }),
		column(w.Groups, func(g model.SavedGroup) []byte { return []byte(g.ID) }),
		column(w.Groups, func(g model.SavedGroup) string { return g.Kind }),
		column(w.Groups, func(g model.SavedGroup) []byte { return []byte(g.ProtocolType) }),
		column(w.Groups, func(g model.SavedGroup) string { return g.State }),
		column(w.Groups, func(g model.SavedGroup) []byte { return g.Snapshot }),
		column(w.Groups, func(g model.SavedGroup) bool { return g.Empty }),
		column(w.Commits, func(c model.OffsetCommit) int64 { return c.Shard.ID }),
		column(w.Commits, func(c model.OffsetCommit) int32 { return c.Shard.Epoch }),
		column(w.Commits, func(c model.OffsetCommit) []byte { return []byte(c.Group) }),
		column(w.Commits, func(c model.OffsetCommit) [16]byte { return c.Topic }),
		column(w.Commits, func(c model.OffsetCommit) int32 { return c.Partition }),
		column(w.Commits, func(c model.OffsetCommit) int64 { return c.Offset }),
		column(w.Commits, func(c model.OffsetCommit) int32 { return c.LeaderEpoch }),
		column(w.Commits, func(c model.OffsetCommit) []byte { return []byte(c.Metadata) }),
		column(w.Commits, func(c model.OffsetCommit) int64 { return c.Retention.Milliseconds() }))
	held, err := collectMap[int64, int32](rows)
	if err != nil {
		return nil, fmt.Errorf("store %d groups and %d offsets: %w", len(w.Groups), len(w.Commits), err)
	}
	return held, nil
}

func scanGroup(row pgx.CollectableRow) (model.Group, error) {
	var g model.Group
	var id, protocolType []byte
	err := row.Scan(&id, &g.Kind, &protocolType, &g.State, &g.Snapshot)
	g.ID, g.ProtocolType = string(id), string(protocolType)
	return g, err
}

// LoadShard returns the stored state of a shard's groups, for its new leader. Once the shard's new epoch has committed,
// no earlier leader can change that state.
func (s GroupStore) LoadShard(ctx context.Context, shard int64) ([]model.Group, error) {
	rows, _ := s.pool.Query(ctx, `SELECT id, kind, protocol_type, state, snapshot FROM groups WHERE shard = $1`, shard)
	groups, err := pgx.CollectRows(rows, scanGroup)
	return groups, failedTo(fmt.Sprintf("load group shard %d", shard), err)
}

// Read returns one group, or model.ErrUnknownGroup. A group exists if it has state, or offsets that are committed or
// staged.
func (s GroupStore) Read(ctx context.Context, id string) (model.Group, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT id, kind, protocol_type, state, snapshot FROM groups WHERE id = $1
UNION ALL
SELECT $1, '', '', '', NULL WHERE EXISTS (SELECT FROM `+liveOffsetsSQL+` WHERE o.group_id = $1)
                                OR EXISTS (SELECT FROM transaction_offsets WHERE group_id = $1)
 ORDER BY kind DESC LIMIT 1`, []byte(id))
	g, err := pgx.CollectOneRow(rows, scanGroup)
	if errors.Is(err, pgx.ErrNoRows) {
		return model.Group{}, model.ErrUnknownGroup
	}
	return g, failedTo(fmt.Sprintf("read group %q", id), err)
}

// List returns every group of the cluster, in the order of their ids and without snapshots.
func (s GroupStore) List(ctx context.Context) ([]model.Group, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT id, coalesce(kind, ''), coalesce(protocol_type, ''), coalesce(state, ''), NULL::bytea
  FROM groups FULL JOIN (SELECT DISTINCT o.group_id AS id FROM `+liveOffsetsSQL+`) committed USING (id)
 ORDER BY id`)
	groups, err := pgx.CollectRows(rows, scanGroup)
	return groups, failedTo("list groups", err)
}

// Every deletion of groups or offsets is built from these. Its first arguments are the fields of a model.ShardWrite.
const (
	// heldSQL begins the statement, and locks the shard if it is still at the writer's epoch. The statement ends by
	// selecting one value from held, so it returns no row if the shard has moved.
	heldSQL = `WITH held AS MATERIALIZED (SELECT FROM group_shards WHERE id = $1 AND leader_epoch = $2 FOR SHARE)`
	// earlierSQL selects the rows that were written before the deletion, which may itself have been delayed.
	earlierSQL = `EXISTS (TABLE held) AND (shard_epoch, write_number) <= ($2, $3::bigint)`
)

// deleteInShard runs heldSQL followed by sql, and scans the value that it selects into result.
func (s *connections) deleteInShard(
	ctx context.Context, w model.ShardWrite, result any, sql string, args ...any,
) error {
	args = append([]any{w.Shard.ID, w.Shard.Epoch, w.Number}, args...)
	return shardDeletionError(w, s.pool.QueryRow(ctx, heldSQL+sql, args...).Scan(result))
}

// shardDeletionError returns model.ErrFenced for a deletion that found its shard moved.
func shardDeletionError(w model.ShardWrite, err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		err = model.ErrFenced
	}
	return failedTo(fmt.Sprintf("delete from group shard %d", w.Shard.ID), err)
}

// Delete removes a group and its offsets, staged ones too, and reports whether there were any.
func (s GroupStore) Delete(ctx context.Context, w model.ShardWrite, id string) (found bool, err error) {
	return s.deleteWithStaged(ctx, w, `group_id = $4 AND `+earlierSQL, `,
     state AS (DELETE FROM groups WHERE id = $4 AND `+earlierSQL+` RETURNING 1),
     offsets AS (DELETE FROM group_offsets WHERE group_id = $4 AND `+earlierSQL+` RETURNING 1)
SELECT EXISTS (TABLE state) OR EXISTS (TABLE offsets) FROM held`, []byte(id))
}

// DeleteUnused removes up to limit groups that have no offsets and have been empty for idle, and returns their ids.
func (s GroupStore) DeleteUnused(
	ctx context.Context, w model.ShardWrite, idle time.Duration, limit int,
) ([]string, error) {
	var ids [][]byte
	err := s.deleteInShard(ctx, w, &ids, `,
     gone AS (DELETE FROM groups WHERE `+earlierSQL+` AND id IN (
                  SELECT id FROM groups g
                   WHERE shard = $1 AND empty_since < now() - $4::interval
                     AND NOT EXISTS (SELECT FROM `+liveOffsetsSQL+` WHERE o.group_id = g.id)
                   LIMIT $5)
              RETURNING id)
SELECT ARRAY(TABLE gone) FROM held`, idle, limit)
	return column(ids, func(id []byte) string { return string(id) }), err
}

// BytesOutside returns the size of the stored state of the groups that are in none of the shards.
func (s GroupStore) BytesOutside(ctx context.Context, shards []int64) (n int64, err error) {
	err = s.pool.QueryRow(ctx, `
SELECT coalesce(sum(octet_length(id) + octet_length(snapshot)), 0) FROM groups WHERE shard <> ALL($1)`,
		shards).Scan(&n)
	return n, failedTo("add up the groups' state", err)
}
