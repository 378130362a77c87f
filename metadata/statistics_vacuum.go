package metadata

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// holdersSQL gives the oldest transaction id that each kind of holder needs. It uses only the columns that every role
// may see, of which none is a time.
//
// A snapshot counts only in this database, or in none, as a standby's does. A transaction that has written counts in
// any database, since every snapshot here must reckon with it. That is also why a snapshot does not count if it reaches
// back only as far as such a transaction: it may be a moment old. Vacuums hold nothing back.
const holdersSQL = `
WITH running (holder, id) AS (
    SELECT '` + model.HolderTransaction + `', backend_xid FROM pg_stat_activity WHERE backend_xid IS NOT NULL
     UNION ALL
    SELECT '` + model.HolderPrepared + `', transaction FROM pg_prepared_xacts
), held (holder, id) AS (
    TABLE running
     UNION ALL
    SELECT CASE WHEN datid IS NULL THEN '` + model.HolderStandby + `' ELSE '` + model.HolderTransaction + `' END,
           backend_xmin
      FROM pg_stat_activity
     WHERE (datname = current_database() OR datid IS NULL) AND usesysid IS NOT NULL AND backend_xmin IS NOT NULL
       AND (datid IS NULL OR NOT EXISTS (SELECT FROM running WHERE id = backend_xmin))
       AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
     UNION ALL
    SELECT '` + model.HolderSlot + `', xmin FROM pg_replication_slots WHERE xmin IS NOT NULL
)
SELECT DISTINCT ON (holder) holder, id FROM held ORDER BY holder, age(id) DESC`

// ReadVacuum finds what keeps Postgres from removing the journal's deleted rows. It reads none of Varve's tables, so it
// stays quick however large they have become.
func (s StatisticsStore) ReadVacuum(ctx context.Context) (v model.Vacuum, err error) {
	var batch pgx.Batch
	batch.Queue(holdersSQL).Query(func(rows pgx.Rows) (err error) {
		v.Oldest, err = collectMap[string, uint32](rows)
		return err
	})
	queueRow(&batch, []any{&v.Next, &v.JournalBytes},
		`SELECT pg_snapshot_xmax(pg_current_snapshot())::xid, pg_total_relation_size('journal')`)
	err = s.pool.SendBatch(ctx, &batch).Close()
	return v, failedTo("look for what holds back vacuum", err)
}
