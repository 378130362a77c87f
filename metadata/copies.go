package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// databaseSQL names this database apart from its copies. A dump or logical
// replication writes each row anew, under another transaction id, and a database
// made from a template has another oid. A standby, a snapshot of the disk and
// pg_upgrade keep both.
const databaseSQL = `concat((SELECT oid FROM pg_database WHERE datname = current_database()), '/',
                            (SELECT xmin FROM varve_migrations ORDER BY id LIMIT 1))`

// connectedSQL says whether the broker of the session s has a connection to this
// database. A pooler may add the client's address to the name.
const connectedSQL = `
EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND starts_with(application_name, 'varve ' || s.id))`

// OpenedSessions returns the sessions that are not fenced.
func (s IdentityStore) OpenedSessions(ctx context.Context) ([]model.OpenedSession, error) {
	// `varve check` also reads databases whose schema lacks renewed_in.
	rows, _ := s.pool.Query(ctx, `
SELECT id, place, peer_address, draining, pg_is_in_recovery() OR `+connectedSQL+`,
       coalesce(to_jsonb(s) ->> 'renewed_in' <> `+databaseSQL+`, false)
  FROM sessions s WHERE NOT fenced ORDER BY opened_at`)
	sessions, err := pgx.CollectRows(rows, pgx.RowToStructByPos[model.OpenedSession])
	if err != nil {
		return nil, fmt.Errorf("list the sessions: %w", err)
	}
	return sessions, nil
}

// Each partition goes on at an epoch that no client has seen, from a restore
// point that tells consumers which had read further where the log now ends.
const adoptPartitionsSQL = `
WITH journaled AS (` + journalEndsSQL + `
), moved AS (
    UPDATE partitions SET leader = NULL, leader_epoch = (SELECT max(leader_epoch) FROM partitions) + $1
    RETURNING id, leader_epoch, tiered_end
)
INSERT INTO restore_points (partition_id, leader_epoch, end_offset)
SELECT id, leader_epoch, greatest(tiered_end, end_offset) FROM moved LEFT JOIN journaled USING (id)`

// Adopt makes this database a new incarnation of its cluster, whatever it may
// have lost. Leader epochs and producer ids leap over any that the lost commits
// used. No broker may be running, and the bucket must have the new marker.
func (s IdentityStore) Adopt(ctx context.Context, incarnation int64) error {
	err := s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		var batch pgx.Batch
		batch.Queue(`UPDATE sessions SET fenced = true WHERE NOT fenced`)
		batch.Queue(adoptPartitionsSQL, model.LeaderEpochLeap)
		batch.Queue(`UPDATE topics SET layout_version = $1`, version)
		batch.Queue(`UPDATE producer_ids SET next_id = next_id + $1`, int64(model.ProducerIDLeap))
		// A restore needs the restore points, so no checkpoint may come before the next catalog.
		batch.Queue(`UPDATE catalog SET digest = NULL, topics_digest = NULL, last_partition = 0`)
		batch.Queue(`DELETE FROM bucket_serials`)
		batch.Queue(`UPDATE cluster SET incarnation = $1, lost_commits = NULL`, incarnation)
		return tx.SendBatch(ctx, &batch).Close()
	})
	if err != nil {
		return fmt.Errorf("adopt the database: %w", err)
	}
	return nil
}
