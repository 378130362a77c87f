package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// TransactionStore keeps transactions, with the markers that they still need, and hands out producer ids.
type TransactionStore struct{ *connections }

// livePartitionsSQL leaves out a transaction's partitions of deleted topics, which need no marker.
const livePartitionsSQL = `transaction_partitions tp
       JOIN partitions p ON p.id = tp.partition_id JOIN topics ON topics.id = p.topic_id AND topics.deleted_at IS NULL`

const selectTransactionsSQL = `
SELECT id, version, producer_id, producer_epoch, previous_id, previous_epoch, timeout_ms, phase, serial, has_offsets,
       coalesce((extract(epoch FROM started_at) * 1000)::bigint, -1),
       ARRAY(SELECT tp.partition_id FROM ` + livePartitionsSQL + ` WHERE tp.transaction_id = t.id)
  FROM transactions t `

func (s TransactionStore) query(ctx context.Context, where string, args ...any) ([]model.Transaction, error) {
	rows, _ := s.pool.Query(ctx, selectTransactionsSQL+where, args...)
	found, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (t model.Transaction, err error) {
		var id []byte
		err = row.Scan(&id, &t.Version, &t.Producer.ID, &t.Producer.Epoch, &t.Previous.ID, &t.Previous.Epoch,
			&t.TimeoutMs, &t.Phase, &t.Serial, &t.HasOffsets, &t.StartedAt, &t.Partitions)
		t.ID = string(id)
		return t, err
	})
	return found, failedTo("read transactions", err)
}

// Read returns the row of a transactional id, or one with version 0 if it has none.
func (s TransactionStore) Read(ctx context.Context, id string) (model.Transaction, error) {
	found, err := s.query(ctx, `WHERE id = $1`, []byte(id))
	if len(found) == 0 {
		none := model.NoProducer
		return model.Transaction{ID: id, Producer: none, Previous: none, Phase: model.PhaseEmpty, StartedAt: -1}, err
	}
	return found[0], nil
}

// ListAfter returns up to limit rows whose ids follow after, in order.
func (s TransactionStore) ListAfter(ctx context.Context, after string, limit int) ([]model.Transaction, error) {
	return s.query(ctx, `WHERE id > $1 ORDER BY id LIMIT $2`, []byte(after), limit)
}

// Overdue returns up to limit transactions that have been open past their timeout.
func (s TransactionStore) Overdue(ctx context.Context, limit int) ([]model.Transaction, error) {
	return s.query(ctx, `WHERE phase = 'ongoing' AND started_at + timeout_ms * interval '1 ms' < now() LIMIT $1`, limit)
}

// saveTransactionSQL begins each statement that changes a transaction, and is the compare-and-swap on its version. The
// rest of the statement reads saved, so it acts only if the version matched. Every change to the transaction's other
// tables replaces the version too, so a match also means that the statement's snapshot of them is current. Versions are
// random, because a counter would repeat the values that a failover has taken back.
const saveTransactionSQL = `
WITH saved AS (
    UPDATE transactions
       SET version = 2 + (random() * 1e18)::bigint,
           producer_id = $3, producer_epoch = $4, previous_id = $5, previous_epoch = $6,
           timeout_ms = $7, phase = $8, serial = $9, has_offsets = $10, updated_at = now(),
           started_at = CASE WHEN $8 = 'empty' THEN NULL WHEN serial <> $9 THEN now() ELSE started_at END
     WHERE id = $1 AND version = $2
    RETURNING id
)`

