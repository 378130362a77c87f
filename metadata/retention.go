package metadata

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// RetentionStore raises log starts, and drops the segments below them.
type RetentionStore struct{ *connections }

// rowsPerDrop bounds the segments, or the aborts, that one transaction deletes.
const rowsPerDrop = 5000

// LogHeads returns the oldest segment and the retention settings of the partitions of live topics: up to limit of them,
// with ids above after, in order. It leaves out partitions that have no segment.
func (s RetentionStore) LogHeads(ctx context.Context, after int64, limit int) ([]model.LogHead, error) {
	rows, _ := s.pool.Query(ctx, `
SELECT p.id, t.name, p.index, t.overrides, p.log_start, p.stable_end,
       CASE WHEN t.overrides ? 'retention.bytes'
            THEN (SELECT sum(size)::bigint FROM segments WHERE partition_id = p.id) ELSE 0 END,
       `+nowMillis+`,
       coalesce((SELECT timestamp FROM first_records WHERE partition_id = p.id AND log_start = p.log_start),
                (SELECT first_timestamp FROM segments
                  WHERE partition_id = p.id AND end_offset = first.end_offset
                    AND greatest(base_offset, p.trimmed_to) >= p.log_start), -1),
       t.importing, first.*
  FROM partitions p JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL,
       LATERAL (`+selectDated+` WHERE partition_id = p.id ORDER BY end_offset LIMIT 1) first
 WHERE p.id > $1 ORDER BY p.id LIMIT $2`, after, limit)
	heads, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (h model.LogHead, err error) {
		d := &h.First
		err = row.Scan(
			&h.Partition, &h.Name, &h.Index, &h.Overrides, &h.LogStart, &h.StableEnd, &h.Bytes, &h.Now,
			&h.FirstTimestamp, &h.Importing, &d.Partition, &d.Base, &d.End, &d.Generation, &d.MaxTimestamp,
			&d.ObjectKey, &d.Position, &d.Size, &d.IndexPosition, &d.IndexSize, &d.FirstWrittenAt, &d.WrittenAt,
			&d.Rewritten, &d.ObjectWrittenAt, &d.Postponed)
		return h, err
	})
	return heads, failedTo("read the partitions' oldest segments", err)
}

// RecordFirstRecords stores the timestamps of the logs' first records, so that retention need not read them again.
// LogHeads returns each one until its log start moves.
func (s RetentionStore) RecordFirstRecords(ctx context.Context, firsts []model.FirstRecord) error {
	if len(firsts) == 0 {
		return nil
	}
	return s.exec(ctx, fmt.Sprintf("note the first records of %d partitions", len(firsts)), `
INSERT INTO first_records (partition_id, log_start, timestamp)
SELECT id, n.log_start, n.timestamp
  FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS n(id, log_start, timestamp) JOIN partitions p USING (id)
 ORDER BY id FOR KEY SHARE OF p
    ON CONFLICT (partition_id) DO UPDATE SET log_start = excluded.log_start, timestamp = excluded.timestamp`,
		column(firsts, func(f model.FirstRecord) int64 { return f.Partition }),
		column(firsts, func(f model.FirstRecord) int64 { return f.LogStart }),
		column(firsts, func(f model.FirstRecord) int64 { return f.Timestamp }))
}

const raiseLogStartsSQL = `
WITH raised AS (
    UPDATE partitions p SET log_start = n.log_start
      FROM (SELECT DISTINCT ON (id) * FROM unnest($1::bigint[], $2::bigint[], $3::jsonb[])
                                   AS asked(id, log_start, overrides)
             ORDER BY id, log_start DESC) n, topics t
     WHERE p.id = n.id AND p.log_start < n.log_start
       AND t.id = p.topic_id AND t.deleted_at IS NULL AND t.overrides = coalesce(n.overrides, '{}')
    RETURNING p.topic_id
)
UPDATE topics SET layout_version = $4 WHERE id IN (TABLE raised)`

// RaiseLogStarts moves log starts up, never down. It leaves out a partition whose topic's settings have changed since
// the decision.
func (s RetentionStore) RaiseLogStarts(ctx context.Context, starts []model.LogStart) error {
	if len(starts) == 0 {
		return nil
	}
	ids := column(starts, func(l model.LogStart) int64 { return l.Partition })
	err := s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		var batch pgx.Batch
		batch.Queue(lockPartitionsSQL, ids)
		batch.Queue(raiseLogStartsSQL, ids,
			column(starts, func(l model.LogStart) int64 { return l.Offset }),
			column(starts, func(l model.LogStart) map[string]string { return l.Overrides }), version)
		return tx.SendBatch(ctx, &batch).Close()
	})
	return failedTo(fmt.Sprintf("raise the log start of %d partitions", len(starts)), err)
}

