//go:build integration

package deploy_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/test/harness"
)

// asPlainOwner gives the database to a role with no other privilege, and returns its URL for that role.
func asPlainOwner(t *testing.T, database string) string {
	parsed, err := url.Parse(database)
	check(t, err)
	conn, err := pgx.Connect(t.Context(), database)
	check(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(),
		"CREATE ROLE plain LOGIN PASSWORD 'secret'; ALTER DATABASE "+parsed.Path[1:]+" OWNER TO plain")
	check(t, err)
	parsed.User = url.UserPassword("plain", "secret")
	return parsed.String()
}

// behindPgBouncer returns the URL of the same database through a PgBouncer with these settings.
func behindPgBouncer(t *testing.T, database string, settings ...string) string {
	direct, err := url.Parse(database)
	check(t, err)
	folder, err := os.MkdirTemp("", "varve") //nolint:usetesting // Another user must enter it.
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(folder)) })
	check(t, os.Chmod(folder, 0o755))
	password, _ := direct.User.Password()
	pooled := *direct
	pooled.Host = harness.FreeAddr(t)
	config := fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
%s
`, direct.Port(), pooled.Port(),
		writeFile(t, filepath.Join(folder, "users"), fmt.Sprintf("%q %q\n", direct.User.Username(), password)),
		strings.Join(settings, "\n"))
	pooler := harness.NewProcess(t, "pgbouncer", harness.Program(t, "pgbouncer"),
		writeFile(t, filepath.Join(folder, "pgbouncer.ini"), config))
	if os.Getuid() == 0 {
		const nobody = 65534 // PgBouncer refuses to run as root.
		pooler.User = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	pooler.Launch()
	pooler.WaitUntil("to listen", func() bool {
		conn, err := net.Dial("tcp", pooled.Host)
		return err == nil && conn.Close() == nil
	})
	return pooled.String()
}

func TestPgBouncerInSessionMode(t *testing.T) {
	t.Parallel()
	services := harness.StartServices(t, harness.Options{OneAddress: true, Flags: []string{"--lease", "2s"}})
	services.PostgresURL = behindPgBouncer(t, asPlainOwner(t, services.PostgresURL),
		"pool_mode = session", "default_pool_size = 45", "ignore_startup_parameters = default_transaction_read_only")
	frozen, survivor := services.AddBroker(), services.AddBroker()
	services.Balancer.Start(frozen, survivor)
	topic := passRecords(t, services.Balancer.Addr, 2)

	// A broker that fences another finds that one's Postgres backends by their application name, so the pooler must
	// pass it on.
	const named = `SELECT count(DISTINCT application_name) FROM pg_stat_activity WHERE application_name LIKE 'varve %'`
	if brokers := services.QueryInt(named); brokers != 2 {
		t.Errorf("Postgres sees the names of %d brokers", brokers)
	}
	frozen.Pause()
	harness.Eventually(t, "the fence",
		func() bool { return services.QueryInt(`SELECT count(*) FROM sessions WHERE NOT fenced`) == 1 })
	frozen.Kill()
	mentions(t, run(t, nil, harness.Binary(t), "consume", topic, "--brokers", services.Balancer.Addr),
		"for partition 0", "for partition 5")
	survivor.Stop()
	run(t, nil, harness.Binary(t), "check", "--postgres", services.PostgresURL, "--bucket", services.BucketURL)
}

func TestPgBouncerInTransactionModeIsRefused(t *testing.T) {
	t.Parallel()
	services := harness.StartServices(t, harness.Options{})
	direct := asPlainOwner(t, services.PostgresURL)
	for _, backends := range []string{"server_round_robin = 0", "server_round_robin = 1"} {
		services.PostgresURL = behindPgBouncer(t, direct, "pool_mode = transaction", backends,
			"ignore_startup_parameters = default_transaction_read_only")
		// Two transactions at once leave the pooler two backends to choose from.
		first, second := inTransaction(t, services.PostgresURL), inTransaction(t, services.PostgresURL)
		check(t, errors.Join(first.Commit(t.Context()), second.Commit(t.Context())))

		broker := services.NewBroker()
		broker.Launch()
		harness.Eventually(t, "the broker's exit", func() bool { return !broker.Running() })
		mentions(t, broker.Log(), "a pooler in transaction or statement mode", "pool_mode = session")
		_, err := attempt(t, nil, harness.Binary(t), "check", "--postgres", services.PostgresURL,
			"--bucket", services.BucketURL)
		mentions(t, err, "pool_mode = session")
	}
}

func inTransaction(t *testing.T, database string) pgx.Tx {
	conn, err := pgx.Connect(t.Context(), database)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(t.Context())
	check(t, err)
	return tx
}
