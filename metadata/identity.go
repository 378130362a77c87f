package metadata

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// IdentityStore says which cluster the database holds, and whether it is fit to serve it: it may be a copy, or have
// lost commits. Brokers ask it before they open a session. It has more methods in continuity.go and
// identity_sequences.go.
type IdentityStore struct{ *connections }

// Read returns the cluster's identity.
func (s IdentityStore) Read(ctx context.Context) (id model.Identity, err error) {
	err = s.pool.QueryRow(ctx, `SELECT id, incarnation, bucket_bound, peer_secret FROM cluster`).
		Scan(&id.ClusterID, &id.Incarnation, &id.BucketBound, &id.PeerSecret)
	return id, failedTo("read the cluster's identity", err)
}

// BindBucket records that the bucket holds this cluster's marker, so that a broker given an empty prefix by mistake
// refuses to start.
func (s IdentityStore) BindBucket(ctx context.Context) error {
	return s.exec(ctx, "bind the bucket", `UPDATE cluster SET bucket_bound = true`)
}

// HoldsCluster reports whether a broker or a restore has ever set this database up.
func (s IdentityStore) HoldsCluster(ctx context.Context) (holds bool, err error) {
	err = s.pool.QueryRow(ctx, `SELECT to_regclass('varve_migrations') IS NOT NULL`).Scan(&holds)
	return holds, failedTo("look at the database", err)
}

// databaseSQL gives a name that tells this database from its copies. A dump or logical replication writes each row
// anew, under another transaction id, and a database made from a template has another oid. A standby, a snapshot of the
// disk and pg_upgrade keep both, and so count as the same database.
const databaseSQL = `concat((SELECT oid FROM pg_database WHERE datname = current_database()), '/',
                            (SELECT xmin FROM varve_migrations ORDER BY id LIMIT 1))`

// OpenedSessions returns the sessions that are not fenced.
func (s IdentityStore) OpenedSessions(ctx context.Context) ([]model.OpenedSession, error) {
	// `varve check` also reads databases whose schema lacks renewed_in.
	return queryStructs[model.OpenedSession](ctx, s.connections, "list the sessions", `
SELECT id, place, peer_address, draining, pg_is_in_recovery() OR `+connectedSQL+`,
       coalesce(to_jsonb(s) ->> 'renewed_in' <> `+databaseSQL+`, false)
  FROM sessions s WHERE NOT fenced ORDER BY opened_at`)
}

// adoptPartitionsSQL gives each partition a leader epoch that no client has seen, and a restore point. The restore
// point tells consumers that had read further where the log ends.
const adoptPartitionsSQL = `
WITH journaled AS (` + journalEndsSQL + `
), moved AS (
    UPDATE partitions SET leader = NULL, leader_epoch = (SELECT max(leader_epoch) FROM partitions) + $1
    RETURNING id, leader_epoch, tiered_end
)
INSERT INTO restore_points (partition_id, leader_epoch, end_offset)
SELECT id, leader_epoch, greatest(tiered_end, end_offset) FROM moved LEFT JOIN journaled USING (id)`

// Adopt makes this database a new incarnation of its cluster, whatever it may have lost. Leader epochs and producer ids
// leap over any that the lost commits used. It changes the tables of several subjects, since it must be all or nothing.
// No broker may be running, and the bucket must have the new marker.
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
	return failedTo("adopt the database", err)
}
