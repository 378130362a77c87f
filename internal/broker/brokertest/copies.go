package brokertest

import (
	"bytes"
	"context"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata"
)

// OnEmptyDatabase returns a cluster with the same bucket and options, on a new database.
func (c *Cluster) OnEmptyDatabase() *Cluster {
	return &Cluster{PostgresURL: pgtest.URL(c.t), Bucket: c.Bucket, t: c.t, options: c.options}
}

// OnCopiedDatabase is OnEmptyDatabase with every row of one snapshot copied in. As with logical replication, the
// sequences stay at their start.
func (c *Cluster) OnCopiedDatabase() *Cluster {
	t, ctx := c.t, context.Background()
	t.Helper()
	copied := c.OnEmptyDatabase()
	must.Get(metadata.Open(ctx, copied.PostgresURL))(t).Close()
	from, to := c.connect(), copied.connect()
	defer func() { _, _ = from.Close(ctx), to.Close(ctx) }()

	must.Get(from.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ`))(t)
	rows, _ := from.Query(ctx, `SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = 'public'`)
	tables := must.Get(pgx.CollectRows(rows, pgx.RowTo[string]))(t)
	deleteAll := `DELETE FROM ` + strings.Join(tables, `; DELETE FROM `)
	must.Get(to.Exec(ctx, `SET session_replication_role = replica; `+deleteAll))(t)
	for _, table := range tables {
		var contents bytes.Buffer
		must.Get(from.PgConn().CopyTo(ctx, &contents, `COPY `+table+` TO STDOUT`))(t)
		must.Get(to.PgConn().CopyFrom(ctx, &contents, `COPY `+table+` FROM STDIN`))(t)
	}
	return copied
}

// SwapDatabases ends all connections to the two clusters' databases, and gives each the other's name. Running brokers
// then find the other one at their URL.
func (c *Cluster) SwapDatabases(other *Cluster) {
	c.t.Helper()
	name := func(c *Cluster) string { return must.Get(url.Parse(c.PostgresURL))(c.t).Path[1:] }
	admin, a, b := c.OnEmptyDatabase(), name(c), name(other)
	for _, database := range []string{a, b} {
		admin.Exec(`ALTER DATABASE ` + database + ` ALLOW_CONNECTIONS false`)
	}
	Eventually(c.t, "the end of all connections", func() bool {
		return admin.Int(`SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname IN ($1, $2)`, a,
			b) == 0
	})
	admin.Exec(strings.NewReplacer("$A", a, "$B", b).Replace(`
ALTER DATABASE $A RENAME TO $A_swap; ALTER DATABASE $B RENAME TO $A; ALTER DATABASE $A_swap RENAME TO $B;
ALTER DATABASE $A ALLOW_CONNECTIONS true; ALTER DATABASE $B ALLOW_CONNECTIONS true`))
}
