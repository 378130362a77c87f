package metadata

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

//go:embed migrations/*.sql
var migrations embed.FS

// A migration that waits for a table's lock holds up every statement that comes after it, journal commits included. So
// it waits only briefly, and tries again.
const (
	migrationLockSQL  = `SET lock_timeout = '250ms'`
	migrationPause    = time.Second
	migrationAttempts = 60
)

// migrate applies the migrations that the database lacks, and checks that its schema admits this binary. It uses a
// connection of its own, which lacks the usual timeouts. Brokers that start together take turns through an advisory
// lock.
func migrate(ctx context.Context, config pgx.ConnConfig) error {
	db := stdlib.OpenDB(config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, migrationLockSQL)
		return err
	}))
	defer func() { _ = db.Close() }()
	if err := db.PingContext(ctx); err != nil {
		return err
	}
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	const pollSeconds, polls = 1, 600
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(pollSeconds, polls))
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, files,
		goose.WithSessionLocker(locker), goose.WithTableName("varve_migrations"))
	if err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, repairMigrationIDsSQL); err != nil && sqlState(err) != stateUndefinedTable {
		return fmt.Errorf("look at the table of migrations: %w", err)
	}
	if err := applyMigrations(ctx, provider); err != nil {
		return fmt.Errorf("migrate the database: %w", err)
	}
	return admitsThisBinary(db.QueryRowContext(ctx, minMigrationSQL))
}

func applyMigrations(ctx context.Context, provider *goose.Provider) error {
	for attempt := 1; ; attempt++ {
		_, err := provider.Up(ctx)
		if state := sqlState(err); state != stateLockTimeout && state != stateDeadlock {
			return err
		}
		if attempt == migrationAttempts || !wake.Sleep(ctx, migrationPause) {
			return fmt.Errorf("a long transaction, such as that of pg_dump, is using its tables: "+
				"start again after it (%w)", err)
		}
	}
}

const minMigrationSQL = `SELECT min_migration FROM cluster`

// admitsThisBinary returns model.ErrSchemaTooNew if the row of minMigrationSQL asks for a migration that this binary
// does not have.
func admitsThisBinary(minMigration pgx.Row) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	embedded, err := goose.NumericComponent(files[len(files)-1].Name())
	if err != nil {
		return err
	}
	var required int64
	if err := minMigration.Scan(&required); err != nil {
		return fmt.Errorf("read the schema's version: %w", err)
	}
	if embedded < required {
		return fmt.Errorf("%w: it needs migration %d and this binary ends at %d, so upgrade it",
			model.ErrSchemaTooNew, required, embedded)
	}
	return nil
}
