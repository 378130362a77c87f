package metadata

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// JournalStore commits batches to the journal, and reads and trims it.
type JournalStore struct{ *connections }

// journalFormat is the version of a journal row and of the bytes that it names. See docs/format/journal.md.
const journalFormat = 1

// commitSQL raises the session's commit number and inserts the row. The insert reads the update's result, so it happens
// only if the update has locked the session's row and found it unfenced.
const commitSQL = advanceSQL + insertFlushSQL

// commitMarkersSQL also deletes the rows which say that the markers are owed, so that each is written only once.
const commitMarkersSQL = advanceSQL + `, cleared AS (
    DELETE FROM transaction_partitions tp
     USING advanced, unnest($10::bigint[], $11::bigint[], $12::bigint[]) AS m(partition_id, producer_id, serial)
     WHERE (tp.partition_id, tp.producer_id, tp.serial) = (m.partition_id, m.producer_id, m.serial)
)` + insertFlushSQL

const advanceSQL = `
WITH advanced AS (
    UPDATE sessions SET commit_number = $2 WHERE id = $1 AND commit_number = $2 - 1 AND NOT fenced RETURNING id
)`

const insertFlushSQL = `
INSERT INTO journal (session, format, partition_ids, base_offsets, end_offsets, sizes, data, object_key)
SELECT id, $3, $4, $5, $6, $7, $8, nullif($9, '') FROM advanced
RETURNING id`

// confirmSQL finds out whether a commit has happened. It changes nothing, but unlike a read it waits for a commit that
// is in flight, and for the standby.
const confirmSQL = `UPDATE sessions SET commit_number = $2 WHERE id = $1 AND commit_number = $2`

// Commit inserts f as the session's commit number n, and returns the id of its row. The id is 0 if an earlier call has
// committed it. After any error but model.ErrFenced, call Commit again with the same arguments.
func (s JournalStore) Commit(ctx context.Context, n int64, f model.Flush) (int64, error) {
	sql, args := commitSQL, []any{
		[16]byte(s.id), n, journalFormat,
		column(f.Ranges, func(r model.Range) int64 { return r.Partition }),
		column(f.Ranges, func(r model.Range) int64 { return r.Base }),
		column(f.Ranges, func(r model.Range) int64 { return r.End }),
		column(f.Ranges, func(r model.Range) int32 { return r.Size }),
		f.Data, f.ObjectKey,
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
	if !errors.Is(err, pgx.ErrNoRows) {
		return 0, fmt.Errorf("commit to the journal: %w", err)
	}
	// No row was inserted. Either the session is fenced, or an earlier call has committed and its reply was lost.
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
// partition. The log start plays no part: a row of deleted records may be all that remembers where the log ends.
const trimSQL = `
WITH page AS MATERIALIZED (
    SELECT id, partition_ids, end_offsets FROM journal
     WHERE id > $2 AND (session = $1 OR session NOT IN (SELECT id FROM sessions WHERE NOT fenced))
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

// Trim deletes the rows that checkpoints have made needless, and queues their objects for deletion. It takes the rows
// of this session and of fenced ones.
func (s JournalStore) Trim(ctx context.Context) error {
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
