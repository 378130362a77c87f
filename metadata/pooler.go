package metadata

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

var errSharedBackends = errors.New("--postgres leads to a pooler in transaction or statement mode, and Varve needs connections of its own: " +
	"point it at Postgres itself, or set pool_mode = session; see docs/how-to/postgres.md")

// refuseSharedBackends opens two connections. A pooler that shares backends gives
// one of them another backend from one statement to the next, or else both the same.
func refuseSharedBackends(ctx context.Context, config *pgx.ConnConfig) error {
	var conns [2]*pgx.Conn
	for i := range conns {
		conn, err := pgx.ConnectConfig(ctx, config)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close(ctx) }()
		conns[i] = conn
	}
	var backends [3]string
	for i, conn := range []*pgx.Conn{conns[0], conns[0], conns[1]} {
		// Such a pooler loses prepared statements.
		row := conn.QueryRow(ctx, `SELECT concat(pg_backend_pid(), ' ', pg_postmaster_start_time())`, pgx.QueryExecModeSimpleProtocol)
		if err := row.Scan(&backends[i]); err != nil {
			return err
		}
	}
	if backends[0] != backends[1] || backends[1] == backends[2] {
		return errSharedBackends
	}
	return nil
}
