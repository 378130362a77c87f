// Package kafka runs Apache Kafka and other Java programs for the integration suites. It needs java and mvn on PATH,
// and keeps what it fetches in the user's cache folder.
package kafka

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"
)

// Cached returns a folder in the user's cache that fill has filled. It calls fill once for each name and content, also
// when test binaries run side by side. The folder never moves, so it can hold a Python virtual environment.
func Cached(t testing.TB, name, content string, fill func(dir string) error) string {
	t.Helper()
	dir, err := cached(name, content, fill)
	if err != nil {
		t.Fatalf("install %s: %v", name, err)
	}
	return dir
}

func cached(name, content string, fill func(dir string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(content))
	dir := filepath.Join(cache, "varve-test", fmt.Sprintf("%s-%x", name, sum[:8]))
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()

	complete := filepath.Join(dir, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", err
	}
	return dir, os.WriteFile(complete, nil, 0o644)
}
