package metadata

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Usage is what brokers moved, and what they asked of the bucket.
type Usage struct {
	ProducedBytes, ProducedRecords, FetchedBytes int64
	Puts, Gets, Lists, Deletes                   int64
}

// Plus returns the sum of u and times v.
func (u Usage) Plus(v Usage, times int64) Usage {
	return Usage{
		u.ProducedBytes + times*v.ProducedBytes, u.ProducedRecords + times*v.ProducedRecords, u.FetchedBytes + times*v.FetchedBytes,
		u.Puts + times*v.Puts, u.Gets + times*v.Gets, u.Lists + times*v.Lists, u.Deletes + times*v.Deletes,
	}
}

// UsageRing is how finely usage is kept, and for how many periods.
type UsageRing struct {
	Period  time.Duration
	Periods int
}

// The two rings that each broker has.
var (
	RecentUsage = UsageRing{2 * time.Second, 160}
	HourlyUsage = UsageRing{time.Hour, 25}
)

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
func (s *Store) AddUsage(ctx context.Context, node int32, at time.Time, u Usage) error {
	var batch pgx.Batch
	for _, ring := range []UsageRing{RecentUsage, HourlyUsage} {
		seconds := int64(ring.Period.Seconds())
		batch.Queue(addUsageSQL, node, seconds, at.Unix()/seconds%int64(ring.Periods), at.Truncate(ring.Period), at,
			u.ProducedBytes, u.ProducedRecords, u.FetchedBytes, u.Puts, u.Gets, u.Lists, u.Deletes)
	}
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return fmt.Errorf("record usage: %w", err)
	}
	return nil
}

// UsagePeriod is one broker's usage in one period.
type UsagePeriod struct {
	NodeID int32
	Starts time.Time
	Usage
}

// UsageHistory is the periods in which brokers did anything.
type UsageHistory struct {
	// Began is when counting began, or zero if nothing has been counted.
	Began   time.Time
	Periods []UsagePeriod
}

// ReadUsage returns the periods of a ring that start at or after from.
func (s *Store) ReadUsage(ctx context.Context, ring UsageRing, from time.Time) (UsageHistory, error) {
	var history UsageHistory
	var began *time.Time
	var batch pgx.Batch
	batch.Queue(`SELECT min(first_used) FROM usage`).QueryRow(func(row pgx.Row) error { return row.Scan(&began) })
	batch.Queue(`
SELECT node_id, starts, produced_bytes, produced_records, fetched_bytes, puts, gets, lists, deletes
  FROM usage WHERE seconds = $1 AND starts >= $2`, int64(ring.Period.Seconds()), from).Query(func(rows pgx.Rows) (err error) {
		history.Periods, err = pgx.CollectRows(rows, pgx.RowToStructByPos[UsagePeriod])
		return err
	})
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return UsageHistory{}, fmt.Errorf("read usage: %w", err)
	}
	if began != nil {
		history.Began = *began
	}
	return history, nil
}