const extendTransactionSQL = saveTransactionSQL + `, partitions_added AS (
    INSERT INTO transaction_partitions (partition_id, producer_id, serial, transaction_id)
    SELECT partition_id, $3, $9, id FROM saved, unnest($11::bigint[]) partition_id
    ON CONFLICT DO NOTHING
), offsets_added AS (
    INSERT INTO transaction_offsets
           (transaction_id, group_id, topic_id, partition, committed_offset, leader_epoch, metadata)
    SELECT DISTINCT ON (o.topic_id, o.partition) id, $12, o.topic_id, o.partition, o.committed, o.epoch, o.metadata
      FROM saved, unnest($13::uuid[], $14::int[], $15::bigint[], $16::int[], $17::bytea[])
           WITH ORDINALITY AS o(topic_id, partition, committed, epoch, metadata, n)
     ORDER BY o.topic_id, o.partition, n DESC
    ON CONFLICT (transaction_id, group_id, topic_id, partition) DO UPDATE
    SET committed_offset = excluded.committed_offset, leader_epoch = excluded.leader_epoch, metadata = excluded.metadata
)
SELECT FROM saved`

// decideTransactionSQL commits or aborts a transaction. The decision, the markers that leaders then owe, and the
// consumer offsets all commit together. As in Kafka, a staged offset does not replace one that was written after it.
const decideTransactionSQL = saveTransactionSQL + `, owed AS (
    UPDATE transaction_partitions SET commits = ($8 = 'committed'), marker_epoch = $11
     WHERE transaction_id = (TABLE saved) AND commits IS NULL
), pending AS (
    DELETE FROM transaction_offsets WHERE transaction_id = (TABLE saved) RETURNING *
), committed AS (
    INSERT INTO group_offsets AS old
           (group_id, topic_id, partition, committed_offset, leader_epoch, metadata,
            shard_epoch, write_number, staging_number)
    SELECT group_id, topic_id, partition, committed_offset, leader_epoch, metadata,
           shard_epoch, write_number, staging_number
      FROM pending JOIN topics ON topics.id = topic_id AND deleted_at IS NULL
     WHERE $8 = 'committed' ORDER BY group_id, topic_id, partition
    ON CONFLICT (group_id, topic_id, partition) DO UPDATE
    SET committed_offset = excluded.committed_offset, leader_epoch = excluded.leader_epoch,
        metadata = excluded.metadata, committed_at = now(), expires_at = NULL,
        shard_epoch = excluded.shard_epoch, write_number = excluded.write_number,
        staging_number = excluded.staging_number
    WHERE (old.shard_epoch, old.write_number, old.staging_number)
       <= (excluded.shard_epoch, excluded.write_number, excluded.staging_number)
)
SELECT FROM saved`

const createTransactionSQL = `
INSERT INTO transactions
       (id, version, producer_id, producer_epoch, previous_id, previous_epoch, timeout_ms, phase, serial, has_offsets)
VALUES ($1, $2 + 1, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING`

// Save makes the change in one statement. It returns model.ErrTransactionChanged if the row is no longer at the version
// that was read.
func (s TransactionStore) Save(ctx context.Context, c model.TransactionChange) error {
	args := []any{
		[]byte(c.ID), c.Version, c.Producer.ID, c.Producer.Epoch, c.Previous.ID, c.Previous.Epoch,
		c.TimeoutMs, c.Phase, c.Serial, c.HasOffsets,
	}
	sql := createTransactionSQL
	switch {
	case c.Decides:
		sql, args = decideTransactionSQL, append(args, c.MarkerEpoch)
	case c.Version > 0:
		sql, args = extendTransactionSQL, append(args, c.AddPartitions, []byte(c.Group),
			column(c.AddOffsets, func(o model.GroupOffset) [16]byte { return o.Topic }),
			column(c.AddOffsets, func(o model.GroupOffset) int32 { return o.Partition }),
			column(c.AddOffsets, func(o model.GroupOffset) int64 { return o.Offset }),
			column(c.AddOffsets, func(o model.GroupOffset) int32 { return o.LeaderEpoch }),
			column(c.AddOffsets, func(o model.GroupOffset) []byte { return []byte(o.Metadata) }))
	default:
		if err := s.checkIDLimit(ctx); err != nil {
			return err
		}
	}
	tag, err := s.pool.Exec(ctx, sql, args...)
	if err != nil {
		return fmt.Errorf("save transaction %q: %w", c.ID, err)
	}
	if tag.RowsAffected() == 0 {
		return model.ErrTransactionChanged
	}
	return nil
}

