package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// SessionsToSweep returns up to limit fenced sessions whose last lease ended at
// least age ago.
func (s GarbageStore) SessionsToSweep(ctx context.Context, age time.Duration, limit int) ([]model.SessionID, error) {
	rows, _ := s.pool.Query(ctx, `SELECT id FROM sessions WHERE fenced AND lease_expires < now() - $1::interval LIMIT $2`, age, limit)
	sessions, err := pgx.CollectRows(rows, pgx.RowTo[model.SessionID])
	if err != nil {
		return nil, fmt.Errorf("look for ended sessions: %w", err)
	}
	return sessions, nil
}

// ForgetSessions drops the rows of fenced sessions whose orphans have been
// swept. A session without a row counts as fenced.
func (s GarbageStore) ForgetSessions(ctx context.Context, sessions []model.SessionID) error {
	_, err := s.pool.Exec(ctx, `
WITH gone AS (DELETE FROM sessions WHERE id = ANY($1) AND fenced RETURNING id)
DELETE FROM claims WHERE session IN (TABLE gone)`, sessions)
	if err != nil {
		return fmt.Errorf("forget ended sessions: %w", err)
	}
	return nil
}

// Strays returns those of the objects that nothing refers to. Fences and
// references come from one snapshot, so a fenced writer's strays stay strays.
func (s GarbageStore) Strays(ctx context.Context, listed []model.ListedObject) ([]model.Stray, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT l.key, now() - l.modified, s.id IS NOT NULL, coalesce(s.fenced, false), coalesce(l.modified - s.lease_expires, '0')
  FROM unnest($1::text[], $2::text[], $3::uuid[], $4::timestamptz[]) AS l(key, data_key, writer, modified)
  LEFT JOIN sessions s ON s.id = l.writer
 WHERE NOT EXISTS (SELECT FROM objects WHERE key = l.data_key COLLATE "C")
   AND NOT EXISTS (SELECT FROM garbage WHERE key = l.key COLLATE "C")
   AND NOT EXISTS (SELECT FROM journal WHERE object_key = l.key)`,
		column(listed, func(l model.ListedObject) string { return l.Key }),
		column(listed, func(l model.ListedObject) string { return l.DataKey }),
		column(listed, func(l model.ListedObject) [16]byte { return l.Writer }),
		column(listed, func(l model.ListedObject) time.Time { return l.Modified }))
	strays, err := pgx.CollectRows(rows, pgx.RowToStructByPos[model.Stray])
	if err != nil {
		return nil, fmt.Errorf("compare %d objects with the database: %w", len(listed), err)
	}
	return strays, nil
}
