package metadata

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// MayArchiveProducers reports whether every broker that may take a partition over can read producer archives.
func (s CheckpointStore) MayArchiveProducers(ctx context.Context) (may bool, err error) {
	err = s.pool.QueryRow(ctx, `SELECT NOT `+recentFirstReleaseSQL).Scan(&may)
	return may, failedTo("read what the brokers know of producer state", err)
}

// queueProducerArchives adds the new parts. It must follow the statement that empties the archives which they replace.
func queueProducerArchives(batch *pgx.Batch, list []model.PartitionCheckpoint) {
	var partitions, ends []int64
	var numbers []int32
	var parts [][]byte
	for _, c := range list {
		for i, part := range c.Producers.Archive {
			partitions, ends = append(partitions, c.Partition), append(ends, c.End)
			numbers, parts = append(numbers, int32(i)), append(parts, part)
		}
	}
	if len(parts) > 0 {
		batch.Queue(`
INSERT INTO producer_archives (partition_id, tiered_end, part, data)
SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::int[], $4::bytea[])`, partitions, ends, numbers, parts)
	}
}

// readProducers gives restore each partition's snapshot, and then the parts of its archive in order. It holds one row
// in memory at a time.
func readProducers(ctx context.Context, tx pgx.Tx, partitions []int64, restore func(model.StoredProducers)) error {
	rows, _ := tx.Query(ctx, `
SELECT id, forgotten_below, false AS archived, producer_state, 0 AS tiered_end, 0 AS part
  FROM partitions WHERE id = ANY($1)
UNION ALL
SELECT p.id, p.forgotten_below, true, a.data, a.tiered_end, a.part
  FROM partitions p JOIN producer_archives a ON a.partition_id = p.id
 WHERE p.id = ANY($1) AND p.archive_as_of = p.tiered_end
 ORDER BY id, archived, tiered_end, part`, partitions)
	var row model.StoredProducers
	_, err := pgx.ForEachRow(rows, []any{&row.Partition, &row.ForgottenBelow, &row.Archived, &row.Data, nil, nil},
		func() error {
			restore(row)
			return nil
		})
	return err
}
