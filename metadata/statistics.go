package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/metadata/model"
)

// StatisticsStore adds up the tables of the other subjects for the metrics, the console and DescribeLogDirs. It changes
// nothing but the record of usage.
type StatisticsStore struct{ *connections }

// recentJournalSQL is the journal from the id $1 on, which is connections.journalStart. While an old snapshot is held,
// a scan of the whole table would read every row that has been deleted since. The bounds are subqueries so that the
// planner takes the range for a narrow one and uses the index, since its statistics count only live rows.
const recentJournalSQL = `
(SELECT * FROM journal WHERE id >= (SELECT $1::bigint) AND id <= (SELECT 9223372036854775807))`

// journalStartMargin keeps the start below the ids of commits that are still in flight. One that is overtaken by more
// commits than this is missing from the statistics until its checkpoint.
const journalStartMargin = 10_000

// nextJournalStartSQL finds the first row that has a range above its partition's tiered end.
const nextJournalStartSQL = `
SELECT least((SELECT last_value - $2 FROM journal_ids), (
    SELECT id FROM ` + recentJournalSQL + ` j
     WHERE EXISTS (SELECT FROM unnest(j.partition_ids, j.end_offsets) AS r(partition_id, end_offset)
                    WHERE r.end_offset > (SELECT tiered_end FROM partitions p WHERE p.id = r.partition_id))
     ORDER BY id LIMIT 1))`

// readRecentJournal sends reads of recentJournalSQL, and moves its start on for the next ones.
func (s StatisticsStore) readRecentJournal(ctx context.Context, reads *pgx.Batch) error {
	var next int64
	queueRow(reads, []any{&next}, nextJournalStartSQL, s.journalStart.Load(), journalStartMargin)
	if err := s.pool.SendBatch(ctx, reads).Close(); err != nil {
		return err
	}
	s.journalStart.Store(next)
	return nil
}

// A journal row outlives the checkpoint of one of its partitions, so only its ranges above the tiered end count as hot.
const partitionStatisticsSQL = `
WITH asked AS (
    SELECT id, log_start, tiered_end FROM partitions JOIN unnest($3::bigint[]) AS id USING (id)
), hot AS (
    SELECT p.id, max(r.end_offset) end_offset, sum(r.size) size
      FROM ` + recentJournalSQL + ` j,
           unnest(j.partition_ids, j.end_offsets, j.sizes) AS r(partition_id, end_offset, size)
      JOIN asked p ON p.id = r.partition_id
     WHERE r.end_offset > p.tiered_end
     GROUP BY p.id
)
SELECT id, log_start, greatest(log_start, tiered_end), greatest(log_start, tiered_end, hot.end_offset),
       CASE WHEN $2 THEN (SELECT coalesce(sum(size), 0)::bigint FROM segments WHERE partition_id = id) ELSE 0 END,
       CASE WHEN $2 THEN coalesce(hot.size, 0) ELSE 0 END
  FROM asked LEFT JOIN hot USING (id)`

// ReadPartitions returns the statistics of distinct partitions, by their ids, whoever leads them. Unless withBytes is
// set, it reads no segments and leaves the sizes at zero.
func (s StatisticsStore) ReadPartitions(
	ctx context.Context, partitions []int64, withBytes bool,
) (map[int64]model.PartitionStatistics, error) {
	found := make(map[int64]model.PartitionStatistics, len(partitions))
	if len(partitions) == 0 {
		return found, nil
	}
	var id int64
	var t model.PartitionStatistics
	var batch pgx.Batch
	batch.Queue(partitionStatisticsSQL, s.journalStart.Load(), withBytes, partitions).Query(func(rows pgx.Rows) error {
		columns := []any{&id, &t.LogStart, &t.TieredEnd, &t.HighWatermark, &t.BucketBytes, &t.HotBytes}
		_, err := pgx.ForEachRow(rows, columns, func() error {
			found[id] = t
			return nil
		})
		return err
	})
	return found, failedTo("read where partitions' records are", s.readRecentJournal(ctx, &batch))
}

