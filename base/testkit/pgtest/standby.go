package pgtest

import (
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

const standbyName = "standby"

// StartStandby copies the server with pg_basebackup, and makes the copy its synchronous standby. The copy streams from
// addr, which is the server's own address or a proxy's. Once the copy is promoted, its commits too wait for a standby.
func (s *Server) StartStandby(addr string) *Server {
	t := s.t
	t.Helper()
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		t.Fatal(err)
	}
	standby := &Server{t: t, dir: t.TempDir(), password: s.password, settings: maps.Clone(s.settings)}
	primary := fmt.Sprintf("host=%s port=%s user=varve password=%s application_name=%s",
		host, port, s.password, standbyName)
	maps.Copy(standby.settings, map[string]string{
		"port":                        freePort(t),
		"primary_conninfo":            primary,
		"synchronous_standby_names":   standbyName,
		"wal_retrieve_retry_interval": "50ms",
	})
	data := filepath.Join(standby.dir, "data")
	backup := exec.Command("pg_basebackup", "--dbname", s.adminURL, "--pgdata", data,
		"--checkpoint", "fast", "--no-sync", "--no-manifest")
	if output, err := backup.CombinedOutput(); err != nil {
		t.Fatalf("pg_basebackup: %v\n%s", err, output)
	}
	if err := os.WriteFile(filepath.Join(data, "standby.signal"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if standby.running, err = start(standby.dir, standby.settings); err != nil {
		t.Fatalf("start the standby: %v", err)
	}
	t.Cleanup(standby.Crash)
	standby.adminURL = standby.running.URL()
	s.mustExecute("ALTER SYSTEM SET synchronous_standby_names = " + standbyName)
	s.mustExecute("SELECT pg_reload_conf()")
	return standby
}

// Promote makes a standby the primary.
func (s *Server) Promote() {
	s.t.Helper()
	s.mustExecute("SELECT pg_promote()")
}

func (s *Server) mustExecute(sql string) {
	s.t.Helper()
	if err := execute(s.adminURL, sql); err != nil {
		s.t.Fatalf("%s: %v", sql, err)
	}
}
