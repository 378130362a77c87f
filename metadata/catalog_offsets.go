package metadata

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// maxKeptCatalogs bounds the catalogs that stay in the bucket while checkpoints lag.
const maxKeptCatalogs = 8

// offsetsDigestSQL lets a broker tell that no offset has changed without fetching any. It XORs the hashes of the rows.
// No two rows are equal, so no two hashes cancel each other.
const offsetsDigestSQL = `
SELECT coalesce(bit_xor(('x' || encode(sha256(
           uuid_send(o.topic_id) || int4send(o.partition) || int8send(o.committed_offset) || int4send(o.leader_epoch)
           || int4send(length(o.group_id)) || o.group_id || o.metadata), 'hex'))::bit(256))::text, '')
  FROM ` + liveOffsetsSQL

// EachOffset passes the snapshot's group offsets to use, and holds one at a time.
func (c *CatalogSnapshot) EachOffset(ctx context.Context, use func(model.CatalogOffset) error) error {
	rows, _ := c.tx.Query(ctx, `
SELECT o.group_id, o.topic_id, o.partition, o.committed_offset, o.leader_epoch, o.metadata
  FROM `+liveOffsetsSQL+` ORDER BY 1, 2, 3`)
	var o model.CatalogOffset
	fields := []any{&o.Group, &o.Topic, &o.Partition, &o.Offset, &o.LeaderEpoch, &o.Metadata}
	_, err := pgx.ForEachRow(rows, fields, func() error { return use(o) })
	return err
}

const pendingEndsSQL = `
WITH journaled AS (` + journalEndsSQL + `
), committing AS (
    SELECT partition_id AS id, array_agg(producer_id) AS producers FROM transaction_partitions WHERE commits GROUP BY 1
)
SELECT p.id, p.topic_id, p.index, greatest(p.tiered_end, j.end_offset), c.producers
  FROM journaled j FULL JOIN committing c USING (id)
  JOIN partitions p USING (id) JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
 WHERE j.end_offset > p.tiered_end OR c.producers IS NOT NULL
 ORDER BY p.id`

// ReadPendingEnds fills in PendingEnds. That scans the journal, so call it only for a snapshot that will be written.
func (c *CatalogSnapshot) ReadPendingEnds(ctx context.Context) (err error) {
	if c.OffsetsDigest == "" {
		return nil
	}
	rows, _ := c.tx.Query(ctx, pendingEndsSQL)
	c.PendingEnds, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (e model.PendingEnd, err error) {
		err = row.Scan(&e.PartitionID, &e.Topic, &e.Partition, &e.End, &e.Committing)
		return e, err
	})
	return err
}

// A restore can use a catalog's group offsets only if checkpoints have passed its pending ends. discardCatalogsSQL
// keeps the newest catalog that is safe in that way, and those after it. If there are too many of those, it keeps the
// oldest, which will be the first to become safe, and the very newest.
const discardCatalogsSQL = `
WITH safe AS (
    SELECT max(key) AS key FROM kept_catalogs WHERE NOT EXISTS (
        SELECT FROM unnest(partition_ids, end_offsets, committing) AS e(id, end_offset, committing)
          JOIN partitions p USING (id) JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
         WHERE CASE WHEN e.committing THEN p.stable_end ELSE p.tiered_end END < e.end_offset)
), released AS (
    DELETE FROM kept_catalogs
     WHERE key < (SELECT key FROM catalog)
       AND (key < (TABLE safe) OR key IN (
                SELECT key FROM kept_catalogs WHERE key >= coalesce((TABLE safe), '') ORDER BY key OFFSET $1))
    RETURNING key
)
INSERT INTO garbage (key) TABLE released ON CONFLICT DO NOTHING`

// DiscardOld queues for deletion the catalogs whose group offsets no restore will need.
func (s CatalogStore) DiscardOld(ctx context.Context) error {
	return s.exec(ctx, "release old catalogs", discardCatalogsSQL, maxKeptCatalogs-1)
}

func restoreOffsets(ctx context.Context, tx pgx.Tx, offsets []model.CatalogOffset) error {
	const columns = "group_id topic_id partition committed_offset leader_epoch metadata"
	return copyRows(ctx, tx, "group_offsets", columns, offsets, func(o model.CatalogOffset) []any {
		// A nil slice would be null.
		group, metadata := append([]byte{}, o.Group...), append([]byte{}, o.Metadata...)
		return []any{group, o.Topic, o.Partition, o.Offset, o.LeaderEpoch, metadata}
	})
}
