package metadata

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// CatalogStore reads what goes into a catalog, and records the catalogs that are in the bucket.
type CatalogStore struct{ *connections }

// readContents takes the contents of a catalog out of a database, always in the same order so that their digest is
// stable.
func readContents(ctx context.Context, tx pgx.Tx) (c model.CatalogContents, err error) {
	rows, _ := tx.Query(ctx, `
SELECT t.id, t.name, t.overrides,
       (SELECT jsonb_agg(jsonb_build_object('log_start', p.log_start, 'restores',
                   (SELECT jsonb_agg(jsonb_build_object('leader_epoch', r.leader_epoch, 'end', r.end_offset)
                                     ORDER BY r.leader_epoch)
                      FROM restore_points r WHERE r.partition_id = p.id)) ORDER BY p.index)
          FROM partitions p WHERE p.topic_id = t.id),
       t.default_retention_ms, t.replication_factor, t.import
  FROM topics t WHERE t.deleted_at IS NULL ORDER BY t.name COLLATE "C"`)
	if c.Topics, err = pgx.CollectRows(rows, pgx.RowToStructByPos[model.CatalogTopic]); err != nil {
		return c, err
	}
	c.State, err = readAccess(ctx, tx)
	return c, err
}

// restoreContents puts what readContents has read into an empty database.
func restoreContents(ctx context.Context, tx pgx.Tx, c model.CatalogContents) error {
	const columns = "id name overrides layout_version default_retention_ms replication_factor import importing"
	err := copyRows(ctx, tx, "topics", columns, c.Topics, func(t model.CatalogTopic) []any {
		if t.Overrides == nil {
			t.Overrides = map[string]string{}
		}
		return []any{
			t.ID, t.Name, t.Overrides, 1, t.DefaultRetentionMs, t.ReplicationFactor, t.Import, t.Import.Unfinished(),
		}
	})
	if err != nil {
		return err
	}
	return writeAccess(ctx, tx, model.AccessChange{Put: c.State})
}

// catalogStatusSQL finds partitions that the catalog lacks by their ids. That is safe because partitions are added one
// transaction at a time, so their ids commit in order. It does not name import_version as a column, because
// `varve check` also reads databases that no broker has migrated yet.
const catalogStatusSQL = `
SELECT serial, coalesce(key, ''), digest, topics_digest, now() - greatest(taken_at, 'epoch'),
       EXISTS (SELECT FROM partitions p JOIN topics t ON t.id = p.topic_id
                WHERE p.id > c.last_partition AND t.deleted_at IS NULL)
       OR (to_jsonb(c) -> 'import_version' < (SELECT to_jsonb(cluster) -> 'import_version' FROM cluster)) IS TRUE
  FROM catalog c`

// Status describes the catalog that is in the bucket.
func (s CatalogStore) Status(ctx context.Context) (model.CatalogStatus, error) {
	rows, _ := s.pool.Query(ctx, catalogStatusSQL)
	status, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[model.CatalogStatus])
	return status, failedTo("read the catalog's status", err)
}

// CatalogSnapshot is what a new catalog would hold, and the status of the one in the bucket at the same moment.
type CatalogSnapshot struct {
	model.Catalog
	Status model.CatalogStatus
	// OffsetsDigest is a hash of all group offsets. It is empty if there are none.
	OffsetsDigest string
	// MayBegin is false while another broker is writing a catalog.
	MayBegin      bool
	lastPartition int64
	importVersion int64
	tx            pgx.Tx
}

// NextCatalogSerial returns the number for this catalog's key. It follows the clock too, so that a database which has
// been put back from a backup does not write catalogs that sort below those already in the bucket.
func (c *CatalogSnapshot) NextCatalogSerial() int64 { return max(c.Status.Serial+1, c.TakenAt) }

func (s *connections) inSnapshot(ctx context.Context, read func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, read)
}

// writerIsFreeSQL is true, for the row c of the table catalog, unless a live session other than $1 is writing one.
const writerIsFreeSQL = `
(writer_until < now() OR NOT EXISTS (SELECT FROM sessions WHERE id = c.writer AND id <> $1 AND NOT fenced))`

