package metadata

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// CompactionStore finds segments to merge or compact, and swaps them for their rewritten form.
type CompactionStore struct{ *connections }

// Times in this file are the database's, in Unix milliseconds.

const nowMillis = `(extract(epoch FROM now()) * 1000)::bigint`

// selectDated selects the fields of model.DatedSegment, in order.
const selectDated = `
SELECT ` + segmentColumns + `,
       (extract(epoch FROM coalesce(first_written_at, written_at)) * 1000)::bigint,
       (extract(epoch FROM written_at) * 1000)::bigint, first_written_at IS NOT NULL,
       (extract(epoch FROM coalesce(object_written_at, written_at)) * 1000)::bigint, postponed
  FROM segments,
       LATERAL (SELECT written_at AS object_written_at, postponed_until > now() AS postponed
                  FROM objects WHERE key = object_key LIMIT 1) o`

func (s CompactionStore) queryDated(ctx context.Context, where string, args ...any) ([]model.DatedSegment, error) {
	return queryStructs[model.DatedSegment](ctx, s.connections, "look up segments", selectDated+" "+where, args...)
}

// DatedSegmentsFrom returns up to limit segments that end above offset, in order.
func (s CompactionStore) DatedSegmentsFrom(
	ctx context.Context, partition, offset int64, limit int,
) ([]model.DatedSegment, error) {
	return s.queryDated(ctx, `
 WHERE partition_id = $1 AND end_offset > $2 ORDER BY end_offset LIMIT $3`, partition, offset, limit)
}

// SegmentsInRanges returns the segments of some objects that end within the ranges, by partition and in order.
func (s CompactionStore) SegmentsInRanges(
	ctx context.Context, ranges []model.OffsetRange, objectKeys []string,
) ([]model.DatedSegment, error) {
	// IS TRUE makes Postgres look each row up in a hash of the keys. As a join, it could read every object's rows for
	// each range.
	return queryStructs[model.DatedSegment](ctx, s.connections, "look up segments", `
SELECT s.* FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS r(id, low, high),
       LATERAL (`+selectDated+`
                 WHERE partition_id = r.id AND end_offset > r.low AND end_offset <= r.high
                   AND (object_key IN (SELECT unnest($4::text[]))) IS TRUE
                 ORDER BY end_offset) s
 ORDER BY s.partition_id, s.end_offset`,
		column(ranges, func(r model.OffsetRange) int64 { return r.Partition }),
		column(ranges, func(r model.OffsetRange) int64 { return r.Base }),
		column(ranges, func(r model.OffsetRange) int64 { return r.End }), objectKeys)
}

// fingerprintSQL changes whenever something happens to a partition that could give it work. The table surveys has its
// value from when the partition was last examined.
const fingerprintSQL = `
concat_ws(' ', p.tiered_end, p.log_start, p.clean_end, p.rewrites, md5(t.overrides::text), nullif(t.importing, false))`

const selectCompactionStates = `
SELECT p.id, t.id, t.name, p.index, coalesce(p.leader, ` + nobodySQL + `), t.overrides, t.importing,
       p.log_start, p.stable_end, p.tiered_end, p.clean_end, p.trimmed_to,
       (SELECT jsonb_agg(jsonb_build_object('From', from_offset, 'At', (extract(epoch FROM cleaned_at) * 1000)::bigint,
                                            'Markers', markers) ORDER BY from_offset)
          FROM cleanings WHERE partition_id = p.id),
       ` + nowMillis + `, ` + fingerprintSQL + `
  FROM partitions p JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
  LEFT JOIN surveys v ON v.partition_id = p.id`

func scanCompactionState(row pgx.CollectableRow) (v model.CompactionState, err error) {
	var overrides map[string]string
	err = row.Scan(&v.Partition, &v.Topic, &v.Name, &v.Index, &v.Leader, &overrides, &v.Importing, &v.LogStart,
		&v.StableEnd, &v.TieredEnd, &v.CleanEnd, &v.TrimmedTo, &v.Cleanings, &v.Now, &v.Fingerprint)
	v.Config = topicconfig.Resolve(overrides)
	return v, err
}

