package metadata

import (
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// databaseWith returns the URL of a new database, after statements that name it "%s".
func databaseWith(t *testing.T, statements ...string) string {
	t.Helper()
	address, err := url.Parse(pgtest.URL(t))
	if err != nil {
		t.Fatal(err)
	}
	admin := *address
	admin.Path = "/postgres"
	conn, err := pgx.Connect(t.Context(), admin.String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	for _, sql := range statements {
		if _, err := conn.Exec(t.Context(), strings.ReplaceAll(sql, "%s", address.Path[1:])); err != nil {
			t.Fatal(err)
		}
	}
	return address.String()
}

func databaseEncodedIn(t *testing.T, encoding string) string {
	t.Helper()
	return databaseWith(t, `DROP DATABASE %s`, `CREATE DATABASE %s TEMPLATE template0 LOCALE 'C' ENCODING `+encoding)
}

func TestNamesSurviveTheServersDefaults(t *testing.T) {
	t.Parallel()
	for name, address := range map[string]string{
		"initdb in the C locale":  databaseEncodedIn(t, "SQL_ASCII"),
		"another client encoding": databaseWith(t, `ALTER DATABASE %s SET client_encoding = 'WIN1252'`),
	} {
		t.Run(name, func(t *testing.T) {
			store, err := Open(t.Context(), address)
			if err != nil {
				t.Fatal(err)
			}
			defer store.Close()
			quota := access.Quota{
				Entity: access.Entity{UserKind: access.Named, User: "Ада"},
				Key:    access.FetchRate,
				Rate:   1,
			}
			err = store.Access.Change(t.Context(), func(*access.Policy) model.AccessChange {
				return model.AccessChange{Put: access.State{Quotas: []access.Quota{quota}}}
			})
			if err != nil {
				t.Fatal(err)
			}
			if state, err := store.Access.Read(t.Context()); err != nil || len(state.Quotas) != 1 ||
				state.Quotas[0] != quota {
				t.Errorf("read %+v, %v", state.Quotas, err)
			}
		})
	}
}

func TestDatabaseThatCannotHoldEveryNameIsRefused(t *testing.T) {
	t.Parallel()
	_, err := Open(t.Context(), databaseEncodedIn(t, "LATIN1"))
	if err == nil || !strings.Contains(err.Error(), "LATIN1") || !strings.Contains(err.Error(), "ENCODING 'UTF8'") {
		t.Errorf("Open gave %v", err)
	}
}
