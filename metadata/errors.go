package metadata

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/varvelog/varve/metadata/model"
)

// SQLSTATE codes that change what we do or say.
const (
	stateUniqueViolation = "23505"
	stateBadPassword     = "28P01"
	stateBadLogin        = "28000"
	stateNoDatabase      = "3D000"
	stateNoPrivilege     = "42501"
	stateReadOnly        = "25006"
	stateDuplicateTable  = "42P07"
	stateUndefinedTable  = "42P01"
	stateUndefinedColumn = "42703"
	stateLockTimeout     = "55P03"
	stateDeadlock        = "40P01"
	stateNoSchema        = "3F000"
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
		return fmt.Errorf("the Postgres server at %s %w of user %q: "+
			"check the user and password in --postgres, and the server's pg_hba.conf", server, model.ErrLoginRefused, config.User)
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

// explainURL says why a URL could not be used, without the parser's own message,
// which quotes the URL and may show the password.
func explainURL(err error) error {
	if parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		text := strings.TrimPrefix(parseErr.Error(), "cannot parse `")
		cause := text[strings.LastIndex(text, "`: ")+len("`: "):]
		// Only these causes come after the URL has been taken apart, and they quote no part of the password.
		for _, safe := range []string{"failed to configure TLS", "invalid connect_timeout", "unknown target_session_attrs"} {
			if strings.HasPrefix(cause, safe) {
				return fmt.Errorf("the Postgres URL cannot be used: %s", cause)
			}
		}
	}
	return errors.New("the Postgres URL is not valid: write it as " +
		"postgres://USER:PASSWORD@HOST:5432/DATABASE, and percent-encode special characters in the password")
}

// These options of libpq are unknown to pgx, which would send them to the server
// as settings. None of them changes which server is reached or who is trusted.
var ignoredOptions = []string{
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "fallback_application_name",
}

// dropLibpqOptions lets a URL that was written for psql work, or says which part of it cannot.
func dropLibpqOptions(params map[string]string) error {
	if params["gssencmode"] == "require" {
		return errors.New("the Postgres URL has gssencmode=require, which Varve cannot do: use sslmode instead")
	}
	if _, given := params["hostaddr"]; given {
		return errors.New("the Postgres URL has hostaddr, which Varve does not take: give the address as the host")
	}
	for name := range params {
		if name == "gssencmode" || slices.Contains(ignoredOptions, name) {
			delete(params, name)
		}
	}
	return nil
}
