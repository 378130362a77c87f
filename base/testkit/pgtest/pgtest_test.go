package pgtest

import (
	"os"
	"strings"
	"testing"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }

func mustExecute(t *testing.T, url, sql string) {
	t.Helper()
	if err := execute(url, sql); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

func TestDatabasesAreSeparateAndDropped(t *testing.T) {
	t.Parallel()
	var dropped string
	t.Run("owner", func(t *testing.T) {
		dropped = URL(t)
		mustExecute(t, dropped, "CREATE TABLE layers ()")
		mustExecute(t, URL(t), "CREATE TABLE layers ()")
	})
	if err := execute(dropped, "SELECT 1"); err == nil || !strings.Contains(err.Error(), "does not exist") {
		t.Errorf("connecting after the test ended: %v, want no such database", err)
	}
}

func TestServerRecoversFromACrash(t *testing.T) {
	t.Parallel()
	s := StartServer(t, nil)
	url := s.URL(t)
	mustExecute(t, url, "CREATE TABLE layers ()")
	if err := execute(strings.Replace(url, s.password, "guess", 1), "SELECT 1"); err == nil {
		t.Error("TCP let a wrong password in")
	}
	s.Crash()
	if err := execute(url, "SELECT 1"); err == nil {
		t.Error("a crashed server answered")
	}
	s.Restart()
	mustExecute(t, url, "SELECT FROM layers")
}
