package metadata

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// CompactionStore finds segments to merge or compact, and swaps them for their rewritten form.
type CompactionStore struct{ *connections }

// Times in this file are the database's, in Unix milliseconds.

const nowMillis = `(extract(epoch FROM now()) * 1000)::bigint`

const selectDated = `
SELECT ` + segmentColumns + `,
       (extract(epoch FROM coalesce(first_written_at, written_at)) * 1000)::bigint,
       (extract(epoch FROM written_at) * 1000)::bigint,
       (SELECT postponed_until > now() FROM objects WHERE key = object_key)
  FROM segments`

func datedSegmentFields(d *model.DatedSegment) []any {
	return []any{
		&d.Partition, &d.Base, &d.End, &d.Generation, &d.MaxTimestamp, &d.ObjectKey, &d.Position, &d.Size,
		&d.IndexPosition, &d.IndexSize, &d.FirstWrittenAt, &d.WrittenAt, &d.Postponed,
	}
}

func (s CompactionStore) queryDated(ctx context.Context, where string, args ...any) ([]model.DatedSegment, error) {
	rows, _ := s.pool.Query(ctx, selectDated+" "+where, args...)
	segments, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (d model.DatedSegment, err error) {
		err = row.Scan(datedSegmentFields(&d)...)
		return d, err
	})
	if err != nil {
		return nil, fmt.Errorf("look up segments: %w", err)
	}
	return segments, nil
}

// DatedSegmentsFrom returns up to limit segments that end above offset, in order.
func (s CompactionStore) DatedSegmentsFrom(ctx context.Context, partition, offset int64, limit int) ([]model.DatedSegment, error) {
	return s.queryDated(ctx, `WHERE partition_id = $1 AND end_offset > $2 ORDER BY end_offset LIMIT $3`, partition, offset, limit)
}

// SmallSegments returns, in order, the last limit segments of under 128 MiB
// that end above offset.
func (s CompactionStore) SmallSegments(ctx context.Context, partition, offset int64, limit int) ([]model.DatedSegment, error) {
	segments, err := s.queryDated(ctx, `
WHERE partition_id = $1 AND end_offset > $2 AND size < 134217728 ORDER BY end_offset DESC LIMIT $3`, partition, offset, limit)
	slices.Reverse(segments)
	return segments, err
}

const seenSQL = `concat_ws(' ', p.tiered_end, p.log_start, p.clean_end, p.rewrites, md5(t.overrides::text))`

const selectSurveys = `
SELECT p.id, t.id, t.name, p.index, t.overrides, p.log_start, p.stable_end, p.tiered_end, p.clean_end, p.trimmed_to,
       (SELECT jsonb_agg(jsonb_build_object('From', from_offset, 'At', (extract(epoch FROM cleaned_at) * 1000)::bigint,
                                            'Markers', markers) ORDER BY from_offset)
          FROM cleanings WHERE partition_id = p.id),
       coalesce((extract(epoch FROM v.untrimmed_since) * 1000)::bigint, 0), ` + nowMillis + `, ` + seenSQL + `
  FROM partitions p JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL
  LEFT JOIN surveys v ON v.partition_id = p.id`

func scanSurvey(row pgx.CollectableRow) (v model.Survey, err error) {
	var overrides map[string]string
	err = row.Scan(&v.Partition, &v.Topic, &v.Name, &v.Index, &overrides, &v.LogStart, &v.StableEnd, &v.TieredEnd,
		&v.CleanEnd, &v.TrimmedTo, &v.Cleanings, &v.UntrimmedSince, &v.Now, &v.Seen)
	v.Config = topicconfig.Resolve(overrides)
	return v, err
}

// DueSurveys returns up to limit partitions, from the id above after, that have
// changed or come due since they were last settled.
func (s CompactionStore) DueSurveys(ctx context.Context, after int64, limit int) ([]model.Survey, error) {
	rows, _ := s.pool.Query(ctx, selectSurveys+`
 WHERE p.id > $1 AND p.tiered_end > 0 AND (v.due_at <= now() OR v.Seen IS DISTINCT FROM `+seenSQL+`)
 ORDER BY p.id LIMIT $2`, after, limit)
	surveys, err := pgx.CollectRows(rows, scanSurvey)
	if err != nil {
		return nil, fmt.Errorf("look for partitions to tidy: %w", err)
	}
	return surveys, nil
}

// SurveysOf returns the present state of those partitions whose topics live.
func (s CompactionStore) SurveysOf(ctx context.Context, partitions []int64) ([]model.Survey, error) {
	surveys, err := queryDurable(ctx, s.connections, scanSurvey, selectSurveys+` WHERE p.id = ANY($1) ORDER BY p.id`, partitions)
	if err != nil {
		return nil, fmt.Errorf("read the state of %d partitions: %w", len(partitions), err)
	}
	return surveys, nil
}

// Settle keeps the partitions out of DueSurveys until they change or come due.
func (s CompactionStore) Settle(ctx context.Context, settled []model.Settled) error {
	if len(settled) == 0 {
		return nil
	}
	_, err := s.pool.Exec(ctx, `
INSERT INTO surveys (partition_id, seen, due_at, untrimmed_since)
SELECT id, seen, to_timestamp(nullif(due, 0) / 1000.0), to_timestamp(nullif(since, 0) / 1000.0)
  FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[]) AS n(id, seen, due, since) JOIN partitions p USING (id)
 ORDER BY id FOR KEY SHARE OF p
    ON CONFLICT (partition_id) DO UPDATE
   SET seen = excluded.seen, due_at = excluded.due_at, untrimmed_since = excluded.untrimmed_since`,
		column(settled, func(v model.Settled) int64 { return v.Partition }),
		column(settled, func(v model.Settled) string { return v.Seen }),
		column(settled, func(v model.Settled) int64 { return v.DueAt }),
		column(settled, func(v model.Settled) int64 { return v.UntrimmedSince }))
	if err != nil {
		return fmt.Errorf("record a survey of %d partitions: %w", len(settled), err)
	}
	return nil
}

// RecordCleaning notes a finished pass of key compaction, and replaces the
// partition's cleanings. One whose At is 0 is dated now.
func (s CompactionStore) RecordCleaning(ctx context.Context, partition, cleanEnd int64, cleanings []model.Cleaning) error {
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `UPDATE partitions SET clean_end = $2, rewrites = rewrites + 1 WHERE id = $1`, partition, cleanEnd)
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
	if err != nil {
		return fmt.Errorf("record a pass of key compaction: %w", err)
	}
	return nil
}

// RecordTrim notes that no segment holds a record below offset.
func (s CompactionStore) RecordTrim(ctx context.Context, partition, offset int64) error {
	var batch pgx.Batch
	batch.Queue(`UPDATE partitions SET trimmed_to = greatest(trimmed_to, $2), rewrites = rewrites + 1 WHERE id = $1`, partition, offset)
	batch.Queue(`UPDATE surveys SET untrimmed_since = NULL WHERE partition_id = $1`, partition)
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return fmt.Errorf("record the removal of deleted records: %w", err)
	}
	return nil
}
