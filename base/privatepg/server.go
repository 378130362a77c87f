//go:build unix

package privatepg

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	superuser    = "varve"
	pollInterval = 10 * time.Millisecond
	stopTimeout  = 30 * time.Second
)

// Server is a running Postgres.
type Server struct {
	folder  *folder
	process *process
	url     string

	stopOnce sync.Once
	stopErr  error
}

// Supported returns nil if this operating system can run a private Postgres.
func Supported() error { return nil }

// Start runs Postgres, creating its cluster the first time, and returns once it takes
// connections. ctx bounds the start alone.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	return start(ctx, cfg, machineSources(), identities())
}

func start(ctx context.Context, cfg Config, from sources, ways []identity) (*Server, error) {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	f, err := openFolder(ctx, cfg.Dir)
	if err != nil {
		return nil, err
	}
	s := &Server{folder: f}
	if err := s.boot(ctx, cfg, from, ways); err != nil {
		if s.process != nil {
			s.process.end(syscall.SIGQUIT)
		}
		return nil, errors.Join(err, f.close())
	}
	return s, nil
}

func (s *Server) boot(ctx context.Context, cfg Config, from sources, ways []identity) error {
	major, err := s.folder.majorVersion()
	if err != nil {
		return err
	}
	bin, err := from.find(ctx, major, cfg.Logger)
	if err != nil && major != 0 {
		return fmt.Errorf("%s holds data of Postgres %d, which was left as it is; "+
			"install Postgres %d or use another data folder: %w", s.folder.data(), major, major, err)
	} else if err != nil {
		return err
	}
	as, err := chooseIdentity(ways, bin, s.folder.dir)
	if err != nil {
		return err
	}
	settings := s.settings(cfg.Settings)
	if major == 0 {
		cfg.Logger.Info("creating the private Postgres", "dir", s.folder.dir)
		if err := s.initialize(ctx, bin, as, settings["fsync"] != "off"); err != nil {
			return err
		}
	}
	if err := as.own(s.folder.data()); err != nil {
		return err
	}

	args := []string{"-D", s.folder.data()}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		args = append(args, "-c", name+"="+settings[name])
	}
	if s.process, err = spawn(s.folder, as, filepath.Join(bin, "postgres"), args...); err != nil {
		return err
	}
	query := url.Values{"host": {s.folder.socketDir}, "port": {settings["port"]}, "sslmode": {"disable"}}
	s.url = "postgres://" + superuser + "@/postgres?" + query.Encode()
	return s.awaitReady(ctx)
}

func (s *Server) settings(overrides map[string]string) map[string]string {
	settings := map[string]string{
		"listen_addresses":        "",
		"port":                    "5432",
		"unix_socket_directories": s.folder.socketDir,
		"unix_socket_permissions": "0700",
		"max_wal_size":            "256MB", // Bounds the replay after a crash.
		"log_checkpoints":         "off",
		"log_min_error_statement": "panic",
	}
	maps.Copy(settings, overrides)
	return settings
}

var initdbOptions = []string{
	"--username", superuser, "--encoding", "UTF8", "--locale", "C",
	"--auth-local", "trust", "--auth-host", "scram-sha-256",
}

// InitdbCommand returns the program and the options with which Start creates a cluster on this machine.
func InitdbCommand(ctx context.Context) ([]string, error) {
	bin, err := machineSources().find(ctx, 0, slog.New(slog.DiscardHandler))
	return append([]string{filepath.Join(bin, "initdb")}, initdbOptions...), err
}

// initialize builds the cluster aside and renames it, so that data is whole or absent.
func (s *Server) initialize(ctx context.Context, bin string, as identity, durable bool) error {
	staging := s.folder.data() + ".new"
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o700), as.own(staging)); err != nil {
		return fmt.Errorf("prepare the private Postgres: %w", err)
	}
	args := append([]string{"--pgdata", staging}, initdbOptions...)
	if !durable {
		args = append(args, "--no-sync")
	}
	initdb, err := spawn(s.folder, as, filepath.Join(bin, "initdb"), args...)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		initdb.end(syscall.SIGQUIT)
		return fmt.Errorf("create the private Postgres: %w", context.Cause(ctx))
	case <-initdb.done:
	}
	if initdb.err != nil {
		return fmt.Errorf("initdb failed (%w): %s", initdb.err, s.folder.logTail())
	}
	return os.Rename(staging, s.folder.data())
}

// awaitReady watches the status line of postmaster.pid, as pg_ctl does.
func (s *Server) awaitReady(ctx context.Context) error {
	const statusLine = 7
	for {
		text, _ := os.ReadFile(s.folder.pidFile()) // Missing until Postgres has written it.
		if lines := strings.Split(string(text), "\n"); len(lines) > statusLine && strings.HasPrefix(lines[statusLine],
			"ready") {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for the private Postgres: %w", context.Cause(ctx))
		case <-s.process.done:
			return fmt.Errorf("the private Postgres did not start: %s", s.folder.logTail())
		case <-time.After(pollInterval):
		}
	}
}

// URL returns the superuser's connection string for the database "postgres".
// It stays the same from one start to the next.
func (s *Server) URL() string { return s.url }

// Done is closed when Postgres has ended, for whatever reason.
func (s *Server) Done() <-chan struct{} { return s.process.done }

// Stop shuts Postgres down cleanly and frees the folder. If Postgres had already died,
// the error says how. Later calls return the same result.
func (s *Server) Stop() error { return s.stop(syscall.SIGINT) }

// Crash is Stop without the shutdown checkpoint, so that the next start must recover.
func (s *Server) Crash() error { return s.stop(syscall.SIGQUIT) }

func (s *Server) stop(signal syscall.Signal) error {
	s.stopOnce.Do(func() {
		s.process.end(signal)
		if exit, ok := errors.AsType[*exec.ExitError](s.process.err); ok {
			s.stopErr = fmt.Errorf("the private Postgres ended with %w: %s", exit, s.folder.logTail())
		}
		s.stopErr = errors.Join(s.stopErr, s.folder.close())
	})
	return s.stopErr
}
