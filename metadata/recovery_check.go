package metadata

import (
	"context"
	"errors"
	"fmt"

	"github.com/varvelog/varve/metadata/model"
)

// RequireCluster returns nil if the database holds a schema that this binary can read.
func (s IdentityStore) RequireCluster(ctx context.Context) error {
	var present bool
	const presentSQL = `SELECT to_regclass('varve_migrations') IS NOT NULL AND to_regclass('cluster') IS NOT NULL`
	if err := s.pool.QueryRow(ctx, presentSQL).Scan(&present); err != nil {
		return fmt.Errorf("look at the database: %w", err)
	}
	if !present {
		return errors.New("the database holds no Varve cluster: give --postgres the URL that the brokers use")
	}
	return admitsThisBinary(s.pool.QueryRow(ctx, minMigrationSQL))
}

// gapsAndOverlapsSQL finds the ranges of offsets that do not begin where the ones before them end. Segments must cover
// a log from its start to its tiered end. The journal must cover it from there to where it ended at its last release.
// Each of the two lists gets an empty range at the offset that it must reach, the terminator, so that a missing tail
// shows as a gap.
const gapsAndOverlapsSQL = `
WITH live AS (
    SELECT p.id, t.name, p.index, p.log_start, p.tiered_end, p.released_end
      FROM partitions p JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
), ranges AS (
    SELECT p.id, false AS hot, s.base_offset, s.end_offset, 0 AS terminator
      FROM live p JOIN segments s ON s.partition_id = p.id AND s.end_offset > p.log_start
    UNION ALL SELECT id, false, tiered_end, tiered_end, 1 FROM live
    UNION ALL
    SELECT p.id, true, r.base_offset, r.end_offset, 0
      FROM journal CROSS JOIN unnest(partition_ids, base_offsets, end_offsets) AS r(id, base_offset, end_offset)
      JOIN live p ON p.id = r.id AND r.end_offset > p.tiered_end
    UNION ALL SELECT id, true, released_end, released_end, 1 FROM live
), joined AS (
    SELECT *, max(end_offset) OVER (PARTITION BY id, hot ORDER BY terminator, base_offset, end_offset
                                    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
      FROM ranges
), compared AS (
    SELECT p.name, p.index, j.*, coalesce(reached, CASE WHEN hot THEN p.tiered_end ELSE p.log_start END) AS expected
      FROM joined j JOIN live p USING (id)
)
SELECT name, index, least(base_offset, expected), greatest(base_offset, expected), base_offset < expected
  FROM compared
 WHERE base_offset > expected
    OR base_offset < expected AND CASE WHEN hot THEN terminator = 0 ELSE reached IS NOT NULL END
 ORDER BY 1, 2, 3`

// GapsAndOverlaps returns the gaps and overlaps of all live partitions, from one snapshot.
func (s RecoveryStore) GapsAndOverlaps(ctx context.Context) ([]model.GapOrOverlap, error) {
	return queryStructs[model.GapOrOverlap](ctx, s.connections, "look for gaps and overlaps", gapsAndOverlapsSQL)
}

// referencesSQL lists the known keys in a range. An index key sorts just before its data key, so the range is widened
// to the next data key. The primary key of objects then finds both kinds.
const referencesSQL = `
WITH near AS (
    SELECT * FROM objects WHERE key > $1 AND key <= $2
    UNION ALL (SELECT * FROM objects WHERE key > $2 ORDER BY key LIMIT 1)
)
SELECT * FROM (
    SELECT key, true, size FROM near
    UNION ALL SELECT index_key, true, -1 FROM near
    UNION ALL SELECT object_key COLLATE "C", true, (SELECT sum(size) FROM unnest(sizes) size)
                FROM journal WHERE object_key IS NOT NULL
    UNION ALL SELECT key, true, -1 FROM catalog
    UNION ALL SELECT pending_key, false, -1 FROM catalog
    UNION ALL SELECT key, false, -1 FROM garbage %s
) known WHERE key > $1 AND key <= $2 ORDER BY key`

// laterReferencesSQL adds the tables that the first release lacks.
const laterReferencesSQL = `
    UNION ALL SELECT key, false, -1 FROM kept_catalogs WHERE key <> (SELECT key FROM catalog)
    UNION ALL SELECT key, key IN (` + pointedAtSQL + `), size FROM journal_objects`

// References returns the keys above after and up to last, from one snapshot.
func (s RecoveryStore) References(ctx context.Context, after, last string) ([]model.Reference, error) {
	read := func(more string) ([]model.Reference, error) {
		return queryStructs[model.Reference](ctx, s.connections, "read which objects the database knows",
			fmt.Sprintf(referencesSQL, more), after, last)
	}
	references, err := read(laterReferencesSQL)
	if sqlState(err) == stateUndefinedTable {
		// `varve check` also reads databases that no broker has migrated yet.
		return read("")
	}
	return references, err
}

// LiveSessions returns the sessions that are not fenced.
func (s RecoveryStore) LiveSessions(ctx context.Context) ([]model.SessionID, error) {
	return queryValues[model.SessionID](ctx, s.connections, "list the sessions", `
SELECT id FROM sessions WHERE NOT fenced`)
}

const spansSQL = `
SELECT t.name, p.index, r.base_offset, r.end_offset
  FROM (SELECT partition_id, base_offset, end_offset, false FROM segments WHERE object_key = $1
        UNION ALL
        SELECT r.*, true FROM journal, unnest(partition_ids, base_offsets, end_offsets) r WHERE object_key = $1 %s
       ) AS r(id, base_offset, end_offset, hot)
  JOIN partitions p ON p.id = r.id AND r.end_offset > CASE WHEN hot THEN p.tiered_end ELSE p.log_start END
  JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
 ORDER BY 1, 2, 3`

// SpansIn returns the offsets that readers need from a data or journal object. For a journal object, they are all those
// that were committed together with it.
func (s RecoveryStore) SpansIn(ctx context.Context, key string) ([]model.Span, error) {
	read := func(more string) ([]model.Span, error) {
		return queryStructs[model.Span](ctx, s.connections, fmt.Sprintf("look up what %q holds", key),
			fmt.Sprintf(spansSQL, more), key)
	}
	spans, err := read(`OR $1 = ANY(objects)`)
	if sqlState(err) == stateUndefinedColumn {
		// `varve check` also reads databases that no broker has migrated yet.
		return read("")
	}
	return spans, err
}
