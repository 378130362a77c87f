package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// CheckpointStore records checkpoints, and reads them back for a new leader.
type CheckpointStore struct{ *connections }

// Record records each cut whose partition is still at the cut's epoch
// and tiered up to its base, and returns the partitions that now end at their
// cut. Objects that no cut won are queued for deletion. After any error but
// ErrFenced, call it again with the same arguments.
func (s CheckpointStore) Record(ctx context.Context, objects []model.Object, cuts []model.PartitionCheckpoint) (map[int64]bool, error) {
	var recorded map[int64]bool
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) (err error) {
		var winners []model.PartitionCheckpoint
		if winners, recorded, err = lockCuts(ctx, tx, cuts); err != nil {
			return err
		}
		var batch pgx.Batch
		queueObjects(&batch, objects)
		queueCuts(&batch, winners)
		// A connection of pgx holds on to each argument until a later statement has
		// as many. This one changes nothing, and lets go of the producers' state.
		queueCuts(&batch, nil)
		queueRetirement(&batch, column(objects, func(o model.Object) string { return o.Key }))
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		// A fenced session's objects may have been swept as orphans.
		return s.requireUnfenced(ctx, tx)
	})
	if err != nil {
		return nil, fmt.Errorf("record a checkpoint: %w", err)
	}
	return recorded, nil
}

// lockCuts compares each cut with its partition's row. The lock waits for an
// earlier attempt whose reply was lost, so that attempt's cuts show as recorded.
func lockCuts(ctx context.Context, tx pgx.Tx, cuts []model.PartitionCheckpoint) (winners []model.PartitionCheckpoint, recorded map[int64]bool, err error) {
	byPartition := make(map[int64]model.PartitionCheckpoint, len(cuts))
	for _, c := range cuts {
		byPartition[c.Partition] = c
	}
	rows, _ := tx.Query(ctx, `
SELECT id, leader_epoch, tiered_end FROM partitions WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE`,
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.Partition }))
	recorded = make(map[int64]bool, len(cuts))
	var id, tieredEnd int64
	var epoch int32
	_, err = pgx.ForEachRow(rows, []any{&id, &epoch, &tieredEnd}, func() error {
		c := byPartition[id]
		if epoch == c.Epoch && tieredEnd == c.Base {
			winners = append(winners, c)
		}
		recorded[id] = epoch == c.Epoch && (tieredEnd == c.Base || tieredEnd == c.End)
		return nil
	})
	return winners, recorded, err
}

const recordCutsSQL = `
WITH cut AS (
    SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::text[], $6::bigint[], $7::bigint[],
                         $8::bigint[], $9::bigint[], $10::bigint[], $11::bytea[], $12::bigint[], $13::bigint[],
                         $14::bigint[], $15::boolean[])
        AS c(id, base_offset, end_offset, max_timestamp, object_key, position, size,
             index_position, index_size, stable_end, producer_state, replay_from, longest_abort,
             forgotten_below, replaces_archive)
), emptied AS (
    DELETE FROM producer_archives WHERE partition_id = ANY(ARRAY(
        SELECT id FROM cut JOIN partitions p USING (id) WHERE cut.replaces_archive OR p.archive_as_of <> p.tiered_end))
), advanced AS (
    UPDATE partitions p
       SET tiered_end = cut.end_offset, stable_end = cut.stable_end, producer_state = cut.producer_state,
           archive_as_of = cut.end_offset, forgotten_below = greatest(p.forgotten_below, cut.forgotten_below),
           max_timestamp = greatest(p.max_timestamp, cut.max_timestamp),
           replay_from = greatest(p.replay_from, cut.replay_from),
           longest_abort = greatest(p.longest_abort, cut.longest_abort)
      FROM cut WHERE p.id = cut.id
    RETURNING p.id, p.max_timestamp AS ceiling
)
INSERT INTO segments (partition_id, base_offset, end_offset, max_timestamp, timestamp_ceiling,
                      object_key, position, size, index_position, index_size)
SELECT id, base_offset, end_offset, max_timestamp, ceiling, object_key, position, size, index_position, index_size
  FROM cut JOIN advanced USING (id)`

func queueCuts(batch *pgx.Batch, cuts []model.PartitionCheckpoint) {
	batch.Queue(recordCutsSQL,
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.Partition }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.Base }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.End }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.MaxTimestamp }),
		column(cuts, func(c model.PartitionCheckpoint) string { return c.ObjectKey }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.Position }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.Size }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.IndexPosition }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.IndexSize }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.LastStableOffset }),
		column(cuts, func(c model.PartitionCheckpoint) []byte { return c.Producers.Snapshot }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.ReplayFrom }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return longestAbort(c.Aborts) }),
		column(cuts, func(c model.PartitionCheckpoint) int64 { return c.Producers.ForgottenBelow }),
		column(cuts, func(c model.PartitionCheckpoint) bool { return c.Producers.ReplacesArchive }))
	queueProducerArchives(batch, cuts)

	var partitions []int64
	var aborts []model.Abort
	for _, c := range cuts {
		for _, a := range c.Aborts {
			partitions, aborts = append(partitions, c.Partition), append(aborts, a)
		}
	}
	queueAborts(batch, partitions, aborts)
}