// ReadBucket adds up every object and segment.
func (s StatisticsStore) ReadBucket(ctx context.Context) (model.BucketStatistics, error) {
	stored := model.BucketStatistics{ByTopic: map[model.TopicID]int64{}}
	var batch pgx.Batch
	queueRow(&batch, []any{&stored.Objects, &stored.Bytes},
		`SELECT count(*), coalesce(sum(size), 0)::bigint FROM objects`)
	batch.Queue(`
SELECT topic_id, sum(size)::bigint, sum(index_size)::bigint
  FROM segments JOIN partitions ON id = partition_id GROUP BY topic_id`).Query(func(rows pgx.Rows) error {
		var topic model.TopicID
		var size, indexSize int64
		_, err := pgx.ForEachRow(rows, []any{&topic, &size, &indexSize}, func() error {
			stored.ByTopic[topic] = size
			stored.Bytes += indexSize
			return nil
		})
		return err
	})
	err := s.pool.SendBatch(ctx, &batch).Close()
	return stored, failedTo("add up the bucket's objects", err)
}

// largestLagsSQL returns the $2 largest lags of a group in a topic, each with the number and the sum of all lags. A log
// ends with its last journal range, or else with its checkpoint, and one statement sees both at one moment. The lag in
// a partition follows the same rule as lag.Of.
const largestLagsSQL = `
WITH journal_ends AS (
    SELECT r.id, max(r.end_offset) AS end_offset
      FROM ` + recentJournalSQL + ` j, unnest(partition_ids, end_offsets) AS r(id, end_offset) GROUP BY r.id
), lags AS (
    SELECT o.group_id, t.name,
           sum(greatest(0, greatest(p.tiered_end, e.end_offset) - greatest(o.committed_offset, p.log_start)))::bigint
           AS lag
      FROM ` + liveOffsetsSQL + `
      JOIN partitions p ON p.topic_id = o.topic_id AND p.index = o.partition
      LEFT JOIN journal_ends e ON e.id = p.id
     WHERE o.committed_offset >= 0 GROUP BY 1, 2
)
SELECT group_id, name, lag, count(*) OVER (), (sum(lag) OVER ())::bigint
  FROM lags ORDER BY lag DESC, group_id, name LIMIT $2`

// housekeepingSQL finds the partitions that wait for a merge in a sample of the segments, since those can be millions.
const housekeepingSQL = `
SELECT (SELECT count(*) FROM (
            SELECT p.id FROM surveys v JOIN partitions p ON p.id = v.partition_id
              JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL WHERE v.due_at <= now()
            UNION (SELECT partition_id FROM objects JOIN segments ON object_key = key
                    WHERE merge_at > 'epoch' AND merge_at <= now() LIMIT 10000)) due),
       (SELECT count(*) FROM garbage WHERE queued_at < now() - ` + longestGraceSQL + `),
       (SELECT coalesce(sum(size), 0)::bigint FROM objects)`

// TakeCensus reads the figures of the whole cluster. Garbage older than grace is overdue.
func (s StatisticsStore) TakeCensus(ctx context.Context, grace time.Duration) (metrics.Census, error) {
	var census metrics.Census
	var batch pgx.Batch
	batch.Queue(largestLagsSQL, s.journalStart.Load(), metrics.MaxLags).Query(func(rows pgx.Rows) error {
		var group []byte
		var topic string
		var lag, pairs, total, listed int64
		_, err := pgx.ForEachRow(rows, []any{&group, &topic, &lag, &pairs, &total}, func() error {
			census.Lags = append(census.Lags, metrics.Lag{Group: string(group), Topic: topic, Offsets: lag})
			listed += lag
			return nil
		})
		census.OtherLags = pairs - int64(len(census.Lags))
		census.OtherLag = total - listed
		return err
	})
	queueRow(&batch, []any{&census.CompactionBacklog, &census.OverdueGarbage, &census.StoredBytes},
		housekeepingSQL, grace)
	if err := s.readRecentJournal(ctx, &batch); err != nil {
		return metrics.Census{}, fmt.Errorf("take a census of the cluster: %w", err)
	}
	return census, nil
}

