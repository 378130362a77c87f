package metadata

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// JournalStore commits batches to the journal, reads and trims it, and tracks the objects that it points at.
type JournalStore struct{ *connections }

// insertFlushSQL inserts the row of a commit, and updates nothing. It reads the session's row in journal_writers, so it
// happens only while it holds a lock that the fence must wait for. If the commit before it is missing, Postgres has
// lost commits, and nothing more may be added.
const insertFlushSQL = `
WITH writer AS (SELECT session FROM journal_writers WHERE session = $1 FOR SHARE)
, inserted AS (
    INSERT INTO journal (session, commit_number, format, partition_ids, base_offsets, end_offsets, sizes,
                         summaries, data, objects)
    SELECT session, $2, $3, $4, $5, $6, $7, $8, $9, $10::text[] FROM writer
     WHERE has_committed($1, $2::bigint - 1) AND ($10::text[] IS NULL OR cardinality($10::text[]) = (` +
	lockObjectsSQL + `))
    RETURNING id
)`

// lockObjectsSQL counts the objects of a commit that have not been collected, and keeps the collector away from them
// until the commit's row can be seen.
const lockObjectsSQL = `
SELECT count(*) FROM (SELECT FROM journal_objects WHERE key = ANY($10::text[]) FOR KEY SHARE) locked`

const commitSQL = insertFlushSQL + ` SELECT id FROM inserted`

// commitMarkersSQL also deletes the rows which say that the markers are owed, so that each is written only once.
// Each is looked up by its key, because a join that was planned for an empty table would scan it.
const commitMarkersSQL = insertFlushSQL + `, cleared AS (
    DELETE FROM transaction_partitions WHERE ctid = ANY(ARRAY(
        SELECT (SELECT ctid FROM transaction_partitions tp
                 WHERE (tp.partition_id, tp.producer_id, tp.serial) = (m.partition_id, m.producer_id, m.serial))
          FROM inserted, unnest($11::bigint[], $12::bigint[], $13::bigint[]) AS m(partition_id, producer_id, serial)))
) SELECT id FROM inserted`

// confirmSQL finds out whether a commit has happened, and if so notes its number in the session's row. Unlike a read,
// that write waits for the standby.
const confirmSQL = `
UPDATE sessions SET commit_number = greatest(commit_number, $2) WHERE id = $1 AND has_committed($1, $2)`

// Commit inserts f as the session's commit number n, and returns the id of its row. The id is 0 if an earlier call has
// committed it. After any error but model.ErrFenced, call Commit again with the same arguments.
//
// It also returns model.ErrFenced if an object of f has been collected. The batches have their offsets, so the session
// cannot go on without them.
func (s JournalStore) Commit(ctx context.Context, n int64, f model.Flush) (int64, error) {
	sql, args := commitSQL, []any{
		[16]byte(s.id), n, model.JournalFormat,
		column(f.Ranges, func(r model.Range) int64 { return r.Partition }),
		column(f.Ranges, func(r model.Range) int64 { return r.Base }),
		column(f.Ranges, func(r model.Range) int64 { return r.End }),
		column(f.Ranges, func(r model.Range) int32 { return r.Size }),
		column(f.Ranges, func(r model.Range) []byte { return r.Summary }),
		f.Data, f.Objects,
	}
	if len(f.Clears) > 0 {
		sql, args = commitMarkersSQL, append(args,
			column(f.Clears, func(m model.TransactionPartition) int64 { return m.Partition }),
			column(f.Clears, func(m model.TransactionPartition) int64 { return m.ProducerID }),
			column(f.Clears, func(m model.TransactionPartition) int64 { return m.Serial }))
	}
	session := s.session.Load()
	var id int64
	err := session.journalConn.QueryRow(ctx, sql, args...).Scan(&id)
	if err == nil {
		session.past.commits.Store(n)
		session.past.journalID.Store(id)
		return id, nil
	}
	if !errors.Is(err, pgx.ErrNoRows) && sqlState(err) != stateUniqueViolation {
		return 0, fmt.Errorf("commit to the journal: %w", err)
	}
	// No row was inserted. Either the session may not commit, or an earlier call has committed and its reply was lost.
	tag, err := session.journalConn.Exec(ctx, confirmSQL, s.id, n)
	if err != nil {
		return 0, fmt.Errorf("confirm a journal commit: %w", err)
	}
	if tag.RowsAffected() == 0 {
		return 0, model.ErrFenced
	}
	session.past.commits.Store(n)
	return 0, nil
}

// ReadInline returns the inline bytes of journal rows, by id. A row that has been trimmed is left out.
func (s JournalStore) ReadInline(ctx context.Context, ids []int64) (map[int64][]byte, error) {
	rows, _ := s.pool.Query(ctx, `SELECT id, data FROM journal WHERE id = ANY($1)`, ids)
	found, err := collectMap[int64, []byte](rows)
	return found, failedTo("read the journal", err)
}

// trimSQL goes through one page of rows. A row is needed while any of its ranges is above the tiered end of a live
// partition. The log start plays no part: a row of deleted records may be all that remembers where the log ends. The
// session's own row also stays while it is the only proof of its commit. Only a row of the first format has an
// object_key, and no other row points at that object.
const trimSQL = `
WITH page AS MATERIALIZED (
    SELECT id, partition_ids, end_offsets FROM journal
     WHERE id > $2 AND (session = $1 AND commit_number <= (SELECT commit_number FROM sessions WHERE id = $1)
                        OR session NOT IN (SELECT id FROM sessions WHERE NOT fenced))
     ORDER BY id LIMIT $3
), needed AS (
    SELECT page.id FROM page
     CROSS JOIN unnest(partition_ids, end_offsets) AS r(partition_id, end_offset)
      JOIN partitions p ON p.id = r.partition_id AND p.tiered_end < r.end_offset
      JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
), unneeded AS (
    SELECT id FROM journal WHERE id = ANY(ARRAY(SELECT id FROM page EXCEPT TABLE needed)) FOR UPDATE SKIP LOCKED
), gone AS (
    DELETE FROM journal WHERE id = ANY(ARRAY(TABLE unneeded)) RETURNING object_key
), queued AS (
    INSERT INTO garbage (key) SELECT object_key FROM gone WHERE object_key IS NOT NULL ON CONFLICT DO NOTHING
)
SELECT coalesce(max(id), 0), count(*) FROM page`

// Trim deletes the rows that checkpoints have made needless. It takes the rows of this session and of fenced ones.
func (s JournalStore) Trim(ctx context.Context) error {
	commits := s.session.Load().Progress().Commits
	if err := s.exec(ctx, "note the last commit", confirmSQL+` AND commit_number < $2`, s.id, commits); err != nil {
		return err
	}
	const pageRows = 1000
	for after, count := int64(0), pageRows; count == pageRows; {
		if err := s.pool.QueryRow(ctx, trimSQL, s.id, after, pageRows).Scan(&after, &count); err != nil {
			return fmt.Errorf("trim the journal: %w", err)
		}
	}
	return nil
}

// journalEndsSQL gives, by partition id, the end of its last range in the journal.
const journalEndsSQL = `
SELECT r.id, max(r.end_offset) AS end_offset
  FROM journal CROSS JOIN unnest(partition_ids, end_offsets) AS r(id, end_offset) GROUP BY r.id`
