package metadata

import (
	"context"

	"github.com/varvelog/varve/metadata/model"
)

// journalEndsSQL gives, by partition id, the end of its last range in the journal.
const journalEndsSQL = `
SELECT r.id, max(r.end_offset) AS end_offset
  FROM journal CROSS JOIN unnest(partition_ids, end_offsets) AS r(id, end_offset) GROUP BY r.id`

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