// Read takes a snapshot and passes it to use. The snapshot's methods can read more only until use returns.
func (s CatalogStore) Read(ctx context.Context, use func(*CatalogSnapshot) error) error {
	err := s.inSnapshot(ctx, func(tx pgx.Tx) (err error) {
		c := &CatalogSnapshot{tx: tx}
		rows, _ := tx.Query(ctx, catalogStatusSQL)
		if c.Status, err = pgx.CollectOneRow(rows, pgx.RowToStructByPos[model.CatalogStatus]); err != nil {
			return err
		}
		err = tx.QueryRow(ctx, `
SELECT id, incarnation, floor(extract(epoch FROM now()) * 1000)::bigint, (SELECT next_id FROM producer_ids),
       (SELECT coalesce(max(leader_epoch), 0) FROM partitions), (SELECT coalesce(max(id), 0) FROM partitions),
       (SELECT jsonb_object_agg(topic_id, ends)
          FROM (SELECT topic_id, array_agg(tiered_end ORDER BY index) ends FROM partitions GROUP BY 1) e),
       ARRAY(SELECT t.id FROM topics t WHERE deleted_at IS NOT NULL),
       (`+offsetsDigestSQL+`), (SELECT `+writerIsFreeSQL+` FROM catalog c), import_version
  FROM cluster`, s.id).Scan(&c.ClusterID, &c.Incarnation, &c.TakenAt, &c.NextProducerID,
			&c.MaxLeaderEpoch, &c.lastPartition, &c.TieredEnds, &c.DeletedTopics, &c.OffsetsDigest, &c.MayBegin,
			&c.importVersion)
		if err == nil {
			c.CatalogContents, err = readContents(ctx, tx)
		}
		if err != nil {
			return err
		}
		c.First = c.Status.Key == ""
		return use(c)
	})
	return failedTo("read the catalog from the database", err)
}

// ClaimReview reports whether the caller should look for changes. One broker in each period is told to.
func (s CatalogStore) ClaimReview(ctx context.Context, period time.Duration) (bool, error) {
	tag, err := s.pool.Exec(ctx, `
UPDATE catalog SET reviewed_at = now() WHERE reviewed_at <= now() - $1::interval OR reviewed_at > now()`, period)
	return tag.RowsAffected() == 1, failedTo("claim the review of the catalog", err)
}

// Begin makes the session the catalog's only writer, for at most timeout. It reports false if another is writing, or
// has begun since the snapshot was taken. A higher catalog serial therefore always has a later snapshot, however late a
// PUT lands. The key of an earlier attempt that was never recorded is queued for deletion.
func (s CatalogStore) Begin(
	ctx context.Context, c *CatalogSnapshot, key string, timeout time.Duration,
) (begun bool, err error) {
	err = s.pool.QueryRow(ctx, `
WITH old AS (
    SELECT pending_key FROM catalog c
     WHERE serial = $2 AND `+writerIsFreeSQL+`
       FOR UPDATE
), begun AS (
    UPDATE catalog SET serial = $3, pending_key = $4, writer = $1, writer_until = now() + $5,
                       digest = NULL, topics_digest = NULL, reviewed_at = now()
      FROM old RETURNING old.pending_key
), queued AS (
    INSERT INTO garbage (key) SELECT pending_key FROM begun WHERE pending_key IS NOT NULL ON CONFLICT DO NOTHING
)
SELECT EXISTS (TABLE begun)`, s.id, c.Status.Serial, c.NextCatalogSerial(), key, timeout).Scan(&begun)
	return begun, failedTo("begin a catalog", err)
}

// Abandon lets others write after the session's PUT has failed.
func (s CatalogStore) Abandon(ctx context.Context) error {
	_, err := s.pool.Exec(ctx, `UPDATE catalog SET writer = NULL, reviewed_at = '-infinity' WHERE writer = $1`, s.id)
	return err
}

// Record notes that the snapshot is in the bucket under key. It reports false if another writer has taken over. The
// catalog before it stays until DiscardOld finds it needless.
func (s CatalogStore) Record(
	ctx context.Context, c *CatalogSnapshot, key string, digest, topicsDigest []byte,
) (recorded bool, err error) {
	err = s.pool.QueryRow(ctx, `
WITH old AS (SELECT key FROM catalog WHERE pending_key = $1 FOR UPDATE
), recorded AS (
    UPDATE catalog SET key = $1, pending_key = NULL, writer = NULL, digest = $2, topics_digest = $3,
                       last_partition = $4, taken_at = $5, import_version = $9
      FROM old RETURNING old.key
), kept AS (
    INSERT INTO kept_catalogs (key, partition_ids, end_offsets, committing)
    SELECT $1, $6::bigint[], $7::bigint[], $8::boolean[] FROM recorded
    UNION ALL SELECT key, '{}', '{}', '{}' FROM recorded WHERE key IS NOT NULL
        ON CONFLICT DO NOTHING
)
SELECT EXISTS (TABLE recorded)`, key, digest, topicsDigest, c.lastPartition, time.UnixMilli(c.TakenAt),
		column(c.PendingEnds, func(e model.PendingEnd) int64 { return e.PartitionID }),
		column(c.PendingEnds, func(e model.PendingEnd) int64 { return e.End }),
		column(c.PendingEnds, func(e model.PendingEnd) bool { return len(e.Committing) > 0 }),
		c.importVersion).Scan(&recorded)
	return recorded, failedTo("record a catalog", err)
}
