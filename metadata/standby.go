package metadata

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// A commit that is cancelled while it waits for the standby becomes visible, and
// a failover can still take it back. awaitStandbySQL is for reads that must not
// act on one: locking a row writes to the log, so a transaction that does it ends
// only once the standby has all that it saw. This lock holds up deletions alone.
const awaitStandbySQL = `FOR KEY SHARE`

const lockClusterSQL = `SELECT FROM cluster ` + awaitStandbySQL

// queryDurable returns rows that no failover can take back, at the price of a commit.
func queryDurable[T any](ctx context.Context, s *connections, scan pgx.RowToFunc[T], sql string, args ...any) (found []T, err error) {
	var batch pgx.Batch
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		found, err = pgx.CollectRows(rows, scan)
		return err
	})
	err = s.readDurably(ctx, &batch)
	return found, err
}

// readDurably is queryDurable for several reads, which share the commit.
func (s *connections) readDurably(ctx context.Context, reads *pgx.Batch) error {
	reads.Queue(lockClusterSQL)
	return s.pool.SendBatch(ctx, reads).Close()
}

// Reconnect drops the connections, which after a failover may lead to the old
// primary. That still answers reads, with what is no longer true.
func (s *Session) Reconnect() {
	s.pool.Reset()
	s.journalConn.Reset()
	s.fenceConn.Reset()
}
