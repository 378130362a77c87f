package metadata

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// swapSQL replaces the input rows by the output row, or changes nothing if an input is gone. It knows an input by its
// end offset and object key, which is safe because offsets never move back into an object that they have left. The
// output takes the highest timestamp ceiling of its inputs, so that ceilings never fall. The result is true if this or
// an earlier attempt made the swap.
const swapSQL = `
WITH input AS (
    SELECT s.end_offset FROM unnest($2::bigint[], $3::text[]) AS i(end_offset, object_key),
           LATERAL (SELECT end_offset FROM segments
                     WHERE partition_id = $1 AND end_offset = i.end_offset AND object_key || '' = i.object_key
                     LIMIT 1) s
), gone AS (
    DELETE FROM segments
     WHERE partition_id = $1 AND end_offset = ANY($2) AND (SELECT count(*) FROM input) = cardinality($2)
    RETURNING timestamp_ceiling, written_at, coalesce(first_written_at, written_at) AS first_written_at
), added AS (
    INSERT INTO segments (partition_id, base_offset, end_offset, generation, max_timestamp, object_key, position, size,
                          index_position, index_size, timestamp_ceiling, written_at, first_written_at)
    SELECT $1, $4, $5, $6, $7, $8, $9, $10, $11, $12, max(timestamp_ceiling), max(written_at), min(first_written_at)
      FROM gone HAVING count(*) > 0
    RETURNING partition_id
), counted AS (
    UPDATE partitions SET rewrites = rewrites + 1 WHERE id = $1 AND EXISTS (TABLE added)
), forgotten AS (
    DELETE FROM aborts WHERE partition_id = $1 AND marker_offset = ANY($13) AND EXISTS (TABLE added)
)
SELECT EXISTS (TABLE added) OR EXISTS (SELECT FROM segments WHERE object_key = $8)`

// SwapSegments applies each swap whose inputs are all still there, and reports which it applied. It queues for deletion
// every object that is left without a segment, including the new object of a swap that was not applied. After any error
// but ErrFenced, it may be called again.
func (s CompactionStore) SwapSegments(ctx context.Context, swaps []model.Swap) ([]bool, error) {
	won := make([]bool, len(swaps))
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		var batch pgx.Batch
		batch.Queue(lockPartitionsSQL, column(swaps, func(w model.Swap) int64 { return w.Output.Partition }))
		queueObjects(&batch, column(swaps, func(w model.Swap) model.Object { return w.Object }))
		var touched []string
		for i, w := range swaps {
			out := w.Output
			ends := column(w.Inputs, func(d model.DatedSegment) int64 { return d.End })
			keys := column(w.Inputs, func(d model.DatedSegment) string { return d.ObjectKey })
			batch.Queue(swapSQL, out.Partition, ends, keys,
				out.Base, out.End, out.Generation, out.MaxTimestamp, out.ObjectKey, out.Position, out.Size,
				out.IndexPosition, out.IndexSize, w.DroppedAborts,
			).QueryRow(func(row pgx.Row) error { return row.Scan(&won[i]) })
			touched = append(append(touched, keys...), out.ObjectKey)
		}
		queueRetirement(&batch, touched)
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		// A fenced session's objects may have been swept as orphans.
		return s.requireUnfenced(ctx, tx)
	})
	return won, failedTo("swap segments", err)
}

// PostponeObject makes the background jobs leave a damaged object alone for pause. It reports false if the object is no
// longer in use, in which case it is not damage that it is missing.
func (s CompactionStore) PostponeObject(ctx context.Context, key string, pause time.Duration) (bool, error) {
	tag, err := s.pool.Exec(ctx, `UPDATE objects SET postponed_until = now() + $2 WHERE key = $1`, key, pause)
	return tag.RowsAffected() == 1, failedTo("set a damaged object aside", err)
}

// LivePacks returns, oldest first, up to limit objects whose keys begin with folder, and leaves out postponed ones.
func (s CompactionStore) LivePacks(ctx context.Context, folder string, limit int) ([]model.LivePack, error) {
	return queryStructs[model.LivePack](ctx, s.connections, "list the packs", `
SELECT key, size, now() - created_at FROM objects
 WHERE key > $1 AND key < $1 || '~' AND postponed_until <= now() ORDER BY key LIMIT $2`, folder, limit)
}

// SegmentsInObject returns the segments of an object that readers may still ask for, in the order of their bytes.
func (s CompactionStore) SegmentsInObject(ctx context.Context, key string) ([]model.DatedSegment, error) {
	return s.queryDated(ctx, `
 WHERE object_key = $1 AND EXISTS (
       SELECT FROM partitions p JOIN topics t ON t.id = p.topic_id
        WHERE p.id = partition_id AND t.deleted_at IS NULL AND p.log_start < end_offset)
 ORDER BY position`, key)
}
