package metadata

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// awaitStandbySQL ends a read whose result a failover must not take back.
//
// A commit that is cancelled while it waits for the standby becomes visible on the primary, although the standby may
// lack it. Locking a row writes to the write-ahead log, so a transaction that does so ends only once the standby has
// everything that it saw. This is the weakest row lock: it holds up only deletions.
const awaitStandbySQL = `FOR KEY SHARE`

// lockClusterSQL makes its transaction wait for the standby, whichever rows that has read.
const lockClusterSQL = `SELECT FROM cluster ` + awaitStandbySQL

// queryDurable returns rows that no failover can take back, at the price of a commit.
func queryDurable[T any](
	ctx context.Context, s *connections, scan pgx.RowToFunc[T], sql string, args ...any,
) (found []T, err error) {
	var batch pgx.Batch
	queueRows(&batch, &found, scan, sql, args...)
	err = s.readDurably(ctx, &batch)
	return found, err
}

// readDurably is queryDurable for several reads, which share the commit.
func (s *connections) readDurably(ctx context.Context, reads *pgx.Batch) error {
	reads.Queue(lockClusterSQL)
	return s.pool.SendBatch(ctx, reads).Close()
}