// The next two statements drop up to $3 rows: all of the partitions' rows if $2 is true, and otherwise those below the
// log start. Aborts must be dropped first, because a partition without segments is not looked at again.
const dropAbortsSQL = `
DELETE FROM aborts WHERE (partition_id, marker_offset) IN (
    SELECT a.* FROM unnest($1::bigint[]) AS chosen(id) JOIN partitions p USING (id),
           LATERAL (SELECT partition_id, marker_offset FROM aborts
                     WHERE partition_id = p.id AND marker_offset < CASE WHEN $2 THEN p.tiered_end ELSE p.log_start END
                     LIMIT $3) a
     LIMIT $3)`

const dropSegmentsSQL = `
DELETE FROM segments WHERE (partition_id, end_offset) IN (
    SELECT s.* FROM unnest($1::bigint[]) AS chosen(id) JOIN partitions p USING (id),
           LATERAL (SELECT partition_id, end_offset FROM segments
                     WHERE partition_id = p.id AND end_offset <= CASE WHEN $2 THEN p.tiered_end ELSE p.log_start END
                     ORDER BY end_offset LIMIT $3) s
     LIMIT $3)
RETURNING object_key`

// DropExpired removes the partitions' segments and aborts that lie wholly below their log starts.
func (s RetentionStore) DropExpired(ctx context.Context, partitions []int64) error {
	return failedTo("drop expired segments", s.dropRows(ctx, partitions, false))
}

func (s RetentionStore) dropRows(ctx context.Context, partitions []int64, all bool) error {
	for more := len(partitions) > 0; more; {
		err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, lockPartitionsSQL, partitions); err != nil {
				return err
			}
			tag, err := tx.Exec(ctx, dropAbortsSQL, partitions, all, rowsPerDrop)
			if err != nil || tag.RowsAffected() == rowsPerDrop {
				return err
			}
			rows, _ := tx.Query(ctx, dropSegmentsSQL, partitions, all, rowsPerDrop)
			keys, err := pgx.CollectRows(rows, pgx.RowTo[string])
			if err != nil {
				return err
			}
			more = len(keys) == rowsPerDrop
			var batch pgx.Batch
			queueRetirement(&batch, keys)
			return tx.SendBatch(ctx, &batch).Close()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// abandonedSQL is true for a deleted topic t that no unfenced session leads.
const abandonedSQL = `t.deleted_at IS NOT NULL AND NOT EXISTS (
    SELECT FROM partitions led JOIN sessions s ON s.id = led.leader WHERE led.topic_id = t.id AND NOT s.fenced)`

var errTopicInUse = errors.New("the topic has a leader or a segment again")

// PurgeDeletedTopics removes the segments and partitions of deleted topics once no session leads them. It removes a
// topic's own row once the time keep has passed since its deletion.
func (s RetentionStore) PurgeDeletedTopics(ctx context.Context, keep time.Duration) error {
	const partitionsPerBatch = 1000
	for {
		rows, _ := s.pool.Query(ctx, `
SELECT p.id FROM topics t JOIN partitions p ON p.topic_id = t.id WHERE `+abandonedSQL+`
 ORDER BY p.topic_id, p.index DESC LIMIT $1`, partitionsPerBatch)
		partitions, err := pgx.CollectRows(rows, pgx.RowTo[int64])
		if err == nil && len(partitions) > 0 {
			if err = s.dropRows(ctx, partitions, true); err == nil {
				err = s.dropPartitions(ctx, partitions)
			}
		}
		if errors.Is(err, errTopicInUse) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("purge deleted topics: %w", err)
		}
		if len(partitions) < partitionsPerBatch {
			break
		}
	}
	return s.exec(ctx, "forget deleted topics", `
DELETE FROM topics WHERE id IN (
    SELECT id FROM topics t WHERE deleted_at < now() - $1::interval
       AND NOT EXISTS (SELECT FROM partitions WHERE topic_id = t.id) LIMIT 100)`, keep)
}

// dropPartitions deletes the rows of a deleted topic's partitions. It checks again that they have no leader, because a
// broker with an old view of the topic may have given them one meanwhile.
func (s RetentionStore) dropPartitions(ctx context.Context, partitions []int64) error {
	const lockSQL = `SELECT FROM partitions WHERE id = ANY($1) ORDER BY id FOR UPDATE`
	return s.changeLayout(ctx, func(tx pgx.Tx, version int64) error {
		if _, err := tx.Exec(ctx, lockSQL, partitions); err != nil {
			return err
		}
		var dropped int
		err := tx.QueryRow(ctx, `
WITH gone AS (
    DELETE FROM partitions p
     WHERE p.id = ANY($1) AND p.topic_id IN (SELECT t.id FROM topics t WHERE `+abandonedSQL+`)
       AND NOT EXISTS (SELECT FROM segments WHERE partition_id = p.id)
    RETURNING topic_id
), stamped AS (UPDATE topics SET layout_version = $2 WHERE id IN (TABLE gone))
SELECT count(*) FROM gone`, partitions, version).Scan(&dropped)
		if err == nil && dropped < len(partitions) {
			return errTopicInUse
		}
		return err
	})
}
