//go:build unix

package privatepg

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

var quiet = slog.New(slog.DiscardHandler)

func TestDownloadRefusesAnythingButThePinnedBuild(t *testing.T) {
	t.Parallel()
	for status, reason := range map[int]string{http.StatusOK: "SHA-256 mismatch", http.StatusNotFound: "HTTP 404"} {
		var asked atomic.Value
		mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			asked.Store(r.URL.Path)
			w.WriteHeader(status)
			_, _ = io.WriteString(w, "not the pinned build")
		}))
		t.Cleanup(mirror.Close)
		cache := t.TempDir()
		from := sources{
			cached:   embedded.DownloadProvider{CacheDir: cache, Offline: true},
			download: embedded.DownloadProvider{CacheDir: cache, BaseURL: mirror.URL},
		}
		_, err := start(t.Context(), quick(t.TempDir()), from, identities())
		wantError(t, err, reason, "apt install postgresql")
		if path, _ := asked.Load().(string); !strings.Contains(path, "postgresql-"+string(pinned[downloadMajor])) {
			t.Errorf("asked the mirror for %q", path)
		}
		if unpacked := must(filepath.Glob(filepath.Join(cache, "*", "*"))); len(unpacked) > 0 {
			t.Errorf("unpacked %v", unpacked)
		}
	}
}

// fakePostgres returns an installation whose server is a shell script. Its caller must not be a parallel test,
// since a file cannot be run while another test's fork holds it open.
func fakePostgres(t *testing.T, script string) string {
	dir := t.TempDir()
	bin, program := filepath.Join(dir, "bin"), []byte("#!/bin/sh\n"+script+"\n")
	if err := errors.Join(os.Mkdir(bin, 0o700),
		os.WriteFile(filepath.Join(bin, "postgres"), program, 0o700),
		os.WriteFile(filepath.Join(bin, "initdb"), program, 0o700)); err != nil {
		t.Fatal(err)
	}
	return dir
}

// This is Ubuntu 22.04, whose own Postgres is too old, and whose C library is too old for the download.
func TestSaysWhatToInstallWhereTheDownloadCannotRun(t *testing.T) {
	own := fakePostgres(t, "echo 'postgres (PostgreSQL) 14.19 (Ubuntu 14.19-0ubuntu0.22.04.1)'") + "/bin"
	downloaded := fakePostgres(t, "echo 'libc.so.6: version GLIBC_2.36 not found' >&2; exit 1")
	from := sources{
		installed: []string{own},
		cached: embedded.ProviderFunc(func(context.Context, embedded.BinaryRequest) (*embedded.Installation, error) {
			return &embedded.Installation{Dir: downloaded}, nil
		}),
	}
	_, err := start(t.Context(), quick(t.TempDir()), from, identities())
	wantError(t, err, "Postgres 14 in "+own, "15 or later", "GLIBC_2.36 not found",
		"apt.postgresql.org.sh && sudo apt install postgresql-16", "postgresql:16/server", "postgresql16-server")
}

// The library takes only its pinned archives, so a provider stands in for a download that works.
func TestDownloadsOnlyOnce(t *testing.T) {
	downloads, cache := 0, fakePostgres(t, "echo 'postgres (PostgreSQL) 18.6'")
	from := sources{
		installed: []string{t.TempDir()},
		cached: embedded.ProviderFunc(func(context.Context, embedded.BinaryRequest) (*embedded.Installation, error) {
			if downloads == 0 {
				return nil, errors.New("not cached")
			}
			return &embedded.Installation{Dir: cache}, nil
		}),
		download: embedded.ProviderFunc(func(context.Context, embedded.BinaryRequest) (*embedded.Installation, error) {
			downloads++
			return &embedded.Installation{Dir: cache}, nil
		}),
	}
	for _, major := range []int{0, downloadMajor} {
		if bin, err := from.find(t.Context(), major, quiet); err != nil || bin != cache+"/bin" || downloads != 1 {
			t.Errorf("find(%d) = %q, %v after %d downloads", major, bin, err, downloads)
		}
	}
}

// A download lies in a folder that only its owner can enter, which matters when Postgres
// runs as someone else.
func TestEveryIdentityRunsProgramsFromAPrivateFolder(t *testing.T) {
	t.Parallel()
	bin := must(machineSources().find(t.Context(), 0, quiet))
	prefix := filepath.Dir(filepath.Dir(must(filepath.EvalSymlinks(filepath.Join(bin, "postgres")))))
	home := t.TempDir()
	if err := os.Chmod(home, 0o700); err != nil {
		t.Fatal(err)
	}
	from := sources{installed: []string{filepath.Join(home, "bin")}}
	if err := os.Symlink(filepath.Join(prefix, "bin"), from.installed[0]); err != nil {
		t.Fatal(err)
	}
	dir, sql := filepath.Join(home, "postgres"), "CREATE TABLE layers ()"
	for _, way := range identities() {
		if _, err := chooseIdentity([]identity{way}, bin, home); err != nil {
			t.Logf("this machine forbids running %s: %v", way.name, err)
			continue
		}
		forbidden := identity{name: "in a forbidden way", start: func(*exec.Cmd) error { return os.ErrPermission }}
		s, err := start(t.Context(), quick(dir), from, []identity{forbidden, way})
		if err != nil {
			t.Fatalf("%s: %v", way.name, err)
		}
		execute(t, s.URL(), sql)
		if err := s.Stop(); err != nil {
			t.Fatalf("%s: %v", way.name, err)
		}
		sql = "SELECT FROM layers" // Each later way takes over the data of the one before.
	}
	if !strings.HasPrefix(sql, "SELECT") {
		t.Error("no identity can run Postgres")
	}
}
