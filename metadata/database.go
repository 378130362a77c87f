// Package metadata is Varve's state in Postgres: all SQL and the migrations.
//
// Postgres is the only arbiter. A write that must not come from a deposed
// broker locks the row that it tests, in its own transaction. After an error
// that is not one of this package's sentinels, a write may or may not have
// happened. Offset ranges are half-open.
package metadata

import (
	"context"
	"errors"
	"fmt"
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
)

// The timeouts keep a frozen broker from holding locks, and others from waiting
// on them for ever. An acknowledgement needs a commit that is flushed on the
// standby too. Setting that on every connection, even where it is the default,
// keeps a reload of the server's configuration from changing it.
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

// connections is what all the stores of one Database share. The id of its session is given to its backends, so that
// a broker which fences the session can end them.
type connections struct {
	id       model.SessionID
	config   *pgxpool.Config
	pool     *pgxpool.Pool
	readOnly bool
	// counters is empty if statements are not counted.
	counters metrics.Postgres
	// session is nil until OpenSession.
	session atomic.Pointer[Session]
	// firstServerRun names the run of the server that the first connection reached.
	firstServerRun atomic.Value
	// passwordRefused says that the server refused the password of the last new connection.
	passwordRefused atomic.Bool
}

// Open connects to the database, migrates it, and checks that its schema admits
// this binary.
func Open(ctx context.Context, url string) (*Database, error) {
	return OpenMetered(ctx, url, metrics.Postgres{})
}

// OpenMetered is Open for a store whose statements are timed and counted.
func OpenMetered(ctx context.Context, url string, counters metrics.Postgres) (*Database, error) {
	s, err := configure(url)
	if err != nil {
		return nil, err
	}
	s.counters = counters
	// A name, or the first of several hosts, can lead to a standby. A connection to it would last.
	s.config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	// This comes first, since a migration would leave its lock with a shared backend.
	if err := refuseSharedBackends(ctx, s.config.ConnConfig); err != nil {
		return nil, explain(s.config.ConnConfig, err)
	}
	if err := migrate(ctx, *s.config.ConnConfig); err != nil {
		return nil, explain(s.config.ConnConfig, err)
	}
	if s.pool, err = s.newPool(poolSize, counters.Other); err != nil {
		return nil, err
	}
	return s, nil
}

// OpenReadOnly connects to the database as it is. Postgres refuses the store's writes.
func OpenReadOnly(ctx context.Context, url string) (*Database, error) {
	s, err := configure(url)
	if err != nil {
		return nil, err
	}
	s.readOnly = true
	if err := refuseSharedBackends(ctx, s.config.ConnConfig); err != nil {
		return nil, explain(s.config.ConnConfig, err)
	}
	if s.pool, err = s.newPool(poolSize, nil); err != nil {
		return nil, err
	}
	return s, nil
}

// configure returns a store that has no connections yet.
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

// rereadSecrets takes the password file and the certificates as they are now,
// since they may have been rotated. If they cannot be read, the first ones stay.
func rereadSecrets(url string, config *pgx.ConnConfig) {
	if current, err := pgconn.ParseConfig(url); err == nil {
		config.Password, config.TLSConfig, config.Fallbacks = current.Password, current.TLSConfig, current.Fallbacks
	}
}

// connect opens a connection that belongs to no pool.
func (s *connections) connect(ctx context.Context) (*pgx.Conn, error) {
	config := s.config.ConnConfig.Copy()
	if err := s.config.BeforeConnect(ctx, config); err != nil {
		return nil, err
	}
	return pgx.ConnectConfig(ctx, config)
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
		// As a parameter of the connection, this would fail a URL's target_session_attrs=read-write.
		_, err := conn.Exec(ctx, `SET default_transaction_read_only = on`)
		return err
	}
	if session := s.session.Load(); session != nil {
		return session.verifyServer(ctx, conn, serverRun)
	}
	return nil
}

var errEncoding = errors.New("create the database with TEMPLATE template0 ENCODING 'UTF8', so that it can hold any user's name")

// requireUnicode admits SQL_ASCII too, which keeps bytes as they come.
func requireUnicode(_ context.Context, conn *pgconn.PgConn) error {
	if encoding := conn.ParameterStatus("server_encoding"); encoding != "UTF8" && encoding != "SQL_ASCII" {
		return fmt.Errorf("its encoding is %s: %w", encoding, errEncoding)
	}
	return nil
}

// Close waits for calls in flight and closes the connections.
func (s *Database) Close() { s.pool.Close() }

// LocalIP returns the address from which this machine reaches Postgres, or nil
// if it does so through a Unix socket.
func (s *Database) LocalIP(ctx context.Context) (ip net.IP, err error) {
	err = s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		if local, ok := conn.Conn().PgConn().Conn().LocalAddr().(*net.TCPAddr); ok {
			ip = local.IP
		}
		return nil
	})
	return ip, err
}

func (s *connections) newPool(size int32, counters *metrics.Statements) (*pgxpool.Pool, error) {
	config := s.config.Copy()
	config.MaxConns = size
	if counters != nil {
		config.ConnConfig.Tracer = tracer{counters}
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

func applicationName(id model.SessionID) string { return "varve " + id.String() }

// column picks one field of every item, to pass many rows as parallel arrays.
func column[T, V any](items []T, field func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}
