package metadata

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// TransactionStore keeps transactions, with the markers that they still need, and hands out producer ids. Its
// method Save is in transactions_changes.go.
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
	found, err := s.ReadEach(ctx, []string{id})
	return found[0], err
}

// ReadEach is Read for several ids, in one statement. It returns their rows in the same order.
func (s TransactionStore) ReadEach(ctx context.Context, ids []string) ([]model.Transaction, error) {
	found, err := s.query(ctx, `WHERE id = ANY($1)`, column(ids, func(id string) []byte { return []byte(id) }))
	return column(ids, func(id string) model.Transaction {
		if i := slices.IndexFunc(found, func(t model.Transaction) bool { return t.ID == id }); i >= 0 {
			return found[i]
		}
		none := model.NoProducer
		return model.Transaction{ID: id, Producer: none, Previous: none, Phase: model.PhaseEmpty, StartedAt: -1}
	}), err
}

// ListAfter returns up to limit rows whose ids follow after, in order.
func (s TransactionStore) ListAfter(ctx context.Context, after string, limit int) ([]model.Transaction, error) {
	return s.query(ctx, `WHERE id > $1 ORDER BY id LIMIT $2`, []byte(after), limit)
}

// Overdue returns up to limit transactions that have been open past their timeout.
func (s TransactionStore) Overdue(ctx context.Context, limit int) ([]model.Transaction, error) {
	return s.query(ctx, `WHERE phase = 'ongoing' AND started_at + timeout_ms * interval '1 ms' < now() LIMIT $1`, limit)
}

// Create stores the first row of a transactional id. It returns model.ErrTransactionChanged if the id has one.
func (s TransactionStore) Create(ctx context.Context, t model.Transaction) error {
	if err := s.checkIDLimit(ctx); err != nil {
		return err
	}
	tag, err := s.pool.Exec(ctx, `
INSERT INTO transactions
       (id, version, producer_id, producer_epoch, previous_id, previous_epoch, timeout_ms, phase, serial, has_offsets)
VALUES ($1, 1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING`, []byte(t.ID),
		t.Producer.ID, t.Producer.Epoch, t.Previous.ID, t.Previous.Epoch, t.TimeoutMs, t.Phase, t.Serial, t.HasOffsets)
	if err != nil {
		return fmt.Errorf("create transactional id %q: %w", t.ID, err)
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
