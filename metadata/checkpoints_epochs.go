package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// saveEpochsSQL records the offsets at which epochs begin. If an epoch appended nothing, the next begins at the same
// offset and takes over its row. The greater epoch wins, since the statement of an old leader may land late.
const saveEpochsSQL = `
INSERT INTO leader_epochs AS old (partition_id, start_offset, leader_epoch)
SELECT e.* FROM unnest($1::bigint[], $2::bigint[], $3::int[]) AS e(id, start_offset, epoch) JOIN partitions USING (id)
 ORDER BY 1, 2
    ON CONFLICT (partition_id, start_offset) DO UPDATE
   SET leader_epoch = greatest(old.leader_epoch, excluded.leader_epoch)`

// dropExpiredEpochsSQL deletes the epochs that ended at or below the log start.
const dropExpiredEpochsSQL = `
DELETE FROM leader_epochs e USING partitions p
 WHERE p.id = ANY($1) AND p.log_start > 0 AND e.partition_id = p.id
   AND e.start_offset < (SELECT max(start_offset) FROM leader_epochs
                          WHERE partition_id = p.id AND start_offset <= p.log_start)`

func queueEpochs(batch *pgx.Batch, epochs []model.OffsetEpoch) {
	batch.Queue(saveEpochsSQL,
		column(epochs, func(e model.OffsetEpoch) int64 { return e.Partition }),
		column(epochs, func(e model.OffsetEpoch) int64 { return e.Offset }),
		column(epochs, func(e model.OffsetEpoch) int32 { return e.Epoch }))
}

// BeginEpochs records the offset at which each new leader starts, and returns the restore points of those partitions.
// It is safe to repeat.
func (s CheckpointStore) BeginEpochs(
	ctx context.Context, starts []model.OffsetEpoch,
) (map[int64][]model.RestorePoint, error) {
	ids := column(starts, func(e model.OffsetEpoch) int64 { return e.Partition })
	restores := map[int64][]model.RestorePoint{}
	var batch pgx.Batch
	queueEpochs(&batch, starts)
	batch.Queue(dropExpiredEpochsSQL, ids)
	batch.Queue(`SELECT partition_id, leader_epoch, end_offset FROM restore_points WHERE partition_id = ANY($1)`, ids).
		Query(func(rows pgx.Rows) error {
			var id int64
			var point model.RestorePoint
			_, err := pgx.ForEachRow(rows, []any{&id, &point.LeaderEpoch, &point.End}, func() error {
				restores[id] = append(restores[id], point)
				return nil
			})
			return err
		})
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, fmt.Errorf("record the new leader epochs of %d partitions: %w", len(starts), err)
	}
	return restores, nil
}

// FindEpochs returns the leader epoch that wrote each of the offsets, in order. It may be model.UnknownEpoch.
func (s CheckpointStore) FindEpochs(ctx context.Context, asked []model.OffsetEpoch) ([]int32, error) {
	action := fmt.Sprintf("look up the leader epochs of %d partitions", len(asked))
	return queryValues[int32](ctx, s.connections, action, `
SELECT coalesce((SELECT leader_epoch FROM leader_epochs WHERE partition_id = a.id AND start_offset <= a.at
                  ORDER BY start_offset DESC LIMIT 1), 0)
  FROM unnest($1::bigint[], $2::bigint[]) WITH ORDINALITY AS a(id, at, n) ORDER BY n`,
		column(asked, func(e model.OffsetEpoch) int64 { return e.Partition }),
		column(asked, func(e model.OffsetEpoch) int64 { return e.Offset }))
}

// RememberEpochs records epochs that were unknown and have been read from batches. The offsets after those stay
// unknown.
func (s CheckpointStore) RememberEpochs(ctx context.Context, found []model.OffsetEpoch) error {
	var epochs []model.OffsetEpoch
	for _, e := range found {
		after := model.OffsetEpoch{Partition: e.Partition, Offset: e.Offset + 1, Epoch: model.UnknownEpoch}
		epochs = append(epochs, e, after)
	}
	var batch pgx.Batch
	queueEpochs(&batch, epochs)
	err := s.pool.SendBatch(ctx, &batch).Close()
	return failedTo(fmt.Sprintf("record the leader epochs of %d partitions", len(found)), err)
}
