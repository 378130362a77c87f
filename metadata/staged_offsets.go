package metadata

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// hasStagedSQL tests whether an open transaction has staged an offset for the
// group and partition of the committed offset o.
const hasStagedSQL = `EXISTS (SELECT FROM transaction_offsets staged
         WHERE staged.group_id = o.group_id AND staged.topic_id = o.topic_id AND staged.partition = o.partition)`

// deleteWithStaged deletes the staged offsets that meet the condition chosen, so
// that their transactions do not bring back what a client has deleted. In the same
// commit it runs deletion, which is written as for deleteInShard and selects
// whether it found anything. It reports whether either did.
//
// The first statement locks the transactions, and so waits for one that is being
// decided. The second then sees the offsets which that one has committed.
func (s *connections) deleteWithStaged(
	ctx context.Context, w model.ShardWrite, chosen, deletion string, args ...any,
) (bool, error) {
	args = append([]any{w.Shard.ID, w.Shard.Epoch, w.Number}, args...)
	var staged, committed bool
	var batch pgx.Batch
	batch.Queue(heldSQL+`,
     stagers AS MATERIALIZED (
         SELECT id FROM transactions WHERE id IN (SELECT transaction_id FROM transaction_offsets WHERE `+chosen+`)
          ORDER BY id FOR NO KEY UPDATE),
     gone AS (DELETE FROM transaction_offsets WHERE transaction_id IN (TABLE stagers) AND `+chosen+` RETURNING 1)
SELECT EXISTS (TABLE gone) FROM held`, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&staged) })
	batch.Queue(heldSQL+deletion, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&committed) })
	err := s.pool.SendBatch(ctx, &batch).Close()
	if errors.Is(err, pgx.ErrNoRows) {
		err = model.ErrFenced
	}
	if err != nil {
		return false, fmt.Errorf("delete from group shard %d: %w", w.Shard.ID, err)
	}
	return staged || committed, nil
}
