// Package pgtest gives tests databases on a real Postgres.
//
// URL and Template make databases on a server that the whole test binary shares. StartServer gives a test a server of
// its own, which it can crash. A package that uses the shared server needs this, so that the server is stopped and its
// files are removed:
//
//	func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }
package pgtest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/privatepg"
	"github.com/varvelog/varve/base/testkit/must"
)

const (
	// startTimeout is long enough to download Postgres, on a machine that has none.
	startTimeout     = 10 * time.Minute
	statementTimeout = 2 * time.Minute

	minParallel   = 6
	emptyDatabase = "template1"
)

// sharedSettings give up durability, since the shared server's data is thrown away.
var sharedSettings = map[string]string{
	"fsync":            "off",
	"full_page_writes": "off",
	"wal_level":        "minimal",
	"max_wal_senders":  "0",
	"max_connections":  "500",
	"shared_buffers":   "64MB",
}

var (
	shared struct {
		inMain bool
		once   sync.Once
		dir    string
		server *privatepg.Server
		err    error
	}
	databaseCount atomic.Int64
)

// Main runs the tests, then stops the shared server if one was started. It returns the exit code.
//
// Tests on a database spend most of their time waiting, so Main lets at least minParallel of them run at once, however
// few cores there are. The -parallel flag overrides that.
func Main(m *testing.M) int {
	shared.inMain = true
	err := flag.Set("test.parallel", strconv.Itoa(max(minParallel, runtime.GOMAXPROCS(0))))
	code := m.Run()
	if shared.server != nil {
		err = errors.Join(err, shared.server.Crash()) // Nobody needs a checkpoint.
	}
	if err = errors.Join(err, os.RemoveAll(shared.dir)); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		return max(code, 1)
	}
	return code
}

// URL returns the connection string of a new, empty database, which is dropped when the test ends. Its server is shared
// by the whole test binary, and does not fsync. A test that wants Varve's tables calls metadatatest.URL instead.
func URL(t testing.TB) string {
	t.Helper()
	return copyDatabase(t, emptyDatabase)
}

// copyDatabase returns the connection string of a new copy of a database on the shared server.
func copyDatabase(t testing.TB, template string) string {
	t.Helper()
	admin := sharedServer(t).URL()
	name := createDatabase(t, admin, template)
	t.Cleanup(func() {
		if err := execute(admin, "DROP DATABASE "+name+" WITH (FORCE)"); err != nil {
			t.Errorf("drop database %s: %v", name, err)
		}
	})
	return withDatabase(t, admin, name)
}

func sharedServer(t testing.TB) *privatepg.Server {
	t.Helper()
	if !shared.inMain {
		t.Fatal("pgtest needs: func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }")
	}
	shared.once.Do(func() {
		shared.dir, shared.err = os.MkdirTemp("", "varve-pgtest-") //nolint:usetesting // It outlives this test.
		if shared.err == nil {
			shared.server, shared.err = startNew(shared.dir, sharedSettings)
		}
	})
	if shared.err != nil {
		t.Fatalf("start Postgres: %v", shared.err)
	}
	return shared.server
}

func withDatabase(t testing.TB, serverURL, name string) string {
	u := must.Get(url.Parse(serverURL))(t)
	u.Path = "/" + name
	return u.String()
}

// start runs Postgres on the data in dir.
func start(dir string, settings map[string]string) (*privatepg.Server, error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	return privatepg.Start(ctx, privatepg.Config{Dir: dir, Settings: settings})
}

func createDatabase(t testing.TB, adminURL, template string) (name string) {
	t.Helper()
	name = fmt.Sprintf("test_%d", databaseCount.Add(1))
	if err := execute(adminURL, "CREATE DATABASE "+name+" TEMPLATE "+template); err != nil {
		t.Fatalf("create database %s: %v", name, err)
	}
	return name
}

func execute(url, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), statementTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}
