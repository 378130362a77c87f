package metadata

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// SwapSegments brings the segments of a new object into use, in one transaction. Of each partition it applies all swaps
// or none, and it returns the partitions for which an input was gone. It queues for deletion every object that is left
// without a segment, which may be the new one. After any error but ErrFenced, it may be called again.
func (s CompactionStore) SwapSegments(
	ctx context.Context, object model.Object, swaps []model.Swap,
) (lost []int64, err error) {
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		all := inputsOf(swaps)
		var incomplete, swappedBefore []int64
		var batch pgx.Batch
		batch.Queue(lockPartitionsSQL, column(swaps, func(w model.Swap) int64 { return w.Output.Partition }))
		queueRows(&batch, &incomplete, pgx.RowTo[int64], missingInputsSQL, all.partitions, all.ends, all.keys)
		queueRows(&batch, &swappedBefore, pgx.RowTo[int64],
			`SELECT DISTINCT partition_id FROM segments WHERE object_key = $1 ORDER BY 1`, object.Key)
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		among := func(sorted []int64, id int64) bool { _, found := slices.BinarySearch(sorted, id); return found }
		lost = slices.DeleteFunc(slices.Clone(incomplete), func(id int64) bool { return among(swappedBefore, id) })

		batch = pgx.Batch{}
		queueObjects(&batch, []model.Object{object})
		queueSwaps(&batch, object.Key, slices.DeleteFunc(slices.Clone(swaps), func(w model.Swap) bool {
			return among(incomplete, w.Output.Partition)
		}))
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		// A fenced session's objects may have been swept as orphans.
		return s.requireUnfenced(ctx, tx)
	})
	return lost, failedTo("swap segments", err)
}

// swapInputs has the inputs of some swaps as parallel arrays. swaps has the place of each one's swap, counted from 1.
type swapInputs struct {
	partitions, ends, swaps []int64
	keys                    []string
}

func inputsOf(swaps []model.Swap) (in swapInputs) {
	for i, w := range swaps {
		for _, row := range w.Inputs {
			in.partitions, in.ends = append(in.partitions, row.Partition), append(in.ends, row.End)
			in.swaps, in.keys = append(in.swaps, int64(i+1)), append(in.keys, row.ObjectKey)
		}
	}
	return in
}

// missingInputsSQL knows an input by its end offset and object key, which is safe because offsets never move back into
// an object that they have left.
const missingInputsSQL = `
SELECT DISTINCT id FROM unnest($1::bigint[], $2::bigint[], $3::text[]) AS i(id, end_offset, object_key)
 WHERE (SELECT s.object_key FROM segments s WHERE s.partition_id = i.id AND s.end_offset = i.end_offset)
       IS DISTINCT FROM i.object_key COLLATE "C"
 ORDER BY id`

// replaceSegmentsSQL gives each output the highest timestamp ceiling of its inputs, so that ceilings never fall.
const replaceSegmentsSQL = `
WITH gone AS (
    DELETE FROM segments s USING unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS i(id, end_offset, swap)
     WHERE s.partition_id = i.id AND s.end_offset = i.end_offset
    RETURNING swap, timestamp_ceiling, written_at, coalesce(first_written_at, written_at) AS first_written_at
), carried AS (
    SELECT swap, max(timestamp_ceiling) AS ceiling, max(written_at) AS newest, min(first_written_at) AS oldest
      FROM gone GROUP BY swap
), dated AS (
    UPDATE objects SET written_at = (SELECT max(newest) FROM carried) WHERE key = $4 AND written_at IS NULL
)
INSERT INTO segments (partition_id, base_offset, end_offset, generation, max_timestamp, first_timestamp, object_key,
                      position, size, index_position, index_size, timestamp_ceiling, written_at, first_written_at)
SELECT id, base_offset, end_offset, generation, max_timestamp, first_timestamp, $4,
       position, size, index_position, index_size, ceiling, newest, oldest
  FROM unnest($5::bigint[], $6::bigint[], $7::bigint[], $8::integer[], $9::bigint[], $10::bigint[],
              $11::bigint[], $12::bigint[], $13::bigint[], $14::bigint[])
       WITH ORDINALITY AS o(id, base_offset, end_offset, generation, max_timestamp, first_timestamp,
                            position, size, index_position, index_size, swap)
  JOIN carried USING (swap)`

// queueSwaps adds the statements that apply swaps whose inputs are all there.
func queueSwaps(batch *pgx.Batch, key string, swaps []model.Swap) {
	in := inputsOf(swaps)
	partitions := column(swaps, func(w model.Swap) int64 { return w.Output.Partition })
	batch.Queue(replaceSegmentsSQL, in.partitions, in.ends, in.swaps, key, partitions,
		column(swaps, func(w model.Swap) int64 { return w.Output.Base }),
		column(swaps, func(w model.Swap) int64 { return w.Output.End }),
		column(swaps, func(w model.Swap) int32 { return w.Output.Generation }),
		column(swaps, func(w model.Swap) int64 { return w.Output.MaxTimestamp }),
		column(swaps, func(w model.Swap) int64 { return w.FirstTimestamp }),
		column(swaps, func(w model.Swap) int64 { return w.Output.Position }),
		column(swaps, func(w model.Swap) int64 { return w.Output.Size }),
		column(swaps, func(w model.Swap) int64 { return w.Output.IndexPosition }),
		column(swaps, func(w model.Swap) int64 { return w.Output.IndexSize }))
	batch.Queue(`
UPDATE partitions p SET rewrites = rewrites + 1, trimmed_to = greatest(p.trimmed_to, n.trimmed_to)
  FROM (SELECT id, max(trimmed_to) AS trimmed_to FROM unnest($1::bigint[], $2::bigint[]) AS w(id, trimmed_to)
         GROUP BY id) n
 WHERE p.id = n.id`, partitions, column(swaps, func(w model.Swap) int64 { return w.TrimmedTo }))

	var abortPartitions, markers []int64
	for _, w := range swaps {
		for _, marker := range w.DroppedAborts {
			abortPartitions, markers = append(abortPartitions, w.Output.Partition), append(markers, marker)
		}
	}
	batch.Queue(`
DELETE FROM aborts WHERE (partition_id, marker_offset) IN (SELECT * FROM unnest($1::bigint[], $2::bigint[]))`,
		abortPartitions, markers)

	touched := map[string]bool{key: true}
	for _, inputKey := range in.keys {
		touched[inputKey] = true
	}
	queueRetirement(batch, slices.Collect(maps.Keys(touched)))
}
