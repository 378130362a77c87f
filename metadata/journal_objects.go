package metadata

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// RegisterObject gives a journal object the row that it needs before a commit may point at it. number counts the
// session's objects. It is safe to repeat.
func (s JournalStore) RegisterObject(ctx context.Context, key string, number, size int64) error {
	// If the row is there already, the update makes this call wait for the standby as the first one would have.
	return s.exec(ctx, "register a journal object", `
INSERT INTO journal_objects (key, session, number, size) VALUES ($1, $2, $3, $4)
ON CONFLICT (key) DO UPDATE SET size = excluded.size`, key, s.id, number, size)
}

// pointedAtSQL lists the objects that journal rows point at.
const pointedAtSQL = `SELECT unnest(objects) FROM journal WHERE objects IS NOT NULL`

const lockUnusedObjectsSQL = `
SELECT key FROM journal_objects
 WHERE key = ANY(ARRAY(SELECT key FROM journal_objects WHERE finished OR created_at < now() - $1::interval
                       EXCEPT ` + pointedAtSQL + ` LIMIT $2))
   FOR UPDATE SKIP LOCKED`

// retireObjectsSQL looks for pointers again, since one may have committed between the last statement's snapshot and its
// lock. None can commit while the lock is held.
const retireObjectsSQL = `
WITH gone AS (
    DELETE FROM journal_objects
     WHERE key = ANY(ARRAY(SELECT unnest($1::text[]) COLLATE "C" EXCEPT ` + pointedAtSQL + `))
    RETURNING key
)
INSERT INTO garbage (key) TABLE gone ON CONFLICT DO NOTHING`

// CollectObjects queues for deletion the journal objects that no row points at, and that none will. The caller says
// that no more pointers will be committed to its own objects with numbers below finishedBelow. An object of which its
// writer never says so is kept for model.JournalObjectLifetime.
func (s JournalStore) CollectObjects(ctx context.Context, finishedBelow int64) error {
	err := s.exec(ctx, "mark journal objects as finished", `
UPDATE journal_objects SET finished = true WHERE session = $1 AND number < $2 AND NOT finished`, s.id, finishedBelow)
	const pageRows = 1000
	for count := pageRows; err == nil && count == pageRows; {
		err = failedTo("collect journal objects", pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, lockUnusedObjectsSQL, model.JournalObjectLifetime, pageRows)
			keys, err := pgx.CollectRows(rows, pgx.RowTo[string])
			if count = len(keys); err == nil && count > 0 {
				_, err = tx.Exec(ctx, retireObjectsSQL, keys)
			}
			return err
		}))
	}
	return err
}
