package metadata

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// JournalBucketStore records which sessions have put journal objects in which journal buckets.
type JournalBucketStore struct{ *connections }

// Add records that this session puts objects in a journal bucket. It must return before the first one is put there.
func (s JournalBucketStore) Add(ctx context.Context, id uuid.UUID, url string) error {
	return s.exec(ctx, "record a journal bucket", `
INSERT INTO journal_buckets (session, id, url) VALUES ($1, $2, $3)
    ON CONFLICT (session, id) DO UPDATE SET url = $3`, s.id, id, url)
}

// IDs returns the ids of the journal bucket that sessions have reached by a URL, newest first. It returns none for a
// URL that is new to the cluster.
func (s JournalBucketStore) IDs(ctx context.Context, url string) ([]uuid.UUID, error) {
	rows, err := s.list(ctx, `url = $1`, url)
	var ids []uuid.UUID
	for _, row := range rows {
		if !slices.Contains(ids, row.ID) {
			ids = append(ids, row.ID)
		}
	}
	return ids, err
}

// list returns the rows that a condition on b selects, newest first.
func (s JournalBucketStore) list(ctx context.Context, condition string, args ...any) ([]model.JournalBucket, error) {
	rows, err := queryStructs[model.JournalBucket](ctx, s.connections, "list the journal buckets", `
SELECT session, id, url, delete_failed_at FROM journal_buckets b WHERE `+condition+` ORDER BY added_at DESC`, args...)
	if sqlState(err) == stateUndefinedTable {
		// `varve check` also reads databases that no broker has migrated yet.
		return nil, nil
	}
	return rows, err
}

// All returns every row, newest first.
func (s JournalBucketStore) All(ctx context.Context) ([]model.JournalBucket, error) {
	return s.list(ctx, `true`)
}

// OfSessions returns the journal buckets in which some sessions may have put objects.
func (s JournalBucketStore) OfSessions(ctx context.Context, sessions []model.SessionID) ([]model.JournalBucket, error) {
	return s.list(ctx, `session = ANY($1)`, sessions)
}

const runningSQL = `SELECT id FROM sessions WHERE NOT fenced AND lease_expires > now()`

// OfRunningSessions returns the journal buckets of the sessions that hold their leases.
func (s JournalBucketStore) OfRunningSessions(ctx context.Context) ([]model.JournalBucket, error) {
	return s.list(ctx, `session IN (`+runningSQL+`)`)
}

// SampleObjects returns, for each session that has journal buckets, the oldest and the newest of its objects that the
// journal points at.
func (s JournalBucketStore) SampleObjects(ctx context.Context) ([]model.SampledObject, error) {
	return queryStructs[model.SampledObject](ctx, s.connections, "sample the journal's objects", `
SELECT key, session IN (`+runningSQL+`)
  FROM (SELECT *, min(number) OVER own AS oldest, max(number) OVER own AS newest FROM journal_objects
         WHERE session IN (SELECT session FROM journal_buckets) AND key IN (`+pointedAtSQL+`)
        WINDOW own AS (PARTITION BY session)) o
 WHERE number IN (oldest, newest)`)
}

// PointsAt reports whether the journal points at an object.
func (s JournalBucketStore) PointsAt(ctx context.Context, key string) (points bool, err error) {
	err = s.pool.QueryRow(ctx, `SELECT $1::text IN (`+pointedAtSQL+`)`, key).Scan(&points)
	return points, failedTo("look up a journal object", err)
}

// NoteFailedDelete records that journal buckets may still hold objects of their sessions that nothing refers to.
func (s JournalBucketStore) NoteFailedDelete(ctx context.Context, rows []model.JournalBucket) error {
	sessions, ids := journalBucketKeys(rows)
	return s.exec(ctx, "note a failed delete from a journal bucket", `
UPDATE journal_buckets SET delete_failed_at = now()
 WHERE (session, id) IN (SELECT * FROM unnest($1::uuid[], $2::uuid[]))`, sessions, ids)
}

// endedSQL says whether the session of the row b is fenced, and its last lease ended at least $1 ago.
const endedSQL = `
NOT EXISTS (SELECT FROM sessions WHERE id = b.session AND NOT (fenced AND lease_expires < now() - $1::interval))`

// ToSweep returns the rows whose buckets may hold objects that nothing will delete: those in which a delete has failed,
// and those of sessions that ended at least age ago.
func (s JournalBucketStore) ToSweep(ctx context.Context, age time.Duration) ([]model.JournalBucket, error) {
	return s.list(ctx, `delete_failed_at IS NOT NULL OR `+endedSQL, age)
}

// NoteSwept takes rows whose buckets have just been rid of their sessions' unreferenced objects. It forgets the deletes
// that failed there at least age ago.
func (s JournalBucketStore) NoteSwept(ctx context.Context, rows []model.JournalBucket, age time.Duration) error {
	sessions, ids := journalBucketKeys(rows)
	return s.exec(ctx, "note the sweep of a journal bucket", `
UPDATE journal_buckets SET delete_failed_at = NULL
 WHERE (session, id) IN (SELECT * FROM unnest($1::uuid[], $2::uuid[])) AND delete_failed_at < now() - $3::interval`,
		sessions, ids, age)
}

// ForgetEnded drops those of the rows whose sessions ended at least age ago, unless the journal still refers to an
// object of that session.
func (s JournalBucketStore) ForgetEnded(ctx context.Context, rows []model.JournalBucket, age time.Duration) error {
	sessions, ids := journalBucketKeys(rows)
	return s.exec(ctx, "forget journal buckets", `
DELETE FROM journal_buckets b
 WHERE (session, id) IN (SELECT * FROM unnest($2::uuid[], $3::uuid[])) AND `+endedSQL+`
   AND session NOT IN (SELECT session FROM journal_objects)`, age, sessions, ids)
}

// queueJournalBuckets adds the rows that a restore has found.
func queueJournalBuckets(batch *pgx.Batch, rows []model.JournalBucket) {
	sessions, ids := journalBucketKeys(rows)
	batch.Queue(`
INSERT INTO journal_buckets (session, id, url)
SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::text[]) ON CONFLICT DO NOTHING`,
		sessions, ids, column(rows, func(b model.JournalBucket) string { return b.URL }))
}

func journalBucketKeys(rows []model.JournalBucket) (sessions []model.SessionID, ids []uuid.UUID) {
	return column(rows, func(b model.JournalBucket) model.SessionID { return b.Session }),
		column(rows, func(b model.JournalBucket) uuid.UUID { return b.ID })
}
