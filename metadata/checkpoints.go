package metadata

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// CheckpointStore records checkpoints, and reads them back for a new leader.
type CheckpointStore struct{ *connections }

// Record stores a checkpoint in one transaction, and returns the ids of the partitions for which it counts. It counts
// for a partition that is still at the same leader epoch, and whose tiered end is the new segment's base. Objects that
// hold no segment which counts are queued for deletion. After any error but model.ErrFenced, call Record again with the
// same arguments.
func (s CheckpointStore) Record(
	ctx context.Context, objects []model.Object, list []model.PartitionCheckpoint,
) (map[int64]bool, error) {
	var recorded map[int64]bool
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) (err error) {
		var winners []model.PartitionCheckpoint
		if winners, recorded, err = lockCheckpointed(ctx, tx, list); err != nil {
			return err
		}
		var batch pgx.Batch
		queueObjects(&batch, objects)
		queueCheckpoints(&batch, winners)
		// A pgx connection holds on to each argument until a later statement has as many. This empty statement makes it
		// let go of the producers' state, which can be large.
		queueCheckpoints(&batch, nil)
		queueRetirement(&batch, column(objects, func(o model.Object) string { return o.Key }))
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		// A fenced session must not commit, since the orphan sweep may have deleted its objects.
		return s.requireUnfenced(ctx, tx)
	})
	return recorded, failedTo("record a checkpoint", err)
}

// lockCheckpointed locks the partitions' rows. It returns the checkpoints that continue their logs, and the partitions
// that will then be recorded. The lock waits for an earlier attempt whose reply was lost, so what that has stored
// counts as recorded too.
func lockCheckpointed(
	ctx context.Context, tx pgx.Tx, list []model.PartitionCheckpoint,
) (winners []model.PartitionCheckpoint, recorded map[int64]bool, err error) {
	byPartition := make(map[int64]model.PartitionCheckpoint, len(list))
	for _, c := range list {
		byPartition[c.Partition] = c
	}
	rows, _ := tx.Query(ctx, `
SELECT id, leader_epoch, tiered_end FROM partitions WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE`,
		column(list, func(c model.PartitionCheckpoint) int64 { return c.Partition }))
	recorded = make(map[int64]bool, len(list))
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

// recordCheckpointsSQL moves each partition's tiered end and inserts its segment. It also empties the producer archive
// if the checkpoint replaces it, or if an older broker has made a checkpoint without keeping it up to date.
const recordCheckpointsSQL = `
WITH closed AS (
    SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::text[], $6::bigint[], $7::bigint[],
                         $8::bigint[], $9::bigint[], $10::bigint[], $11::bytea[], $12::bigint[], $13::bigint[],
                         $14::bigint[], $15::boolean[], $16::bigint[], $17::int[])
        AS c(id, base_offset, end_offset, max_timestamp, object_key, position, size,
             index_position, index_size, stable_end, producer_state, replay_from, longest_abort,
             forgotten_below, replaces_archive, first_timestamp, generation)
), emptied AS (
    DELETE FROM producer_archives WHERE partition_id = ANY(ARRAY(
        SELECT id FROM closed JOIN partitions p USING (id)
         WHERE closed.replaces_archive OR p.archive_as_of <> p.tiered_end))
), advanced AS (
    UPDATE partitions p
       SET tiered_end = closed.end_offset, stable_end = closed.stable_end, producer_state = closed.producer_state,
           archive_as_of = closed.end_offset, forgotten_below = greatest(p.forgotten_below, closed.forgotten_below),
           max_timestamp = greatest(p.max_timestamp, closed.max_timestamp),
           replay_from = greatest(p.replay_from, closed.replay_from),
           longest_abort = greatest(p.longest_abort, closed.longest_abort)
      FROM closed WHERE p.id = closed.id
    RETURNING p.id, p.max_timestamp AS ceiling
)
INSERT INTO segments (partition_id, base_offset, end_offset, first_timestamp, max_timestamp, timestamp_ceiling,
                      object_key, position, size, index_position, index_size, generation)
SELECT id, base_offset, end_offset, first_timestamp, max_timestamp, ceiling,
       object_key, position, size, index_position, index_size, generation
  FROM closed JOIN advanced USING (id)`

func queueCheckpoints(batch *pgx.Batch, list []model.PartitionCheckpoint) {
	batch.Queue(recordCheckpointsSQL,
		column(list, func(c model.PartitionCheckpoint) int64 { return c.Partition }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.Base }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.End }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.MaxTimestamp }),
		column(list, func(c model.PartitionCheckpoint) string { return c.ObjectKey }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.Position }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.Size }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.IndexPosition }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.IndexSize }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.LastStableOffset }),
		column(list, func(c model.PartitionCheckpoint) []byte { return c.Producers.Snapshot }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.ReplayFrom }),
		column(list, func(c model.PartitionCheckpoint) int64 { return longestAbort(c.Aborts) }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.Producers.ForgottenBelow }),
		column(list, func(c model.PartitionCheckpoint) bool { return c.Producers.ReplacesArchive }),
		column(list, func(c model.PartitionCheckpoint) int64 { return c.FirstTimestamp }),
		column(list, func(c model.PartitionCheckpoint) int32 { return c.Generation }))
	queueProducerArchives(batch, list)

	var partitions []int64
	var aborts []model.Abort
	for _, c := range list {
		for _, a := range c.Aborts {
			partitions, aborts = append(partitions, c.Partition), append(aborts, a)
		}
	}
	queueAborts(batch, partitions, aborts)
}

// UncheckpointedPartitions returns the live partitions that have records in the journal alone, or lack the marker of a
// transaction that has been decided.
func (s CheckpointStore) UncheckpointedPartitions(ctx context.Context) ([]model.Leadership, error) {
	return queryStructs[model.Leadership](ctx, s.connections, "look for records that are not in the bucket", `
SELECT p.id, coalesce(p.leader, `+nobodySQL+`), p.leader_epoch
  FROM partitions p JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
  LEFT JOIN (`+journalEndsSQL+`) j ON j.id = p.id
 WHERE p.tiered_end < j.end_offset
    OR p.id IN (SELECT partition_id FROM transaction_partitions WHERE commits IS NOT NULL)`)
}
