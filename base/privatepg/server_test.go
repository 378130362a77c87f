//go:build unix

package privatepg

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

const ownerVariable = "PRIVATEPG_TEST_OWNER_DIR"

// TestMain doubles as the process that a test kills: it starts a server, prints its URL and waits.
func TestMain(m *testing.M) {
	dir := os.Getenv(ownerVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	s, err := Start(context.Background(), quick(dir))
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(s.URL())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func quick(dir string) Config { return Config{Dir: dir, Settings: map[string]string{"fsync": "off"}} }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func mustStart(t *testing.T, dir string) *Server {
	t.Helper()
	s, err := Start(t.Context(), quick(dir))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Crash() })
	return s
}

func execute(t *testing.T, url, sql string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func TestKeepsItsDataPrivatelyInAnAwkwardFolder(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat(`it's "a, b" $HOME é `, 6))
	s := mustStart(t, dir)
	execute(t, s.URL(), "CREATE TABLE layers ()")
	execute(t, s.URL(), "DO $$ BEGIN ASSERT current_setting('listen_addresses') = ''; END $$")
	socketDir := must(url.Parse(s.URL())).Query().Get("host")
	for _, path := range []string{dir, socketDir} {
		if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o700 {
			t.Errorf("%s has mode %v, want 0700", path, mode)
		}
	}
	_, err := Start(t.Context(), quick(dir))
	wantError(t, err, "in use")
	execute(t, s.URL(), "SELECT 1")

	if err := s.Stop(); err != nil {
		t.Fatal(err)
	}
	<-s.Done()
	if _, err := os.Stat(socketDir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket's folder after Stop: %v", err)
	}
	_, err = Start(t.Context(), Config{Dir: dir, Settings: map[string]string{"no_such_setting": "1"}})
	wantError(t, err, "did not start", "no_such_setting")
	mustStart(t, dir)
	execute(t, s.URL(), "SELECT FROM layers")
}

// startOwner starts a process that owns a server. It announces the URL, or "" if it ends first.
func startOwner(t *testing.T, dir string) (announced chan string, kill func()) {
	t.Helper()
	owner := exec.CommandContext(t.Context(), must(os.Executable()))
	owner.Env, owner.Stderr = append(os.Environ(), ownerVariable+"="+dir), os.Stderr
	must(owner.StdinPipe())
	output := bufio.NewScanner(must(owner.StdoutPipe()))
	if err := owner.Start(); err != nil {
		t.Fatal(err)
	}
	announced = make(chan string, 1)
	go func() {
		output.Scan()
		announced <- output.Text()
	}()
	return announced, func() { _, _ = owner.Process.Kill(), owner.Wait() }
}

func TestSurvivesKills(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()

	t.Log("the owner is killed during initdb")
	announced, kill := startOwner(t, dir)
	for len(must(filepath.Glob(filepath.Join(dir, "data*", "PG_VERSION")))) == 0 && len(announced) == 0 {
		time.Sleep(time.Millisecond)
	}
	kill()

	t.Log("the owner is killed while Postgres serves")
	announced, kill = startOwner(t, dir)
	url := <-announced
	if url == "" {
		t.Fatal("the owner failed to start Postgres")
	}
	execute(t, url, "CREATE TABLE layers ()")
	kill()
	held, err := lock(t.Context(), filepath.Join(dir, "server.lock"), time.Minute)
	if err != nil {
		t.Fatalf("Postgres outlived its owner: %v", err)
	}
	if err := errors.Join(syscall.Flock(int(held.Fd()), syscall.LOCK_UN), held.Close()); err != nil {
		t.Fatal(err)
	}

	t.Log("Postgres is killed, and its process id is taken by a live process")
	s := mustStart(t, dir)
	execute(t, s.URL(), "SELECT FROM layers")
	pidFile := string(must(os.ReadFile(s.folder.pidFile())))
	if err := s.process.cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	<-s.Done()
	wantError(t, s.Stop(), "killed")
	reused := strings.Replace(pidFile, strconv.Itoa(s.process.cmd.Process.Pid), strconv.Itoa(os.Getppid()), 1)
	if err := os.WriteFile(s.folder.pidFile(), []byte(reused), 0o600); err != nil {
		t.Fatal(err)
	}
	execute(t, mustStart(t, dir).URL(), "SELECT FROM layers")
}

func TestLeavesOtherDataAlone(t *testing.T) {
	t.Parallel()
	for version, reason := range map[string]string{
		"9.6\n": "data of Postgres 9", "99\n": "data of Postgres 99",
		"": "not Postgres data",
	} {
		dir := t.TempDir()
		marker := filepath.Join(dir, "data", "PG_VERSION")
		if err := errors.Join(os.Mkdir(filepath.Dir(marker), 0o700),
			os.WriteFile(marker, []byte(version), 0o600)); err != nil {
			t.Fatal(err)
		}
		_, err := Start(t.Context(), quick(dir))
		wantError(t, err, reason, "another data folder")
		if after, err := os.ReadFile(marker); err != nil || string(after) != version {
			t.Errorf("PG_VERSION is now %q, %v", after, err)
		}
	}
}