// DuePartitions returns the partitions that have changed or come due since they were last examined: up to limit of
// them, with ids above after. It is for the merge job alone. A partition has only one record of being examined, so a
// second job would miss the changes that the first had seen.
func (s CompactionStore) DuePartitions(ctx context.Context, after int64, limit int) ([]model.CompactionState, error) {
	rows, _ := s.pool.Query(ctx, selectCompactionStates+`
 WHERE p.id > $1 AND p.tiered_end > 0 AND (v.due_at <= now() OR v.seen IS DISTINCT FROM `+fingerprintSQL+`)
 ORDER BY p.id LIMIT $2`, after, limit)
	states, err := pgx.CollectRows(rows, scanCompactionState)
	return states, failedTo("look for partitions to tidy", err)
}

// PartitionStates returns the present state of partitions, and leaves out those of deleted topics. It waits for the
// standby, so that no rewrite rests on a commit that a failover could take back.
func (s CompactionStore) PartitionStates(ctx context.Context, partitions []int64) ([]model.CompactionState, error) {
	states, err := queryDurable(ctx, s.connections, scanCompactionState,
		selectCompactionStates+` WHERE p.id = ANY($1) ORDER BY p.id`, partitions)
	return states, failedTo(fmt.Sprintf("read the state of %d partitions", len(partitions)), err)
}

// RecordExamined stores each state's Fingerprint and DueAt. That keeps the partition out of DuePartitions until it
// changes or comes due.
func (s CompactionStore) RecordExamined(ctx context.Context, states []model.CompactionState) error {
	if len(states) == 0 {
		return nil
	}
	return s.exec(ctx, fmt.Sprintf("record that %d partitions were examined", len(states)), `
INSERT INTO surveys (partition_id, seen, due_at)
SELECT id, seen, to_timestamp(nullif(due, 0) / 1000.0)
  FROM unnest($1::bigint[], $2::text[], $3::bigint[]) AS n(id, seen, due)
  JOIN partitions p USING (id)
 ORDER BY id FOR KEY SHARE OF p
    ON CONFLICT (partition_id) DO UPDATE SET seen = excluded.seen, due_at = excluded.due_at`,
		column(states, func(v model.CompactionState) int64 { return v.Partition }),
		column(states, func(v model.CompactionState) string { return v.Fingerprint }),
		column(states, func(v model.CompactionState) int64 { return v.DueAt }))
}

// RecordCleaning notes a finished pass of key compaction, and replaces the partition's cleanings. A cleaning whose At
// is 0 gets the present time.
func (s CompactionStore) RecordCleaning(
	ctx context.Context, partition, cleanEnd int64, cleanings []model.Cleaning,
) error {
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `UPDATE partitions SET clean_end = $2, rewrites = rewrites + 1 WHERE id = $1`,
			partition, cleanEnd)
		if err != nil || tag.RowsAffected() == 0 {
			return err
		}
		var batch pgx.Batch
		batch.Queue(`DELETE FROM cleanings WHERE partition_id = $1`, partition)
		batch.Queue(`
INSERT INTO cleanings (partition_id, from_offset, cleaned_at, markers)
SELECT $1, from_offset, coalesce(to_timestamp(nullif(at, 0) / 1000.0), now()), markers
  FROM unnest($2::bigint[], $3::bigint[], $4::boolean[]) AS c(from_offset, at, markers)`, partition,
			column(cleanings, func(c model.Cleaning) int64 { return c.From }),
			column(cleanings, func(c model.Cleaning) int64 { return c.At }),
			column(cleanings, func(c model.Cleaning) bool { return c.Markers }))
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		return s.requireUnfenced(ctx, tx)
	})
	return failedTo("record a pass of key compaction", err)
}
