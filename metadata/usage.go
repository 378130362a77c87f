package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/metadata/model"
)

// StatisticsStore reads and records sizes and usage, for the metrics and the console.
type StatisticsStore struct{ *connections }

const addUsageSQL = `
INSERT INTO usage AS u VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
ON CONFLICT (node_id, seconds, position) DO UPDATE SET
       starts = $4,
       produced_bytes   = $6  + u.produced_bytes   * (u.starts = $4)::int,
       produced_records = $7  + u.produced_records * (u.starts = $4)::int,
       fetched_bytes    = $8  + u.fetched_bytes    * (u.starts = $4)::int,
       puts             = $9  + u.puts             * (u.starts = $4)::int,
       gets             = $10 + u.gets             * (u.starts = $4)::int,
       lists            = $11 + u.lists            * (u.starts = $4)::int,
       deletes          = $12 + u.deletes          * (u.starts = $4)::int`

// AddUsage adds to the periods of a node that hold the instant at.
func (s StatisticsStore) AddUsage(ctx context.Context, node int32, at time.Time, u model.Usage) error {
	var batch pgx.Batch
	for _, ring := range []model.UsageRing{model.RecentUsage, model.HourlyUsage} {
		seconds := int64(ring.Period.Seconds())
		batch.Queue(addUsageSQL, node, seconds, at.Unix()/seconds%int64(ring.Periods), at.Truncate(ring.Period), at,
			u.ProducedBytes, u.ProducedRecords, u.FetchedBytes, u.Puts, u.Gets, u.Lists, u.Deletes)
	}
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return fmt.Errorf("record usage: %w", err)
	}
	return nil
}

// ReadUsage returns the periods of a ring that start at or after from.
func (s StatisticsStore) ReadUsage(ctx context.Context, ring model.UsageRing, from time.Time) (model.UsageHistory, error) {
	var history model.UsageHistory
	var began *time.Time
	var batch pgx.Batch
	batch.Queue(`SELECT min(first_used) FROM usage`).QueryRow(func(row pgx.Row) error { return row.Scan(&began) })
	batch.Queue(`
SELECT node_id, starts, produced_bytes, produced_records, fetched_bytes, puts, gets, lists, deletes
  FROM usage WHERE seconds = $1 AND starts >= $2`, int64(ring.Period.Seconds()), from).Query(func(rows pgx.Rows) (err error) {
		history.Periods, err = pgx.CollectRows(rows, pgx.RowToStructByPos[model.UsagePeriod])
		return err
	})
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return model.UsageHistory{}, fmt.Errorf("read usage: %w", err)
	}
	if began != nil {
		history.Began = *began
	}
	return history, nil
}
