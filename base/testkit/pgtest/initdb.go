package pgtest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/varvelog/varve/base/privatepg"
)

// startNew runs Postgres in an empty folder. It copies the data from the cache, which is much quicker than initdb.
func startNew(dir string, settings map[string]string) (*privatepg.Server, error) {
	// Without a cache, as for a user who has no home folder, privatepg runs initdb. It also reports any other problem.
	if cached, err := cachedData(); err == nil {
		data := filepath.Join(dir, "data")
		if err := errors.Join(os.Mkdir(data, 0o700), os.CopyFS(data, os.DirFS(cached))); err != nil {
			return nil, fmt.Errorf("copy %s, which is safe to delete: %w", cached, err)
		}
	}
	return start(dir, settings)
}

// cachedData returns a data folder as initdb leaves it. The user's cache folder keeps one for each Postgres version and
// set of options, so initdb runs once on a machine.
var cachedData = sync.OnceValues(func() (string, error) {
	cached, err := cachePath()
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(cached); err == nil {
		return cached, nil
	}
	if err := os.MkdirAll(filepath.Dir(cached), 0o755); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(filepath.Dir(cached), "initdb-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	server, err := start(dir, nil)
	if err != nil {
		return "", err
	}
	if err := server.Stop(); err != nil {
		return "", err
	}
	// The rename makes the folder appear whole. It fails if another test binary was quicker, whose folder is as good.
	_ = os.Rename(filepath.Join(dir, "data"), cached)
	_, err = os.Stat(cached)
	return cached, err
})

func cachePath() (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	initdb, err := privatepg.InitdbCommand(ctx)
	if err != nil {
		return "", err
	}
	version, err := exec.CommandContext(ctx, initdb[0], "--version").Output()
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	key := sha256.Sum256(fmt.Appendln(version, initdb, os.Geteuid()))
	return filepath.Join(cache, "varve-test", fmt.Sprintf("postgres-%x", key[:8])), err
}
