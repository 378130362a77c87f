package metadata

import (
	"context"
	"fmt"
	"math"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// ReadTakeover reads the partitions' checkpoints and the journal rows above them, in one snapshot. A new leader calls
// it after its epoch has committed. From then on no other session can checkpoint the partitions, so the rows stay.
//
// Unless restore is nil, it is given the producers as of those checkpoints: for each partition first the snapshot, and
// then the parts of the archive.
func (s CheckpointStore) ReadTakeover(
	ctx context.Context, partitions []int64, restore func(model.StoredProducers),
) (model.Takeover, error) {
	t, err := s.readTakeover(ctx, partitions, restore, journalColumnsSQL)
	if restore == nil && sqlState(err) == stateUndefinedColumn {
		// `varve check` also reads databases that no broker has migrated yet.
		return s.readTakeover(ctx, partitions, nil, firstJournalColumnsSQL)
	}
	return t, err
}

// These give a journal row's objects and its summaries.
const (
	journalColumnsSQL      = `coalesce(objects, array_remove(ARRAY[object_key], NULL)), summaries`
	firstJournalColumnsSQL = `array_remove(ARRAY[object_key], NULL), NULL::bytea[]`
)

func (s CheckpointStore) readTakeover(
	ctx context.Context, partitions []int64, restore func(model.StoredProducers), journalColumns string,
) (model.Takeover, error) {
	t := model.Takeover{Checkpoints: make(map[int64]model.Checkpoint, len(partitions))}
	err := s.inSnapshot(ctx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `
SELECT id, coalesce(leader, `+nobodySQL+`), leader_epoch, tiered_end, longest_abort, replay_from, released_end
  FROM partitions WHERE id = ANY($1)`, partitions)
		checkpoints, err := pgx.CollectRows(rows, pgx.RowToStructByPos[model.Checkpoint])
		if err != nil {
			return err
		}
		if restore != nil {
			if err := readProducers(ctx, tx, partitions, restore); err != nil {
				return err
			}
		}
		replayFrom := int64(math.MaxInt64)
		for _, c := range checkpoints {
			t.Checkpoints[c.ID] = c
			replayFrom = min(replayFrom, c.ReplayFrom)
		}
		return readJournal(ctx, tx, &t, replayFrom, journalColumns)
	})
	if err != nil {
		return model.Takeover{}, fmt.Errorf("read the checkpoints and journal of %d partitions: %w",
			len(partitions), err)
	}
	return t, nil
}

// readJournal adds to t the rows, from an id on, that have ranges above its checkpoints.
func readJournal(ctx context.Context, tx pgx.Tx, t *model.Takeover, from int64, journalColumns string) error {
	rows, _ := tx.Query(ctx, `
SELECT id, format, coalesce(octet_length(data), 0), partition_ids, base_offsets, end_offsets, sizes,
       `+journalColumns+`
  FROM journal WHERE id >= $1 ORDER BY id`, from)
	var (
		read                    model.JournalRow
		partitions, bases, ends []int64
		sizes                   []int32
		summaries               [][]byte
	)
	columns := []any{
		&read.ID, &read.Format, &read.InlineSize, &partitions, &bases, &ends, &sizes, &read.Objects, &summaries,
	}
	_, err := pgx.ForEachRow(rows, columns, func() error {
		row, position := read, int64(0)
		for i, partition := range partitions {
			if c, wanted := t.Checkpoints[partition]; wanted && ends[i] > c.TieredEnd {
				r := model.Range{Partition: partition, Base: bases[i], End: ends[i], Size: sizes[i]}
				if i < len(summaries) {
					r.Summary = summaries[i]
				}
				row.Ranges = append(row.Ranges, model.PlacedRange{Range: r, Position: position})
			}
			position += int64(sizes[i])
		}
		if len(row.Ranges) == 0 {
			return nil
		}
		if row.Format != model.JournalFormat && row.Format != model.FirstJournalFormat {
			return fmt.Errorf("journal row %d has format version %d, and this Varve reads version %d and earlier",
				row.ID, row.Format, model.JournalFormat)
		}
		t.Journal = append(t.Journal, row)
		return nil
	})
	return err
}
