// Package metadata is Varve's state in Postgres. It has all the SQL, and the migrations.
//
// Start with stores.go. It lists the stores, one for each subject, and a store's methods are in the file that is named
// after it. A Database holds the connections that the stores share. A Session is a broker's lease, without which it may
// lead nothing. The types that the stores take and return are in package model.
//
// Postgres is the only arbiter between brokers. A write that must not come from a fenced broker, or from a former
// leader, locks the row that it tests in the same transaction. After an error that is not one of the sentinels of
// package model, a write may or may not have committed: see RepeatUntilKnown. Offset ranges are half-open.
package metadata

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/metadata/model"
)

const (
	connectTimeout = 4 * time.Second
	poolSize       = 8
	// pingAfterIdle is how long a connection that producers wait for may be idle before it is tested on its next use.
	// The pool's own rule would add a round trip after each quiet second.
	pingAfterIdle = time.Minute
)

// connectionSettingsSQL runs on each new connection. The timeouts keep a frozen broker from holding locks, and others
// from waiting on them for ever. An acknowledgement needs a commit that is flushed on the standby too, so
// synchronous_commit is set even where it is the default: a reload of the server's configuration cannot then change it.
const connectionSettingsSQL = `
SELECT ` + serverRunSQL + `,
       ARRAY[set_config('lock_timeout', '5s', false),
             set_config('idle_in_transaction_session_timeout', '10s', false),
             set_config('tcp_keepalives_idle', '10', false),
             set_config('tcp_keepalives_interval', '2', false),
             set_config('tcp_keepalives_count', '3', false),
             set_config('jit', 'off', false),
             set_config('default_transaction_isolation', 'read committed', false),
             set_config('synchronous_commit', CASE current_setting('synchronous_commit')
                                              WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)]`

// Database is an open Postgres database, with a store for each subject. It opens at most one session.
type Database struct {
	*connections
	Stores
}

// connections is what all the stores of one Database share.
type connections struct {
	// id is that of the session, even before it is opened. It is part of the name of each backend, so that a broker
	// which fences the session can end them.
	id       model.SessionID
	config   *pgxpool.Config
	pool     *pgxpool.Pool
	readOnly bool
	// transactionConn is for changes of transactions alone, so that they and the pool's users never wait for each
	// other. Like every connection, it is opened when it is first needed.
	transactionConn *pgxpool.Pool
	// counters is empty if statements are not counted.
	counters metrics.Postgres
	// session is nil until OpenSession.
	session atomic.Pointer[Session]
	// firstServerRun is what serverRunSQL returned on the first connection.
	firstServerRun atomic.Value
	// journalStart is an id below which the journal has nothing that the statistics count.
	journalStart atomic.Int64
	// passwordRefused says that the server refused the password of the last new connection.
	passwordRefused atomic.Bool
}

// Open connects to the database, migrates it, and checks that its schema admits this binary.
func Open(ctx context.Context, url string) (*Database, error) {
	return OpenMetered(ctx, url, metrics.Postgres{})
}

// OpenMetered is Open for a database whose statements are timed and counted.
func OpenMetered(ctx context.Context, url string, counters metrics.Postgres) (*Database, error) {
	s, err := configure(url)
	if err != nil {
		return nil, err
	}
	s.counters = counters
	// A host name, or the first of several hosts, can lead to a standby. The pool would keep such a connection.
	s.config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	return s.open(ctx)
}

// OpenReadOnly connects to the database without migrating it. Postgres refuses every write through it.
func OpenReadOnly(ctx context.Context, url string) (*Database, error) {
	s, err := configure(url)
	if err != nil {
		return nil, err
	}
	s.readOnly = true
	return s.open(ctx)
}

func (s *Database) open(ctx context.Context) (*Database, error) {
	// This check comes first, because a migration would leave its advisory lock with a shared backend.
	err := refuseSharedBackends(ctx, s.config.ConnConfig)
	if err == nil && !s.readOnly {
		err = migrate(ctx, *s.config.ConnConfig)
	}
	if err == nil {
		s.pool, err = s.newPool(poolSize, s.counters.Other)
	}
	if err == nil {
		if s.transactionConn, err = s.newPool(1, s.counters.Other, rarelyPing, useIndexedPlans); err != nil {
			s.pool.Close()
		}
	}
	if err != nil {
		return nil, explain(s.config.ConnConfig, err)
	}
	return s, nil
}

