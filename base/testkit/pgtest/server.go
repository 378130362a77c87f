package pgtest

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"sync"
	"testing"

	"github.com/varvelog/varve/base/privatepg"
	"github.com/varvelog/varve/base/testkit/ports"
)

// Server is a Postgres of one test's own, which fsyncs, listens on loopback TCP and can be crashed.
type Server struct {
	t        testing.TB
	dir      string
	settings map[string]string
	password string
	adminURL string

	mu      sync.Mutex
	running *privatepg.Server
}

// StartServer starts a Server with extra postgresql.conf settings. It ends with the test.
func StartServer(t testing.TB, settings map[string]string) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir(), password: rand.Text()}
	s.settings = map[string]string{"listen_addresses": "127.0.0.1", "port": freePort(t), "max_connections": "300"}
	maps.Copy(s.settings, settings)
	var err error
	if s.running, err = startNew(s.dir, s.settings); err != nil {
		t.Fatalf("start Postgres: %v", err)
	}
	t.Cleanup(s.Crash)
	s.adminURL = s.running.URL()
	if err := execute(s.adminURL, "ALTER ROLE CURRENT_USER PASSWORD '"+s.password+"'"); err != nil {
		t.Fatalf("set the Postgres password: %v", err)
	}
	return s
}

// Addr returns the host and port, which a restart keeps.
func (s *Server) Addr() string { return net.JoinHostPort("127.0.0.1", s.settings["port"]) }

// URL returns the TCP connection string of a new, empty database, which lasts as long as the server.
func (s *Server) URL(t testing.TB) string {
	t.Helper()
	name := createDatabase(t, s.adminURL, emptyDatabase)
	return fmt.Sprintf("postgres://varve:%s@%s/%s?sslmode=disable", s.password, s.Addr(), name)
}

// Crash ends every Postgres process at once, without a checkpoint. It does nothing if they have ended.
func (s *Server) Crash() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.running.Crash(); err != nil {
		s.t.Errorf("crash Postgres: %v", err)
	}
}

// Restart shuts Postgres down if it is running, starts it, and returns once it takes connections.
func (s *Server) Restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.running.Stop(); err != nil {
		s.t.Errorf("stop Postgres: %v", err)
	}
	running, err := start(s.dir, s.settings)
	if err != nil {
		s.t.Errorf("restart Postgres: %v", err)
		return
	}
	s.running = running
}

func freePort(t testing.TB) string {
	_, port, _ := net.SplitHostPort(ports.Reserve(t))
	return port
}
