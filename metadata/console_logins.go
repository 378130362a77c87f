package metadata

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// ConsoleLoginStore keeps the logins to the web console, so that one can be ended on every broker at once.
type ConsoleLoginStore struct{ *connections }

// Add records a login and returns its id. It also deletes the logins that have expired, and those of the principal
// beyond model.MaxConsoleLogins.
func (s ConsoleLoginStore) Add(ctx context.Context, principal string, expires time.Time) (uuid.UUID, error) {
	id := uuid.New()
	var batch pgx.Batch
	batch.Queue(`INSERT INTO console_logins (id, principal, expires_at) VALUES ($1, $2, $3)`, id, principal, expires)
	// Rows that another login is already deleting are skipped, so that two cannot deadlock.
	batch.Queue(`
DELETE FROM console_logins WHERE id IN (
    SELECT id FROM console_logins
     WHERE expires_at < now()
        OR id = ANY(ARRAY(SELECT id FROM console_logins WHERE principal = $1 ORDER BY created_at DESC OFFSET $2))
       FOR UPDATE SKIP LOCKED)`, principal, model.MaxConsoleLogins)
	return id, failedTo("record a login to the console", s.pool.SendBatch(ctx, &batch).Close())
}

// Exists reports whether a login has not been ended.
func (s ConsoleLoginStore) Exists(ctx context.Context, id uuid.UUID) (found bool, err error) {
	err = s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM console_logins WHERE id = $1)`, id).Scan(&found)
	return found, failedTo("look up a login to the console", err)
}

// End deletes a login, and returns once no failover can bring it back.
func (s ConsoleLoginStore) End(ctx context.Context, id uuid.UUID) error {
	var batch pgx.Batch
	batch.Queue(`DELETE FROM console_logins WHERE id = $1`, id)
	return failedTo("end a login to the console", s.readDurably(ctx, &batch))
}
