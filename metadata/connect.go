package metadata

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/varvelog/varve/metadata/model"
)

// This file has the checks that Postgres, and the URL that leads to it, are fit for Varve, and the messages that tell
// an operator what to change if they are not.

var errSharedBackends = errors.New("--postgres leads to a pooler in transaction or statement mode, " +
	"and Varve needs connections of its own: " +
	"point it at Postgres itself, or set pool_mode = session; see docs/how-to/postgres.md")

// refuseSharedBackends detects a pooler that shares backends between its clients. It opens two connections: such a
// pooler either gives the first one different backends for two statements, or gives both the same backend.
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
		// The simple protocol is used because such a pooler loses prepared statements.
		row := conn.QueryRow(ctx, `SELECT concat(pg_backend_pid(), ' ', pg_postmaster_start_time())`,
			pgx.QueryExecModeSimpleProtocol)
		if err := row.Scan(&backends[i]); err != nil {
			return err
		}
	}
	if backends[0] != backends[1] || backends[1] == backends[2] {
		return errSharedBackends
	}
	return nil
}

// unsafeSettingsSQL names the settings that are off and must be on. They belong to the whole server, so a connection
// cannot pin them as it does synchronous_commit.
const unsafeSettingsSQL = `
ARRAY(SELECT s FROM unnest('{fsync,full_page_writes}'::text[]) s WHERE current_setting(s) = 'off')`

// RequireDurable returns ErrNotDurable unless Postgres writes its commits safely to disk.
func (s *Database) RequireDurable(ctx context.Context) error {
	var off []string
	if err := s.pool.QueryRow(ctx, `SELECT `+unsafeSettingsSQL).Scan(&off); err != nil {
		return fmt.Errorf("read the settings of Postgres: %w", err)
	}
	return notDurableError(off)
}

func notDurableError(off []string) error {
	if len(off) == 0 {
		return nil
	}
	return fmt.Errorf("the Postgres server has %s off, so %w: set it to on or, only where the server's storage "+
		"is safe without it, give --trust-postgres-storage", strings.Join(off, " and "), model.ErrNotDurable)
}

var errEncoding = errors.New(
	"create the database with TEMPLATE template0 ENCODING 'UTF8', so that it can hold any user's name")

// requireUnicode refuses a database whose encoding cannot hold every name. SQL_ASCII can, as it keeps bytes as they
// come.
func requireUnicode(_ context.Context, conn *pgconn.PgConn) error {
	if encoding := conn.ParameterStatus("server_encoding"); encoding != "UTF8" && encoding != "SQL_ASCII" {
		return fmt.Errorf("its encoding is %s: %w", encoding, errEncoding)
	}
	return nil
}

// explain turns a failure to connect or to migrate into a message that says how to cure it.
func explain(config *pgx.ConnConfig, err error) error {
	server := fmt.Sprintf("%s:%d", config.Host, config.Port)
	switch sqlState(err) {
	case stateBadPassword, stateBadLogin:
		return fmt.Errorf("the Postgres server at %s %w of user %q: "+
			"check the user and password in --postgres, and the server's pg_hba.conf",
			server, model.ErrLoginRefused, config.User)
	case stateNoDatabase:
		return fmt.Errorf("the Postgres server at %s has no database %q: "+
			"create it, or correct the name in --postgres", server, config.Database)
	case stateNoPrivilege, stateNoSchema:
		return fmt.Errorf("user %q may not create or use Varve's tables in database %q: make that user the owner of "+
			"the database, and in it run GRANT ALL ON SCHEMA public TO %s (%w)",
			config.User, config.Database, pgx.Identifier{config.User}.Sanitize(), err)
	case stateReadOnly:
		return fmt.Errorf("the Postgres server at %s is read-only: point --postgres at the primary", server)
	case stateDuplicateTable:
		return fmt.Errorf("database %q holds tables of another program: give Varve a database of its own (%w)",
			config.Database, err)
	}
	if connectErr, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		if errors.Is(err, errEncoding) {
			return fmt.Errorf("cannot use database %q: %w", config.Database, connectErr.Unwrap())
		}
		if errors.Is(err, pgconn.ErrReadOnlyConnection) {
			return fmt.Errorf("--postgres leads only to a read-only server: point it at the primary (%w)",
				connectErr.Unwrap())
		}
		return fmt.Errorf("cannot reach Postgres at %s: "+
			"check that it runs, and the host, port and sslmode in --postgres (%w)", server, connectErr.Unwrap())
	}
	return err
}

// explainURL says why a URL could not be used, without the parser's own message, which quotes the URL and may show the
// password.
func explainURL(err error) error {
	if parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		text := strings.TrimPrefix(parseErr.Error(), "cannot parse `")
		cause := text[strings.LastIndex(text, "`: ")+len("`: "):]
		// Only these causes come after the URL has been taken apart, and they quote no part of the password.
		safeCauses := []string{"failed to configure TLS", "invalid connect_timeout", "unknown target_session_attrs"}
		for _, safe := range safeCauses {
			if strings.HasPrefix(cause, safe) {
				return fmt.Errorf("the Postgres URL cannot be used: %s", cause)
			}
		}
	}
	return errors.New("the Postgres URL is not valid: write it as " +
		"postgres://USER:PASSWORD@HOST:5432/DATABASE, and percent-encode special characters in the password")
}

// These options of libpq are unknown to pgx, which would send them to the server as settings. None of them changes
// which server is reached or who is trusted.
var ignoredOptions = []string{
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "fallback_application_name",
	"gssencmode",
}

// dropLibpqOptions lets a URL that was written for psql work, or says which part of it cannot.
func dropLibpqOptions(params map[string]string) error {
	if params["gssencmode"] == "require" {
		return errors.New("the Postgres URL has gssencmode=require, which Varve cannot do: use sslmode instead")
	}
	if _, given := params["hostaddr"]; given {
		return errors.New("the Postgres URL has hostaddr, which Varve does not take: give the address as the host")
	}
	for _, name := range ignoredOptions {
		delete(params, name)
	}
	return nil
}
