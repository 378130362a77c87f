package privatepg

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

const (
	oldestMajor     = 15
	downloadMajor   = 18
	downloadTimeout = 15 * time.Minute
)

// pinned are the builds whose checksums the download library holds.
var pinned = map[int]embedded.PostgresVersion{15: embedded.V15, 16: embedded.V16, 17: embedded.V17, 18: embedded.V18}

// sources are where Postgres programs come from.
type sources struct {
	// installed are folders that may hold initdb and postgres, best first.
	installed []string
	// cached has what download has fetched before, and never uses the network.
	cached, download embedded.BinaryProvider
}

func machineSources() sources {
	installed := filepath.SplitList(os.Getenv("PATH"))
	for _, pattern := range []string{
		"/usr/lib/postgresql/*/bin",         // Debian and Ubuntu
		"/usr/pgsql-*/bin",                  // Red Hat
		"/usr/libexec/postgresql*",          // Alpine
		"/opt/homebrew/opt/postgresql*/bin", // Homebrew on Apple silicon
		"/usr/local/opt/postgresql*/bin",    // Homebrew on Intel
		"/Applications/Postgres.app/Contents/Versions/*/bin",
	} {
		matches, _ := filepath.Glob(pattern) // Fails only for a malformed pattern.
		slices.Reverse(matches)
		installed = append(installed, matches...)
	}
	return sources{
		installed: installed,
		cached:    embedded.DownloadProvider{Offline: true},
		download:  embedded.DownloadProvider{Client: &http.Client{Timeout: downloadTimeout}},
	}
}

// find returns a folder with initdb and postgres of the given major version,
// or of any supported one if major is 0.
func (s sources) find(ctx context.Context, major int, logger *slog.Logger) (string, error) {
	for _, dir := range s.installed {
		if found := installedMajor(ctx, dir); found >= oldestMajor && (major == 0 || found == major) {
			return dir, nil
		}
	}
	if major == 0 {
		major = downloadMajor
	}
	version, ok := pinned[major]
	if !ok {
		return "", fmt.Errorf("no usable Postgres %d is installed (Varve needs %d or later)", major, oldestMajor)
	}
	request := embedded.BinaryRequest{Version: version, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH}
	installation, err := s.cached.Acquire(ctx, request)
	if err != nil {
		logger.Info("downloading Postgres, once, since none is installed", "version", version)
		installation, err = s.download.Acquire(ctx, request)
	}
	if err != nil {
		return "", fmt.Errorf("no Postgres is installed that fits, and the download of %s failed; "+
			"check the network, or install it (apt install postgresql, brew install postgresql@%d): %w", version, major, err)
	}
	// The lease only guards against pruning the cache, which Varve never does.
	if installation.Release != nil {
		err = installation.Release()
	}
	return filepath.Join(installation.Dir, "bin"), err
}

// installedMajor returns 0 unless dir holds a working server.
func installedMajor(ctx context.Context, dir string) int {
	if _, err := os.Stat(filepath.Join(dir, "initdb")); err != nil || !filepath.IsAbs(dir) {
		return 0
	}
	output, err := exec.CommandContext(ctx, filepath.Join(dir, "postgres"), "--version").Output()
	if err != nil {
		return 0
	}
	var major int
	if _, err := fmt.Sscanf(string(output), "postgres (PostgreSQL) %d", &major); err != nil {
		return 0
	}
	return major
}
