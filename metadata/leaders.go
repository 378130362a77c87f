package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// LeaderStore reads which session leads each partition and group shard, and moves them.
type LeaderStore struct{ *connections }

// A seat moves only when its leader lets go of it or is fenced. A fence is for
// good, so reading it without a lock is safe.
const movableSQL = `
  FROM unnest($1::bigint[], $2::int[], $3::uuid[]) AS m(id, epoch, target)
 WHERE seat.id = m.id AND seat.leader_epoch = m.epoch
   AND (seat.leader = $4 OR NOT EXISTS (SELECT FROM sessions WHERE id = seat.leader AND NOT fenced))`

const newLeaderSQL = `leader = nullif(m.target, '00000000-0000-0000-0000-000000000000'), leader_epoch = seat.leader_epoch + 1`

const movePartitionsSQL = `
WITH moved AS (UPDATE partitions seat SET ` + newLeaderSQL + movableSQL + ` RETURNING topic_id)
UPDATE topics SET layout_version = $5 WHERE id IN (TABLE moved)`

const moveShardsSQL = `UPDATE group_shards seat SET layout_version = $5, ` + newLeaderSQL + movableSQL

// MovePartitions applies those of moves that are still allowed. The session
// must have stopped serving the ones that it leads.
func (s LeaderStore) MovePartitions(ctx context.Context, moves []model.Move) error {
	return s.move(ctx, lockPartitionsSQL, movePartitionsSQL, moves)
}

// MoveShards is MovePartitions for group shards.
func (s LeaderStore) MoveShards(ctx context.Context, moves []model.Move) error {
	return s.move(ctx, `SELECT FROM group_shards WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE`, moveShardsSQL, moves)
}

// Whoever changes many partition rows locks them in this order first.
const lockPartitionsSQL = `SELECT FROM partitions WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE`

func (s LeaderStore) move(ctx context.Context, lockSQL, moveSQL string, moves []model.Move) error {
	ids := column(moves, func(m model.Move) int64 { return m.ID })
	epochs := column(moves, func(m model.Move) int32 { return m.Epoch })
	targets := column(moves, func(m model.Move) [16]byte { return m.To })
	err := s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		var batch pgx.Batch
		batch.Queue(lockSQL, ids)
		batch.Queue(moveSQL, ids, epochs, targets, s.id, version)
		return tx.SendBatch(ctx, &batch).Close()
	})
	if err != nil {
		return fmt.Errorf("move %d seats: %w", len(moves), err)
	}
	return nil
}

// RecordHandovers lets the next leaders skip most of the journal, and notice if
// its tail is missing. A takeover is correct without it.
func (s LeaderStore) RecordHandovers(ctx context.Context, handovers []model.Handover) error {
	ids := column(handovers, func(h model.Handover) int64 { return h.Partition })
	var batch pgx.Batch
	batch.Queue(lockPartitionsSQL, ids)
	batch.Queue(`
UPDATE partitions p
   SET released_end = h.log_end,
       replay_from = greatest(p.replay_from,
           CASE WHEN h.log_end = p.tiered_end THEN (SELECT last_value FROM journal_ids) ELSE h.replay_from END)
  FROM unnest($1::bigint[], $2::int[], $3::bigint[], $4::bigint[]) AS h(id, epoch, log_end, replay_from)
 WHERE p.id = h.id AND p.leader_epoch = h.epoch`, ids,
		column(handovers, func(h model.Handover) int32 { return h.Epoch }),
		column(handovers, func(h model.Handover) int64 { return h.LogEndOffset }),
		column(handovers, func(h model.Handover) int64 { return h.ReplayFrom }))
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return fmt.Errorf("record the end of %d partitions: %w", len(handovers), err)
	}
	return nil
}