// addUsageSQL adds to one position of a ring. If the position still holds an earlier period, the sums start afresh.
const addUsageSQL = `
INSERT INTO usage AS u VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18,
                               $19, $20)
ON CONFLICT (node_id, seconds, position) DO UPDATE SET
       starts = $4,
       produced_bytes    = $6  + u.produced_bytes    * (u.starts = $4)::int,
       produced_records  = $7  + u.produced_records  * (u.starts = $4)::int,
       fetched_bytes     = $8  + u.fetched_bytes     * (u.starts = $4)::int,
       puts              = $9  + u.puts              * (u.starts = $4)::int,
       gets              = $10 + u.gets              * (u.starts = $4)::int,
       lists             = $11 + u.lists             * (u.starts = $4)::int,
       deletes           = $12 + u.deletes           * (u.starts = $4)::int,
       put_bytes         = $13 + u.put_bytes         * (u.starts = $4)::int,
       journal_puts      = $14 + u.journal_puts      * (u.starts = $4)::int,
       journal_gets      = $15 + u.journal_gets      * (u.starts = $4)::int,
       journal_lists     = $16 + u.journal_lists     * (u.starts = $4)::int,
       journal_put_bytes = $17 + u.journal_put_bytes * (u.starts = $4)::int,
       journal_get_bytes = $18 + u.journal_get_bytes * (u.starts = $4)::int,
       cross_zone_broker_bytes = $19 + u.cross_zone_broker_bytes * (u.starts = $4)::int,
       cross_zone_client_bytes = $20 + u.cross_zone_client_bytes * (u.starts = $4)::int`

// AddUsage adds to a broker's usage in the periods, one of each ring, that include the instant at.
func (s StatisticsStore) AddUsage(ctx context.Context, node int32, at time.Time, u model.Usage) error {
	var batch pgx.Batch
	for _, ring := range []model.UsageRing{model.RecentUsage, model.HourlyUsage} {
		seconds := int64(ring.Period.Seconds())
		batch.Queue(addUsageSQL, node, seconds, at.Unix()/seconds%int64(ring.Periods), at.Truncate(ring.Period), at,
			u.ProducedBytes, u.ProducedRecords, u.FetchedBytes, u.Puts, u.Gets, u.Lists, u.Deletes, u.PutBytes,
			u.JournalPuts, u.JournalGets, u.JournalLists, u.JournalPutBytes, u.JournalGetBytes,
			u.CrossZoneBrokerBytes, u.CrossZoneClientBytes)
	}
	return failedTo("record usage", s.pool.SendBatch(ctx, &batch).Close())
}

// ReadUsage returns the periods of a ring that start at or after from.
func (s StatisticsStore) ReadUsage(
	ctx context.Context, ring model.UsageRing, from time.Time,
) (history model.UsageHistory, err error) {
	var began *time.Time
	var batch pgx.Batch
	queueRow(&batch, []any{&began}, `SELECT min(first_used) FROM usage`)
	queueRows(&batch, &history.Periods, pgx.RowToStructByPos[model.UsagePeriod], `
SELECT node_id, starts, produced_bytes, produced_records, fetched_bytes, puts, gets, lists, deletes, put_bytes,
       journal_puts, journal_gets, journal_lists, journal_put_bytes, journal_get_bytes,
       cross_zone_broker_bytes, cross_zone_client_bytes
  FROM usage WHERE seconds = $1 AND starts >= $2`, int64(ring.Period.Seconds()), from)
	err = s.pool.SendBatch(ctx, &batch).Close()
	if began != nil {
		history.Began = *began
	}
	return history, failedTo("read usage", err)
}
