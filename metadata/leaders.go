package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// LeaderStore moves the leadership of partitions and group shards from one session to another.
type LeaderStore struct{ *connections }

// movableSQL lets a leadership move only if it is still at the move's epoch, and either its leader asks for the move or
// is fenced. A fence is never undone, so it is safe to read without a lock.
const movableSQL = `
  FROM unnest($1::bigint[], $2::int[], $3::uuid[], $6::int[]) AS m(id, epoch, target, min_epoch)
 WHERE led.id = m.id AND led.leader_epoch = m.epoch
   AND (led.leader = $4 OR NOT EXISTS (SELECT FROM sessions WHERE id = led.leader AND NOT fenced))`

const newLeaderSQL = `
leader = nullif(m.target, ` + nobodySQL + `), leader_epoch = greatest(led.leader_epoch + 1, m.min_epoch)`

const movePartitionsSQL = `
WITH moved AS (UPDATE partitions led SET ` + newLeaderSQL + movableSQL + ` RETURNING topic_id)
UPDATE topics SET layout_version = $5 WHERE id IN (TABLE moved)`

const moveShardsSQL = `UPDATE group_shards led SET layout_version = $5, ` + newLeaderSQL + movableSQL

// MovePartitions applies those of moves that are still allowed, and ignores the rest, so it is safe to repeat. The
// session must have stopped serving the partitions that it gives away.
func (s LeaderStore) MovePartitions(ctx context.Context, moves []model.Move) error {
	return s.move(ctx, lockPartitionsSQL, movePartitionsSQL, moves)
}

// MoveShards is MovePartitions for group shards.
func (s LeaderStore) MoveShards(ctx context.Context, moves []model.Move) error {
	const lockShardsSQL = `SELECT FROM group_shards WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE`
	return s.move(ctx, lockShardsSQL, moveShardsSQL, moves)
}

// lockPartitionsSQL comes first in every transaction that changes many partition rows. Since all lock them in one
// order, none deadlock.
const lockPartitionsSQL = `SELECT FROM partitions WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE`

func (s LeaderStore) move(ctx context.Context, lockSQL, moveSQL string, moves []model.Move) error {
	ids := column(moves, func(m model.Move) int64 { return m.ID })
	epochs := column(moves, func(m model.Move) int32 { return m.Epoch })
	targets := column(moves, func(m model.Move) [16]byte { return m.To })
	minEpochs := column(moves, func(m model.Move) int32 { return m.MinEpoch })
	err := s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		var batch pgx.Batch
		batch.Queue(lockSQL, ids)
		batch.Queue(moveSQL, ids, epochs, targets, s.id, version, minEpochs)
		return tx.SendBatch(ctx, &batch).Close()
	})
	return failedTo(fmt.Sprintf("move %d leaderships", len(moves)), err)
}

// RecordHandovers stores where the logs of released partitions end. The next leaders can then skip most of the journal,
// and notice if its tail is missing. A takeover is correct without it.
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
	err := s.pool.SendBatch(ctx, &batch).Close()
	return failedTo(fmt.Sprintf("record the end of %d partitions", len(handovers)), err)
}
