// Package harness runs Varve as its users do: the real binary in processes of
// its own, on real Postgres and MinIO, all on loopback. Whatever it starts ends
// with the test, and a test that fails shows the end of each process's log.
//
// It needs the go and minio programs on PATH. VARVE_TEST_BINARY names a varve
// binary to run in place of one built from this checkout.
package harness

import (
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/varvelog/varve/base/testkit/ports"
)

// Patience bounds every wait. It is long, because a slow machine must not fail a test.
const Patience = 90 * time.Second

const pollInterval = 20 * time.Millisecond

// Binary returns the path of the varve binary, which any user may run.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildOnce()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var buildOnce = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("VARVE_TEST_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	// One folder for each checkout lets go build skip a binary that is up to date.
	folder := filepath.Join(os.TempDir(), fmt.Sprintf("varve-test-%d-%08x", os.Getuid(), crc32.ChecksumIEEE(module)))
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(folder, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	path := filepath.Join(folder, "varve")
	if output, err := exec.Command("go", "build", "-race=false", "-buildvcs=false", "-o", path, "github.com/varvelog/varve/cmd/varve").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build varve: %w\n%s", err, output)
	}
	return path, nil
})

// Program returns the path of a program on PATH, and fails the test if there is none.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("this test needs %s on PATH; .ci/run shows how to install it", name)
	}
	return path
}

// Env returns the environment for a child process: this one's, with the test
// bucket's credentials in place of the user's own Varve, AWS and MinIO settings.
func Env() []string {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		family, _, _ := strings.Cut(variable, "_")
		return family == "VARVE" || family == "AWS" || family == "MINIO"
	})
	return append(inherited,
		"AWS_ACCESS_KEY_ID="+AccessKey,
		"AWS_SECRET_ACCESS_KEY="+SecretKey,
		"AWS_CONFIG_FILE="+os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE="+os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true")
}

// FreeAddr returns a loopback address on which nothing listens, and which stays free while a process restarts.
func FreeAddr(t testing.TB) string {
	t.Helper()
	return ports.Reserve(t)
}

// Eventually polls until done reports true, and fails the test after Patience.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}

var probeClient = &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func answersOK(url string) bool {
	response, err := probeClient.Get(url)
	if err != nil {
		return false
	}
	_, _ = io.Copy(io.Discard, response.Body)
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Size returns a benchmark's full size, or with -short the tiny one at which CI
// checks that it still runs.
func Size[T any](full, tiny T) T {
	if testing.Short() {
		return tiny
	}
	return full
}