func (s TransactionStore) checkIDLimit(ctx context.Context) error {
	var estimate float32
	err := s.pool.QueryRow(ctx, `SELECT reltuples FROM pg_class WHERE oid = 'transactions'::regclass`).Scan(&estimate)
	if err != nil {
		return fmt.Errorf("count the transactional ids: %w", err)
	}
	if estimate >= model.MaxTransactionalIDs {
		return model.ErrTooManyTransactions
	}
	return nil
}

// PartitionNames returns the topic and index of those of a transaction's partitions that still exist, in order.
func (s TransactionStore) PartitionNames(ctx context.Context, ids []int64) ([]model.TopicPartition, error) {
	return queryStructs[model.TopicPartition](ctx, s.connections, "read a transaction's partitions", `
SELECT name, index FROM partitions p JOIN topics t ON t.id = topic_id
 WHERE p.id = ANY($1) ORDER BY name, index`, ids)
}

// UnstableOffsets returns the partitions for which an open transaction has staged an offset of the group.
func (s TransactionStore) UnstableOffsets(ctx context.Context, group string) ([]model.TopicPartition, error) {
	found, err := queryDurable(ctx, s.connections, pgx.RowToStructByPos[model.TopicPartition], `
SELECT name, partition FROM transaction_offsets JOIN topics ON id = topic_id AND deleted_at IS NULL
 WHERE group_id = $1`, []byte(group))
	return found, failedTo("read the offsets that transactions hold", err)
}

// Expire forgets up to limit ids that have been complete and unused for idle, and as many rows that deleted topics have
// left behind.
func (s TransactionStore) Expire(ctx context.Context, idle time.Duration, limit int) error {
	return s.exec(ctx, "expire transactional ids", `
WITH of_deleted_topics AS (
    DELETE FROM transaction_partitions WHERE (partition_id, producer_id) IN (
        SELECT partition_id, producer_id FROM transaction_partitions
         WHERE NOT EXISTS (SELECT FROM partitions WHERE id = partition_id) LIMIT $2 FOR UPDATE SKIP LOCKED)
)
DELETE FROM transactions WHERE id IN (
    SELECT id FROM transactions t
     WHERE phase <> 'ongoing' AND updated_at < now() - $1::interval
       AND NOT EXISTS (SELECT FROM transaction_partitions WHERE transaction_id = t.id)
     LIMIT $2 FOR UPDATE SKIP LOCKED)`, idle, limit)
}

// NewProducerID returns an id that no producer has had.
func (s TransactionStore) NewProducerID(ctx context.Context) (int64, error) {
	var id int64
	err := s.pool.QueryRow(ctx, `UPDATE producer_ids SET next_id = next_id + 1 RETURNING next_id - 1`).Scan(&id)
	return id, failedTo("allocate a producer id", err)
}

const markerChannel = "varve_markers"

// OwedMarkers returns up to limit markers that the partitions which this session leads still lack. A failover cannot
// take back the decisions behind them.
func (s TransactionStore) OwedMarkers(ctx context.Context, limit int) ([]model.OwedMarker, error) {
	return queryStructs[model.OwedMarker](ctx, s.connections, "look for owed transaction markers", `
SELECT tp.partition_id, tp.producer_id, tp.serial, tp.marker_epoch, tp.commits FROM `+livePartitionsSQL+`
 WHERE tp.commits IS NOT NULL AND p.leader = $1 LIMIT $2 `+awaitStandbySQL+` OF tp SKIP LOCKED`, s.id, limit)
}

// NotifyMarkers tells the other brokers that they may owe markers.
func (s TransactionStore) NotifyMarkers(ctx context.Context) { s.notify(ctx, markerChannel) }

// ListenForMarkers calls notified after a broker's NotifyMarkers, until ctx ends. It can miss one, so the caller must
// also poll.
func (s TransactionStore) ListenForMarkers(ctx context.Context, notified func()) {
	s.listen(ctx, markerChannel, notified)
}
