package metadata

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// RecoveryStore restores a database from the bucket, and reads what a check compares with the bucket.
type RecoveryStore struct{ *connections }

// leftoverAge is how long the objects that a restore does not use are kept, so that people can search them for lost
// records.
const leftoverAge = 7 * 24 * time.Hour

const useNewDatabase = "create a new database and give its URL to --postgres"

// RequireEmpty returns nil if the database has no tables, or only those of a Varve that has stored nothing. It changes
// nothing.
func (s RecoveryStore) RequireEmpty(ctx context.Context) error {
	var ours bool
	var other *string
	err := s.pool.QueryRow(ctx, `
SELECT to_regclass('varve_migrations') IS NOT NULL AND to_regclass('journal') IS NOT NULL,
       (SELECT min(tablename::text) FROM pg_tables
         WHERE schemaname = current_schema() AND tablename <> 'varve_migrations')`).Scan(&ours, &other)
	switch {
	case err != nil:
		return fmt.Errorf("look at the database: %w", err)
	case ours:
		return requireUnused(s.pool.QueryRow(ctx, usageSQL))
	case other != nil:
		return fmt.Errorf("%w: it has a table %q; %s", model.ErrNotEmpty, *other, useNewDatabase)
	}
	return nil
}

const usageSQL = `
SELECT EXISTS (SELECT FROM sessions WHERE NOT fenced AND lease_expires > now()),
       bucket_bound OR EXISTS (TABLE sessions) OR EXISTS (TABLE topics)
  FROM cluster`

func requireUnused(usage pgx.Row) error {
	var live, used bool
	switch err := usage.Scan(&live, &used); {
	case err != nil:
		return fmt.Errorf("look at the database: %w", err)
	case live:
		return fmt.Errorf("%w: a broker is running on it; %s", model.ErrInUse, useNewDatabase)
	case used:
		return fmt.Errorf("%w: it already holds a cluster; "+
			"start brokers on it, or create a new database to restore into", model.ErrNotEmpty)
	}
	return nil
}

// LockForRestore keeps other restores out of the database until unlock is called.
func (s RecoveryStore) LockForRestore(ctx context.Context) (unlock func(), err error) {
	conn, err := pgx.ConnectConfig(ctx, s.config.ConnConfig)
	if err != nil {
		return nil, explain(s.config.ConnConfig, err)
	}
	unlock = func() { _ = conn.Close(context.WithoutCancel(ctx)) }
	// Two seconds are enough for the lock of a restore that has just been killed to go.
	_, err = conn.Exec(ctx, `
SET lock_timeout = '2s'; SELECT pg_advisory_lock(hashtext('varve restore'), hashtext(current_schema()))`)
	if err != nil {
		unlock()
		if sqlState(err) == stateLockTimeout {
			return nil, fmt.Errorf("%w: another restore is writing to it", model.ErrInUse)
		}
		return nil, fmt.Errorf("lock the database: %w", err)
	}
	return unlock, nil
}

// Restore fills an empty database in one transaction.
func (s RecoveryStore) Restore(ctx context.Context, r model.Restoration) error {
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if err := requireUnused(tx.QueryRow(ctx, usageSQL+` FOR UPDATE`)); err != nil {
			return err
		}
		if err := restoreContents(ctx, tx, r.Catalog.CatalogContents); err != nil {
			return err
		}
		if err := restoreOffsets(ctx, tx, r.Catalog.Offsets); err != nil {
			return err
		}
		if err := copyLog(ctx, tx, r); err != nil {
			return err
		}
		var batch pgx.Batch
		batch.Queue(`UPDATE cluster SET id = $1, incarnation = $2, bucket_bound = true`,
			r.Catalog.ClusterID, r.Catalog.Incarnation)
		batch.Queue(`UPDATE producer_ids SET next_id = $1`, r.Catalog.NextProducerID)
		batch.Queue(`UPDATE catalog SET serial = 1, key = $1, last_partition = $2`, r.CatalogKey, len(r.Partitions))
		batch.Queue(`SELECT setval(pg_get_serial_sequence('partitions', 'id'), $1, false)`, len(r.Partitions)+1)
		batch.Queue(`INSERT INTO garbage (key, queued_at) SELECT unnest($1::text[]), now() + $2 ON CONFLICT DO NOTHING`,
			r.Leftovers, leftoverAge)
		queueJournalBuckets(&batch, r.JournalBuckets)
		batch.Queue(`ANALYZE partitions, segments, objects, aborts, group_offsets`)
		return tx.SendBatch(ctx, &batch).Close()
	})
	return failedTo("fill the database", err)
}

