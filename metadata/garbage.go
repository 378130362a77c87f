package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// GarbageStore tracks the objects that wait to be deleted from the bucket.
type GarbageStore struct{ *connections }

func queueObjects(batch *pgx.Batch, objects []model.Object) {
	batch.Queue(`
INSERT INTO objects (key, index_key, size)
SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[]) ON CONFLICT DO NOTHING`,
		column(objects, func(o model.Object) string { return o.Key }),
		column(objects, func(o model.Object) string { return o.IndexKey }),
		column(objects, func(o model.Object) int64 { return o.Size }))
}

// queueRetirement adds the statements that turn objects into garbage if they hold no segment, and that mark them for
// repacking if they hold less than they did. Two transactions may each drop one of an object's last two segments. The
// lock comes first, in a statement of its own, so that the second of them sees that both are gone.
func queueRetirement(batch *pgx.Batch, keys []string) {
	batch.Queue(lockDataObjectsSQL, keys)
	batch.Queue(`
UPDATE objects o SET unused_since = now()
 WHERE key = ANY($1) AND unused_since IS NULL AND size > (SELECT sum(size) FROM segments WHERE object_key = o.key)`,
		keys)
	batch.Queue(`
WITH gone AS (
    DELETE FROM objects o WHERE key = ANY($1) AND NOT EXISTS (SELECT FROM segments WHERE object_key = o.key)
    RETURNING key, index_key
)
INSERT INTO garbage (key) SELECT unnest(ARRAY[key, index_key]) FROM gone ON CONFLICT DO NOTHING`, keys)
}

// QueueGarbage schedules the deletion of keys that the caller wrote and has never tried to commit.
func (s GarbageStore) QueueGarbage(ctx context.Context, keys []string) error {
	return s.exec(ctx, fmt.Sprintf("queue %d objects for deletion", len(keys)), `
INSERT INTO garbage (key) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING`, keys)
}

// AbandonObjects queues for deletion the data and index objects of uploads that the caller will never commit. It goes
// on for a few seconds even if ctx has ended. If it fails, the orphan sweep finds the objects later.
func (s GarbageStore) AbandonObjects(ctx context.Context, objects ...model.Object) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	var keys []string
	for _, o := range objects {
		keys = append(keys, o.Key, o.IndexKey)
	}
	_ = s.QueueGarbage(ctx, keys)
}

// ClaimGarbage returns up to limit keys that may be deleted now, and hides them from other brokers for hold. A key must
// have waited for grace, and for the grace period of every other broker.
func (s GarbageStore) ClaimGarbage(ctx context.Context, grace, hold time.Duration, limit int) ([]string, error) {
	return queryValues[string](ctx, s.connections, "claim garbage", `
UPDATE garbage SET claimed_until = now() + $2
 WHERE key = ANY(ARRAY(SELECT key FROM garbage
                        WHERE queued_at <= now() - `+longestGraceSQL+` AND claimed_until <= now()
                        ORDER BY queued_at, key LIMIT $3 FOR UPDATE SKIP LOCKED))
RETURNING key`, grace, hold, limit)
}

// ForgetGarbage drops the rows of keys that have left the bucket.
func (s GarbageStore) ForgetGarbage(ctx context.Context, keys []string) error {
	return s.exec(ctx, "forget deleted objects", `DELETE FROM garbage WHERE key = ANY($1)`, keys)
}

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
   AND NOT EXISTS (SELECT FROM journal_objects WHERE key = l.key COLLATE "C")
   AND NOT EXISTS (SELECT FROM journal WHERE object_key = l.key)`,
		column(listed, func(l model.ListedObject) string { return l.Key }),
		column(listed, func(l model.ListedObject) string { return l.DataKey }),
		column(listed, func(l model.ListedObject) [16]byte { return l.Writer }),
		column(listed, func(l model.ListedObject) time.Time { return l.Modified }))
}
