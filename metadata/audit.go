package metadata

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// RequireCluster returns nil if the database holds a schema that this binary can read.
func (s IdentityStore) RequireCluster(ctx context.Context) error {
	var present bool
	if err := s.pool.QueryRow(ctx, `SELECT to_regclass('varve_migrations') IS NOT NULL AND to_regclass('cluster') IS NOT NULL`).Scan(&present); err != nil {
		return fmt.Errorf("look at the database: %w", err)
	}
	if !present {
		return errors.New("the database holds no Varve cluster: give --postgres the URL that the brokers use")
	}
	return admitsThisBinary(s.pool.QueryRow(ctx, minMigrationSQL))
}

// Segments must cover the log up to its tiered end, and the journal what follows
// up to the end at the last release. Each gets empty ranges as bookends.
const seamsSQL = `
WITH live AS (
    SELECT p.id, t.name, p.index, p.log_start, p.tiered_end, p.released_end
      FROM partitions p JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
), ranges AS (
    SELECT p.id, false AS hot, s.base_offset, s.end_offset, 0 AS bookend
      FROM live p JOIN segments s ON s.partition_id = p.id AND s.end_offset > p.log_start
    UNION ALL SELECT id, false, tiered_end, tiered_end, 1 FROM live
    UNION ALL
    SELECT p.id, true, r.base_offset, r.end_offset, 0
      FROM journal CROSS JOIN unnest(partition_ids, base_offsets, end_offsets) AS r(id, base_offset, end_offset)
      JOIN live p ON p.id = r.id AND r.end_offset > p.tiered_end
    UNION ALL SELECT id, true, released_end, released_end, 1 FROM live
), joined AS (
    SELECT *, max(end_offset) OVER (PARTITION BY id, hot ORDER BY bookend, base_offset, end_offset
                                    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
      FROM ranges
), seams AS (
    SELECT p.name, p.index, j.*, coalesce(reached, CASE WHEN hot THEN p.tiered_end ELSE p.log_start END) AS expected
      FROM joined j JOIN live p USING (id)
)
SELECT name, index, least(base_offset, expected), greatest(base_offset, expected), base_offset < expected
  FROM seams
 WHERE base_offset > expected OR base_offset < expected AND CASE WHEN hot THEN bookend = 0 ELSE reached IS NOT NULL END
 ORDER BY 1, 2, 3`

// Seams returns the gaps and overlaps of all live partitions, from one snapshot.
func (s RecoveryStore) Seams(ctx context.Context) ([]model.Seam, error) {
	rows, _ := s.pool.Query(ctx, seamsSQL)
	seams, err := pgx.CollectRows(rows, pgx.RowToStructByPos[model.Seam])
	if err != nil {
		return nil, fmt.Errorf("look for gaps and overlaps: %w", err)
	}
	return seams, nil
}

// A data key sorts just after its index's key, so both are found through the
// primary key if the range is widened to the next data key.
const referencesSQL = `
WITH near AS (
    SELECT * FROM objects WHERE key > $1 AND key <= $2
    UNION ALL (SELECT * FROM objects WHERE key > $2 ORDER BY key LIMIT 1)
)
SELECT * FROM (
    SELECT key, true, size FROM near
    UNION ALL SELECT index_key, true, -1 FROM near
    UNION ALL SELECT object_key COLLATE "C", true, (SELECT sum(size) FROM unnest(sizes) size) FROM journal WHERE object_key IS NOT NULL
    UNION ALL SELECT key, true, -1 FROM catalog
    UNION ALL SELECT pending_key, false, -1 FROM catalog
    UNION ALL SELECT key, false, -1 FROM garbage %s
) known WHERE key > $1 AND key <= $2 ORDER BY key`

const keptCatalogsSQL = `UNION ALL SELECT key, false, -1 FROM kept_catalogs WHERE key <> (SELECT key FROM catalog)`

// References returns the keys above after and up to last, from one snapshot.
func (s RecoveryStore) References(ctx context.Context, after, last string) ([]model.Reference, error) {
	read := func(more string) ([]model.Reference, error) {
		rows, _ := s.pool.Query(ctx, fmt.Sprintf(referencesSQL, more), after, last)
		return pgx.CollectRows(rows, pgx.RowToStructByPos[model.Reference])
	}
	references, err := read(keptCatalogsSQL)
	if sqlState(err) == stateUndefinedTable {
		// `varve check` also reads databases that no broker has migrated yet.
		references, err = read("")
	}
	if err != nil {
		return nil, fmt.Errorf("read which objects the database knows: %w", err)
	}
	return references, nil
}

// LiveSessions returns the sessions that are not fenced.
func (s RecoveryStore) LiveSessions(ctx context.Context) ([]model.SessionID, error) {
	rows, _ := s.pool.Query(ctx, `SELECT id FROM sessions WHERE NOT fenced`)
	sessions, err := pgx.CollectRows(rows, pgx.RowTo[model.SessionID])
	if err != nil {
		return nil, fmt.Errorf("list the sessions: %w", err)
	}
	return sessions, nil
}

// SpansIn returns the offsets that readers need from a data or journal object.
func (s RecoveryStore) SpansIn(ctx context.Context, key string) ([]model.Span, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT t.name, p.index, r.base_offset, r.end_offset
  FROM (SELECT partition_id, base_offset, end_offset, false FROM segments WHERE object_key = $1
        UNION ALL
        SELECT r.*, true FROM journal, unnest(partition_ids, base_offsets, end_offsets) r WHERE object_key = $1
       ) AS r(id, base_offset, end_offset, hot)
  JOIN partitions p ON p.id = r.id AND r.end_offset > CASE WHEN hot THEN p.tiered_end ELSE p.log_start END
  JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
 ORDER BY 1, 2, 3`, key)
	spans, err := pgx.CollectRows(rows, pgx.RowToStructByPos[model.Span])
	if err != nil {
		return nil, fmt.Errorf("look up what %q holds: %w", key, err)
	}
	return spans, nil
}
