package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// EndUnlessLast ends the session if another broker is running, and reports
// whether it did. Brokers take turns at this, so of any number that stop
// together exactly one is told that it is the last.
func (s *Session) EndUnlessLast(ctx context.Context) (ended bool, err error) {
	var batch pgx.Batch
	batch.Queue(`SELECT FROM cluster FOR NO KEY UPDATE`)
	batch.Queue(`
WITH ended AS (
    UPDATE sessions SET fenced = true
     WHERE id = $1 AND EXISTS (SELECT FROM sessions s
                                WHERE id <> $1 AND NOT fenced AND node_id IS NOT NULL AND lease_expires > now()
                                  AND `+connectedSQL+`)
    RETURNING id
)
SELECT EXISTS (TABLE ended)`, s.id).QueryRow(func(row pgx.Row) error { return row.Scan(&ended) })
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return false, fmt.Errorf("look for other brokers: %w", err)
	}
	if ended {
		s.hint(ctx)
	}
	return ended, nil
}

// journalEndsSQL gives, by partition id, the end of its last range in the journal.
const journalEndsSQL = `
SELECT r.id, max(r.end_offset) AS end_offset
  FROM journal CROSS JOIN unnest(partition_ids, end_offsets) AS r(id, end_offset) GROUP BY r.id`

// UncheckpointedPartitions returns the live partitions that have records in the
// journal alone, or lack the marker of a transaction that has been decided.
func (s CheckpointStore) UncheckpointedPartitions(ctx context.Context) ([]model.Leadership, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT p.id, coalesce(p.leader, '00000000-0000-0000-0000-000000000000'), p.leader_epoch
  FROM partitions p JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
  LEFT JOIN (`+journalEndsSQL+`) j ON j.id = p.id
 WHERE p.tiered_end < j.end_offset
    OR p.id IN (SELECT partition_id FROM transaction_partitions WHERE commits IS NOT NULL)`)
	seats, err := pgx.CollectRows(rows, pgx.RowToStructByPos[model.Leadership])
	if err != nil {
		return nil, fmt.Errorf("look for records that are not in the bucket: %w", err)
	}
	return seats, nil
}
