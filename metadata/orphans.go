package metadata

import (
	"context"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// SessionsToSweep returns up to limit fenced sessions whose last lease ended at least age ago.
func (s GarbageStore) SessionsToSweep(ctx context.Context, age time.Duration, limit int) ([]model.SessionID, error) {
	return queryValues[model.SessionID](ctx, s.connections, "look for ended sessions", `
SELECT id FROM sessions WHERE fenced AND lease_expires < now() - $1::interval LIMIT $2`, age, limit)
}

// ForgetSessions drops the rows of fenced sessions whose orphans have been swept. A session without a row counts as
// fenced.
func (s GarbageStore) ForgetSessions(ctx context.Context, sessions []model.SessionID) error {
	return s.exec(ctx, "forget ended sessions", `
WITH gone AS (DELETE FROM sessions WHERE id = ANY($1) AND fenced RETURNING id)
DELETE FROM claims WHERE session IN (TABLE gone)`, sessions)
}

// UnreferencedObjects returns the listed objects that nothing in the database refers to. It reads sessions and
// references in one snapshot, so if an object's writer is reported as fenced, the object can never gain a reference.
func (s GarbageStore) UnreferencedObjects(
	ctx context.Context, listed []model.ListedObject,
) ([]model.UnreferencedObject, error) {
	return queryStructs[model.UnreferencedObject](ctx, s.connections, "compare objects with the database", `
SELECT l.key, now() - l.modified, s.id IS NOT NULL, coalesce(s.fenced, false),
       coalesce(l.modified - s.lease_expires, '0')
  FROM unnest($1::text[], $2::text[], $3::uuid[], $4::timestamptz[]) AS l(key, data_key, writer, modified)
  LEFT JOIN sessions s ON s.id = l.writer
 WHERE NOT EXISTS (SELECT FROM objects WHERE key = l.data_key COLLATE "C")
   AND NOT EXISTS (SELECT FROM garbage WHERE key = l.key COLLATE "C")
   AND NOT EXISTS (SELECT FROM journal WHERE object_key = l.key)`,
		column(listed, func(l model.ListedObject) string { return l.Key }),
		column(listed, func(l model.ListedObject) string { return l.DataKey }),
		column(listed, func(l model.ListedObject) [16]byte { return l.Writer }),
		column(listed, func(l model.ListedObject) time.Time { return l.Modified }))
}
