package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// This file repairs the sequences of Postgres after a move by logical replication, which copies rows but leaves
// sequences at their start. A journal row that then got a low id would lie below its partition's replay_from, where the
// next leader does not look for it.

// sequenceLeap is how far above the highest id in use a repaired sequence goes on. That clears the ids which running
// brokers remember, and any that they take during the repair.
const sequenceLeap = 1 << 32

// sequenceNeedsSQL gives, for each sequence, the next id that it would hand out and the lowest that it safely may. $1
// is a journal id that is known to be used.
const sequenceNeedsSQL = `
SELECT 'journal_ids' AS name, (SELECT last_value + is_called::int FROM journal_ids) AS next,
       greatest($1::bigint + 1, (SELECT max(id) + 1 FROM journal), (SELECT max(replay_from) FROM partitions)) AS needed
UNION ALL
SELECT 'partitions_id_seq', (SELECT last_value + is_called::int FROM partitions_id_seq),
       greatest((SELECT max(id) FROM partitions), (SELECT last_partition FROM catalog)) + 1`

// repairMigrationIDsSQL repairs the sequence of the table of migrations, which the next migration uses.
const repairMigrationIDsSQL = `
SELECT setval(s, max(id)) FROM varve_migrations, CAST(pg_get_serial_sequence('varve_migrations', 'id') AS regclass) s
 GROUP BY s HAVING max(id) > coalesce(pg_sequence_last_value(s), 0)`

// querier is a pool or a single connection.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	Begin(ctx context.Context) (pgx.Tx, error)
}

// SequencesBehind names the sequences that would hand out ids which are too low.
func (s IdentityStore) SequencesBehind(ctx context.Context) ([]string, error) {
	return sequencesBehind(ctx, s.pool, 0)
}

func sequencesBehind(ctx context.Context, db querier, journalID int64) ([]string, error) {
	rows, _ := db.Query(ctx, `SELECT name FROM (`+sequenceNeedsSQL+`) s WHERE next < needed`, journalID)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	return names, failedTo("look at the sequences", err)
}

// RepairSequences moves each sequence that is behind above the ids in use.
func (s IdentityStore) RepairSequences(ctx context.Context) error {
	return repairSequences(ctx, s.pool, 0)
}

func repairSequences(ctx context.Context, db querier, journalID int64) error {
	behind, err := sequencesBehind(ctx, db, journalID)
	if err != nil || len(behind) == 0 {
		return err
	}
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		var batch pgx.Batch
		// Brokers take turns, so that none sets a sequence back.
		batch.Queue(`SELECT FROM cluster FOR NO KEY UPDATE`)
		// Rows may have been given low ids already, so takeovers read the whole journal.
		batch.Queue(`
UPDATE partitions SET replay_from = 0 WHERE id IN (SELECT id FROM partitions ORDER BY id FOR NO KEY UPDATE)`)
		// This comes last, since a rollback does not undo it.
		batch.Queue(`SELECT setval(name, needed + $2) FROM (`+sequenceNeedsSQL+`) s WHERE next < needed`,
			journalID, int64(sequenceLeap))
		return tx.SendBatch(ctx, &batch).Close()
	})
	return failedTo(fmt.Sprintf("repair the sequences %v", behind), err)
}
