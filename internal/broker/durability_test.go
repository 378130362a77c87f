package broker_test

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/metadata/model"
)

// These tests change the server's settings and roles, so they share one of their own.
func TestTheSettingsOfPostgres(t *testing.T) {
	t.Parallel()
	server := pgtest.StartServer(t, nil)
	newCluster := func(t *testing.T) *brokertest.Cluster {
		cluster := brokertest.NewCluster(
			t,
			shortLease,
			rarelyCheckpoint,
			func(c *broker.Config) { c.TrustPostgresStorage = false },
		)
		cluster.PostgresURL = server.URL(t)
		return cluster
	}
	reload := func(t *testing.T, c *brokertest.Cluster, name, value string) {
		c.Exec(`ALTER SYSTEM SET ` + name + ` = ` + value)
		c.Exec(`SELECT pg_reload_conf()`)
		brokertest.Eventually(t, "the reload", func() bool {
			return c.Int(`SELECT (current_setting($1) = $2)::int`, name, value) == 1
		})
	}

	t.Run("synchronous_commit stays on", func(t *testing.T) {
		cluster := newCluster(t)
		b := withOrders(t, cluster)
		cluster.Exec(`ALTER TABLE journal ADD made_with text DEFAULT current_setting('synchronous_commit')`)
		for _, value := range []string{"off", "local", "remote_write"} {
			reload(t, cluster, "synchronous_commit", value)
			produceOrder(t, b)
			b.Crash()
			b = b.Restart()
			produceOrder(t, b)
			must.Equal(t, "commits with "+value, 0, cluster.Int(`SELECT count(*) FROM journal WHERE made_with <> 'on'`))
			reload(t, cluster, "synchronous_commit", "on")
		}
	})

	for _, name := range []string{"fsync", "full_page_writes"} {
		t.Run(name+" must be on", func(t *testing.T) {
			cluster := newCluster(t)
			b := cluster.Start()
			reload(t, cluster, name, "off")
			defer reload(t, cluster, name, "on")
			requireError(t, "the running broker", b.Wait(), model.ErrNotDurable, name+" off")
			_, err := cluster.TryStart()
			requireError(t, "a start", err, model.ErrNotDurable, name+" off")
			must.Equal(t, "the warning", check.Durability, must.Get(runCheck(t, cluster))(t).Warnings[0].Kind)
			cluster.Start(func(c *broker.Config) { c.TrustPostgresStorage = true })
		})
	}

	t.Run("a rotated password", func(t *testing.T) {
		cluster := newCluster(t)
		address := must.Get(url.Parse(cluster.PostgresURL))(t)
		passwords := filepath.Join(t.TempDir(), "pgpass")
		rotate := func(password string) {
			must.Succeed(t, os.WriteFile(passwords, []byte("*:*:*:rotating:"+password), 0o600))
			cluster.Exec(`ALTER ROLE rotating PASSWORD '` + password + `'`)
			cluster.Exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'rotating'`)
		}
		cluster.Exec(`CREATE ROLE rotating SUPERUSER LOGIN`)
		rotate("first")
		address.User = url.User("rotating")
		fromFile := withOrders(t, cluster, func(c *broker.Config) {
			c.PostgresURL = address.String() + "&passfile=" + url.QueryEscape(passwords)
		})
		address.User = url.UserPassword("rotating", "first")
		fromURL := cluster.Start(func(c *broker.Config) { c.PostgresURL = address.String() })

		rotate("second")
		// Only a new process gets a new URL, so this broker must not stay up and unready.
		requireError(t, "the broker with the old password", fromURL.Wait(), model.ErrLoginRefused, "password")
		awaitLogEnd(t, fromFile, 1)
		expect(t, fromFile, 0, "varve_sessions_lost_total")
	})
}