// configure returns a Database that has no connections yet.
func configure(url string) (*Database, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, explainURL(err)
	}
	if err := dropLibpqOptions(config.ConnConfig.RuntimeParams); err != nil {
		return nil, err
	}
	shared := &connections{id: uuid.New(), config: config}
	s := &Database{connections: shared, Stores: newStores(shared)}
	config.ConnConfig.RuntimeParams["application_name"] = applicationName(s.id)
	// pgx sends Go's strings as they are, and leaves it to the server to assume an encoding.
	config.ConnConfig.RuntimeParams["client_encoding"] = "UTF8"
	config.ConnConfig.AfterConnect = requireUnicode
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = connectTimeout
	}
	config.PingTimeout = connectTimeout
	config.BeforeConnect = func(_ context.Context, next *pgx.ConnConfig) error {
		rereadSecrets(url, next)
		return nil
	}
	config.AfterConnect = s.prepareConnection
	keepOpen := config.ConnConfig.OnPgError
	config.ConnConfig.OnPgError = func(conn *pgconn.PgConn, err *pgconn.PgError) bool {
		if err.Code == stateBadPassword {
			s.passwordRefused.Store(true)
		}
		return keepOpen(conn, err)
	}
	return s, nil
}

// rereadSecrets reads the password file and the certificates again, since they may have been rotated. If they cannot be
// read, the ones from the start stay in use.
func rereadSecrets(url string, config *pgx.ConnConfig) {
	if current, err := pgconn.ParseConfig(url); err == nil {
		config.Password, config.TLSConfig, config.Fallbacks = current.Password, current.TLSConfig, current.Fallbacks
	}
}

// prepareConnection runs on each new connection of a pool, before anything else does.
func (s *connections) prepareConnection(ctx context.Context, conn *pgx.Conn) error {
	s.passwordRefused.Store(false)
	var serverRun string
	if err := conn.QueryRow(ctx, connectionSettingsSQL).Scan(&serverRun, nil); err != nil {
		return err
	}
	s.firstServerRun.CompareAndSwap(nil, serverRun)
	if s.readOnly {
		// If this were a parameter of the connection, a URL with target_session_attrs=read-write would not connect.
		_, err := conn.Exec(ctx, `SET default_transaction_read_only = on`)
		return err
	}
	if session := s.session.Load(); session != nil {
		return session.verifyServer(ctx, conn, serverRun)
	}
	return nil
}

// Close waits for calls in flight and closes the connections.
func (s *Database) Close() {
	s.pool.Close()
	s.transactionConn.Close()
}

// LocalIP returns the address from which this machine reaches Postgres, or nil if it does so through a Unix socket.
func (s *Database) LocalIP(ctx context.Context) (ip net.IP, err error) {
	err = s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		if local, ok := conn.Conn().PgConn().Conn().LocalAddr().(*net.TCPAddr); ok {
			ip = local.IP
		}
		return nil
	})
	return ip, err
}

func (s *connections) newPool(
	size int32, counters *metrics.Statements, options ...func(*pgxpool.Config),
) (*pgxpool.Pool, error) {
	config := s.config.Copy()
	config.MaxConns = size
	if counters != nil {
		config.ConnConfig.Tracer = tracer{counters}
	}
	for _, option := range options {
		option(config)
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

// rarelyPing is an option of newPool, for a connection that producers wait for.
func rarelyPing(config *pgxpool.Config) {
	config.ShouldPing = func(_ context.Context, conn pgxpool.ShouldPingParams) bool {
		return conn.IdleDuration > pingAfterIdle
	}
}

// useIndexedPlans is an option of newPool, for a connection whose statements find every row by its key. Each is then
// planned once, and scans no table. A scan would be chosen while a table is nearly empty, and would slow down as dead
// rows pile up in it.
func useIndexedPlans(config *pgxpool.Config) {
	prepare := config.AfterConnect
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if err := prepare(ctx, conn); err != nil {
			return err
		}
		return conn.PgConn().Exec(ctx, `
SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
SET enable_hashjoin = off; SET enable_mergejoin = off`).Close()
	}
}

func applicationName(id model.SessionID) string { return "varve " + id.String() }
