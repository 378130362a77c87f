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
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/varvelog/varve/internal/metrics"
)

// ErrFenced means that the session, or its hold on a seat, has ended for good.
var ErrFenced = errors.New("fenced by another broker")

const (
	connectTimeout = 4 * time.Second
	poolSize       = 8
)

// The timeouts keep a frozen broker from holding locks, and others from waiting
// on them for ever. An acknowledgement needs a flushed commit, whatever the
// server's default is.
const connectionSettingsSQL = `
SELECT set_config('lock_timeout', '5s', false),
       set_config('idle_in_transaction_session_timeout', '10s', false),
       set_config('tcp_keepalives_idle', '10', false),
       set_config('tcp_keepalives_interval', '2', false),
       set_config('tcp_keepalives_count', '3', false),
       set_config('jit', 'off', false),
       set_config('default_transaction_isolation', 'read committed', false),
       CASE WHEN current_setting('synchronous_commit') = 'off'
            THEN set_config('synchronous_commit', 'on', false) END`

// Store is a set of connections to the database. It opens at most one session,
// whose id it gives to its backends so that a fencer can end them.
type Store struct {
	id       SessionID
	config   *pgxpool.Config
	pool     *pgxpool.Pool
	readOnly bool
	// counters is empty if statements are not counted.
	counters metrics.Postgres
}

// Open connects to the database, migrates it, and checks that its schema admits
// this binary.
func Open(ctx context.Context, url string) (*Store, error) {
	return OpenMetered(ctx, url, metrics.Postgres{})
}

// OpenMetered is Open for a store whose statements are timed and counted.
func OpenMetered(ctx context.Context, url string, counters metrics.Postgres) (*Store, error) {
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
func OpenReadOnly(ctx context.Context, url string) (*Store, error) {
	s, err := configure(url)
	if err != nil {
		return nil, err
	}
	s.config.ConnConfig.RuntimeParams["default_transaction_read_only"], s.readOnly = "on", true
	if err := refuseSharedBackends(ctx, s.config.ConnConfig); err != nil {
		return nil, explain(s.config.ConnConfig, err)
	}
	if s.pool, err = s.newPool(poolSize, nil); err != nil {
		return nil, err
	}
	return s, nil
}

// configure returns a store that has no connections yet.
func configure(url string) (*Store, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's message can quote the URL, password included.
		return nil, errors.New("the Postgres URL is not valid: write it as " +
			"postgres://USER:PASSWORD@HOST:5432/DATABASE, and percent-encode special characters in the password")
	}
	s := &Store{id: uuid.New(), config: config}
	config.ConnConfig.RuntimeParams["application_name"] = applicationName(s.id)
	// pgx sends Go's strings as they are, and leaves it to the server to assume an encoding.
	config.ConnConfig.RuntimeParams["client_encoding"] = "UTF8"
	config.ConnConfig.AfterConnect = requireUnicode
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = connectTimeout
	}
	config.PingTimeout = connectTimeout
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, connectionSettingsSQL)
		return err
	}
	return s, nil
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
func (s *Store) Close() { s.pool.Close() }

// LocalIP returns the address from which this machine reaches Postgres, or nil
// if it does so through a Unix socket.
func (s *Store) LocalIP(ctx context.Context) (ip net.IP, err error) {
	err = s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		if local, ok := conn.Conn().PgConn().Conn().LocalAddr().(*net.TCPAddr); ok {
			ip = local.IP
		}
		return nil
	})
	return ip, err
}

func (s *Store) newPool(size int32, counters *metrics.Statements) (*pgxpool.Pool, error) {
	config := s.config.Copy()
	config.MaxConns = size
	if counters != nil {
		config.ConnConfig.Tracer = tracer{counters}
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

func applicationName(id SessionID) string { return "varve " + id.String() }

// SQLSTATE codes that change what we do or say.
const (
	stateUniqueViolation = "23505"
	stateBadPassword     = "28P01"
	stateBadLogin        = "28000"
	stateNoDatabase      = "3D000"
	stateNoPrivilege     = "42501"
	stateReadOnly        = "25006"
	stateDuplicateTable  = "42P07"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// explain adds the cure to a start-up failure.
func explain(config *pgx.ConnConfig, err error) error {
	server := fmt.Sprintf("%s:%d", config.Host, config.Port)
	switch sqlState(err) {
	case stateBadPassword, stateBadLogin:
		return fmt.Errorf("the Postgres server at %s refused the login of user %q: "+
			"check the user and password in --postgres, and the server's pg_hba.conf", server, config.User)
	case stateNoDatabase:
		return fmt.Errorf("the Postgres server at %s has no database %q: "+
			"create it, or correct the name in --postgres", server, config.Database)
	case stateNoPrivilege:
		return fmt.Errorf("user %q may not create or use Varve's tables in database %q: "+
			"make that user the owner of the database (%w)", config.User, config.Database, err)
	case stateReadOnly:
		return fmt.Errorf("the Postgres server at %s is read-only: point --postgres at the primary", server)
	case stateDuplicateTable:
		return fmt.Errorf("database %q holds tables of another program: give Varve a database of its own (%w)", config.Database, err)
	}
	if connectErr, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		if errors.Is(err, errEncoding) {
			return fmt.Errorf("cannot use database %q: %w", config.Database, connectErr.Unwrap())
		}
		if errors.Is(err, pgconn.ErrReadOnlyConnection) {
			return fmt.Errorf("--postgres leads only to a read-only server: point it at the primary (%w)", connectErr.Unwrap())
		}
		return fmt.Errorf("cannot reach Postgres at %s: check that it runs, and the host, port and sslmode in --postgres (%w)",
			server, connectErr.Unwrap())
	}
	return err
}

// column picks one field of every item, to pass many rows as parallel arrays.
func column[T, V any](items []T, field func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}
