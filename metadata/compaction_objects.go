package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// lockDataObjectsSQL locks rows in the one order that keeps two transactions from waiting for each other.
const lockDataObjectsSQL = `SELECT FROM objects WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE`

// storedObjectColumns are the fields of model.StoredObject, in order.
const storedObjectColumns = `key, size, (extract(epoch FROM created_at) * 1000)::bigint`

// NextMergeTime returns the first time above after at which a merge was due. It reports false if there is none.
func (s CompactionStore) NextMergeTime(ctx context.Context, after int64) (int64, bool, error) {
	times, err := queryValues[int64](ctx, s.connections, "look for objects to merge", `
SELECT (extract(epoch FROM merge_at) * 1000)::bigint FROM objects
 WHERE merge_at > $1 AND merge_at <= now() AND postponed_until <= now() ORDER BY merge_at LIMIT 1`,
		time.UnixMilli(after))
	if len(times) == 0 {
		return 0, false, err
	}
	return times[0], true, nil
}

// ObjectsToMerge returns, oldest first, up to limit objects that are scheduled for a time and not postponed.
func (s CompactionStore) ObjectsToMerge(ctx context.Context, at int64, limit int) ([]model.StoredObject, error) {
	return queryStructs[model.StoredObject](ctx, s.connections, "list the objects to merge", `
SELECT `+storedObjectColumns+` FROM objects
 WHERE merge_at = $1 AND postponed_until <= now() ORDER BY created_at, key LIMIT $2`,
		time.UnixMilli(at), limit)
}

// ScheduleMerges sets, by key, when merging next looks at objects. A time may be model.MergeNever.
func (s CompactionStore) ScheduleMerges(ctx context.Context, schedule map[string]int64) error {
	var keys []string
	var times []*time.Time
	for key, at := range schedule {
		if keys, times = append(keys, key), append(times, nil); at != model.MergeNever {
			times[len(times)-1] = new(time.UnixMilli(at))
		}
	}
	return s.updateObjects(ctx, fmt.Sprintf("schedule the merging of %d objects", len(keys)), keys, `
UPDATE objects o SET merge_at = n.at FROM unnest($1::text[], $2::timestamptz[]) AS n(key, at)
 WHERE o.key = n.key COLLATE "C"`, keys, times)
}

// MarkUnused notes that objects hold bytes which are no longer in the log, so that they are repacked in time.
func (s CompactionStore) MarkUnused(ctx context.Context, keys []string) error {
	return s.updateObjects(ctx, fmt.Sprintf("mark %d objects for repacking", len(keys)), keys, `
UPDATE objects SET unused_since = now() WHERE key = ANY($1) AND unused_since IS NULL`, keys)
}

func (s CompactionStore) updateObjects(
	ctx context.Context, action string, keys []string, sql string, args ...any,
) error {
	if len(keys) == 0 {
		return nil
	}
	var batch pgx.Batch
	batch.Queue(lockDataObjectsSQL, keys)
	batch.Queue(sql, args...)
	return failedTo(action, s.pool.SendBatch(ctx, &batch).Close())
}

// UnusedObjects returns up to limit objects with bytes that are no longer in the log, those that have had them longest
// first. It leaves out postponed objects, and those that are due to be merged, which another broker may be doing.
func (s CompactionStore) UnusedObjects(ctx context.Context, limit int) ([]model.UnusedObject, error) {
	return queryStructs[model.UnusedObject](ctx, s.connections, "list the objects to repack", `
SELECT `+storedObjectColumns+`, (extract(epoch FROM coalesce(written_at, created_at)) * 1000)::bigint,
       (extract(epoch FROM now() - unused_since) * 1000)::bigint
  FROM objects
 WHERE unused_since IS NOT NULL AND postponed_until <= now() AND (merge_at > now()) IS NOT FALSE
 ORDER BY unused_since LIMIT $1`, limit)
}

// PostponeObject makes the background jobs leave a damaged object alone for pause. It reports false if the object is no
// longer in use, in which case it is not damage that it is missing.
func (s CompactionStore) PostponeObject(ctx context.Context, key string, pause time.Duration) (bool, error) {
	tag, err := s.pool.Exec(ctx, `UPDATE objects SET postponed_until = now() + $2 WHERE key = $1`, key, pause)
	return tag.RowsAffected() == 1, failedTo("set a damaged object aside", err)
}

// SegmentsInObject returns the segments of an object that readers may still ask for, in the order of their bytes.
func (s CompactionStore) SegmentsInObject(ctx context.Context, key string) ([]model.DatedSegment, error) {
	return s.queryDated(ctx, `
 WHERE object_key = $1 AND EXISTS (
       SELECT FROM partitions p JOIN topics t ON t.id = p.topic_id
        WHERE p.id = partition_id AND t.deleted_at IS NULL AND p.log_start < end_offset)
 ORDER BY index_position`, key)
}
