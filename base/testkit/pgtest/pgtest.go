// Package pgtest gives tests databases on a real Postgres.
//
// A package that calls URL needs this, so that the shared server is stopped and its files removed:
//
//	func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/privatepg"
)

const (
	// startTimeout leaves room for the first download.
	startTimeout     = 10 * time.Minute
	statementTimeout = 2 * time.Minute
)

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
func Main(m *testing.M) int {
	shared.inMain = true
	code := m.Run()
	var err error
	if shared.server != nil {
		err = shared.server.Crash() // Nobody needs a checkpoint.
	}
	if err = errors.Join(err, os.RemoveAll(shared.dir)); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		return max(code, 1)
	}
	return code
}

// URL returns the connection string of a new, empty database, which is dropped when the test ends.
// Its server is shared by the whole test binary, and does not fsync.
func URL(t testing.TB) string {
	t.Helper()
	if !shared.inMain {
		t.Fatal("pgtest.URL needs: func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }")
	}
	shared.once.Do(func() {
		if shared.dir, shared.err = os.MkdirTemp("", "varve-pgtest-"); shared.err == nil { //nolint:usetesting // It outlives this test.
			shared.server, shared.err = start(shared.dir, map[string]string{
				"fsync": "off", "full_page_writes": "off", "max_connections": "500", "shared_buffers": "64MB",
			})
		}
	})
	if shared.err != nil {
		t.Fatalf("start Postgres: %v", shared.err)
	}
	admin := shared.server.URL()
	name := createDatabase(t, admin)
	t.Cleanup(func() {
		if err := execute(admin, "DROP DATABASE "+name+" WITH (FORCE)"); err != nil {
			t.Errorf("drop database %s: %v", name, err)
		}
	})
	u, err := url.Parse(admin)
	if err != nil {
		t.Fatal(err)
	}
	u.Path = "/" + name
	return u.String()
}

func start(dir string, settings map[string]string) (*privatepg.Server, error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	return privatepg.Start(ctx, privatepg.Config{Dir: dir, Settings: settings})
}

func createDatabase(t testing.TB, adminURL string) (name string) {
	t.Helper()
	name = fmt.Sprintf("test_%d", databaseCount.Add(1))
	if err := execute(adminURL, "CREATE DATABASE "+name); err != nil {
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