// copyLog inserts the partitions, with ids from 1 on, and everything that belongs to them.
func copyLog(ctx context.Context, tx pgx.Tx, r model.Restoration) error {
	var partitions, aborts, points, epochs, markers [][]any
	for i, p := range r.Partitions {
		id, ceiling := i+1, int64(-1)
		for _, s := range p.Segments {
			ceiling = max(ceiling, s.MaxTimestamp)
		}
		partitions = append(partitions, []any{
			id, p.Topic, p.Index, r.Catalog.MaxLeaderEpoch, p.LogStart, p.End, p.StableEnd,
			ceiling, p.ProducerState, r.Catalog.NextProducerID, longestAbort(p.Aborts),
		})
		epochs = append(epochs, []any{id, 0, model.UnknownEpoch})
		for _, a := range p.Aborts {
			aborts = append(aborts, []any{id, a.MarkerOffset, a.FirstOffset, a.ProducerID})
		}
		for _, point := range p.Restores {
			points = append(points, []any{id, point.LeaderEpoch, point.End})
		}
		for _, producer := range p.Unfinished {
			markers = append(markers, []any{id, producer.ID, 1, false, producer.Epoch + 1})
		}
	}
	objects := column(r.Objects, func(o model.Object) []any { return []any{o.Key, o.IndexKey, o.Size} })
	for _, table := range []struct {
		name, columns string
		rows          [][]any
	}{
		{"partitions", "id topic_id index leader_epoch log_start tiered_end stable_end " +
			"max_timestamp producer_state forgotten_below longest_abort", partitions},
		{"objects", "key index_key size", objects},
		{"aborts", "partition_id marker_offset first_offset producer_id", aborts},
		{"restore_points", "partition_id leader_epoch end_offset", points},
		{"leader_epochs", "partition_id start_offset leader_epoch", epochs},
		{"transaction_partitions", "partition_id producer_id serial commits marker_epoch", markers},
		{"garbage", "key", column(r.Garbage, func(key string) []any { return []any{key} })},
	} {
		err := copyRows(ctx, tx, table.name, table.columns, table.rows, func(row []any) []any { return row })
		if err != nil {
			return err
		}
	}
	return copySegments(ctx, tx, r.Partitions)
}

// copySegments inserts the partitions' segments. There can be millions, so each row is made only when it is sent.
func copySegments(ctx context.Context, tx pgx.Tx, partitions []model.RestoredPartition) error {
	const columns = "partition_id base_offset end_offset generation max_timestamp timestamp_ceiling " +
		"object_key position size index_position index_size written_at"
	var id int
	var ceiling int64
	var left []model.DatedSegment
	next := func() (row []any, _ error) {
		for ; len(left) == 0 && id < len(partitions); id++ {
			left, ceiling = partitions[id].Segments, -1
		}
		if len(left) > 0 {
			s := left[0]
			left, ceiling = left[1:], max(ceiling, s.MaxTimestamp)
			row = []any{
				id, s.Base, s.End, s.Generation, s.MaxTimestamp, ceiling,
				s.ObjectKey, s.Position, s.Size, s.IndexPosition, s.IndexSize, time.UnixMilli(s.WrittenAt),
			}
		}
		return row, nil
	}
	_, err := tx.CopyFrom(ctx, pgx.Identifier{"segments"}, strings.Fields(columns), pgx.CopyFromFunc(next))
	return failedTo("segments", err)
}

// copyRows inserts a row for each item. Spaces separate the columns' names.
func copyRows[T any](ctx context.Context, tx pgx.Tx, table, columns string, items []T, row func(T) []any) error {
	source := pgx.CopyFromSlice(len(items), func(i int) ([]any, error) { return row(items[i]), nil })
	_, err := tx.CopyFrom(ctx, pgx.Identifier{table}, strings.Fields(columns), source)
	return failedTo(table, err)
}
