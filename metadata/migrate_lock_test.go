package metadata_test

import (
	"database/sql"
	"os"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata"
)

func TestAMigrationThatWaitsForALockLetsOthersPass(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), pgtest.URL(t)
	connect := func() *pgx.Conn {
		conn := must.Get(pgx.Connect(ctx, url))(t)
		t.Cleanup(func() { _ = conn.Close(ctx) })
		return conn
	}
	db := must.Get(sql.Open("pgx", url))(t)
	defer db.Close()
	released := must.Get(
		goose.NewProvider(goose.DialectPostgres, db, os.DirFS("migrations"), goose.WithTableName("varve_migrations")),
	)(
		t,
	)
	must.Get(released.UpTo(ctx, 8))(t)
	dump, broker := connect(), connect()
	must.Get(dump.Exec(ctx, `BEGIN; LOCK sessions IN ACCESS SHARE MODE`))(t)

	var opening sync.WaitGroup
	opening.Go(func() {
		if store, err := metadata.Open(ctx, url); err != nil {
			t.Error(err)
		} else {
			store.Close()
		}
	})
	must.Eventually(t, "the migration's wait", func() bool {
		return broker.QueryRow(ctx, `SELECT FROM pg_locks WHERE NOT granted AND relation = 'sessions'::regclass`).
			Scan() ==
			nil
	})
	must.Get(broker.Exec(ctx, `SET lock_timeout = '30s'; UPDATE sessions SET draining = draining`))(t)
	must.Get(dump.Exec(ctx, `COMMIT`))(t)
	opening.Wait()
}
