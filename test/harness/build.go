package harness

import (
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/varvelog/varve/base/testkit/must"
)

// Checkout returns the top folder of this repository.
func Checkout(t testing.TB) string {
	t.Helper()
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		t.Fatalf("find the checkout: %v", err)
	}
	return filepath.Dir(strings.TrimSpace(string(module)))
}

// Binary returns the path of the varve binary, which any user may run.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("VARVE_TEST_BINARY"); path != "" {
		return must.Get(filepath.Abs(path))(t)
	}
	return Build(t, "cmd/varve")
}

var built = struct {
	sync.Mutex
	paths map[string]string
}{paths: map[string]string{}}

// Build returns the path of the Go program whose sources are in the given folder of the checkout. All test binaries
// share one folder of programs, so go build links a program again only when its sources have changed.
func Build(t testing.TB, folder string) string {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	if path, found := built.paths[folder]; found {
		return path
	}
	checkout := Checkout(t)
	name := fmt.Sprintf("varve-test-%d-%08x", os.Getuid(), crc32.ChecksumIEEE([]byte(checkout)))
	programs := filepath.Join(os.TempDir(), name)
	must.Succeed(t, os.MkdirAll(programs, 0o755))
	path := filepath.Join(programs, filepath.Base(folder))
	lock := flock.New(path + ".lock")
	must.Succeed(t, lock.Lock())
	defer func() { _ = lock.Close() }()

	// GOFLAGS may ask for the race detector in the tests. The programs are built as users build them all the same.
	flags := []string{"build", "-C", checkout, "-race=false", "-tags=integration", "-buildvcs=false", "-ldflags=-w"}
	must.Succeed(t, RunCommand(exec.Command("go", append(flags, "-o", path, "./"+folder)...)))
	built.paths[folder] = path
	return path
}
