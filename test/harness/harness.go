// Package harness runs Varve as its users do: the real binary in processes of its own, on real Postgres and MinIO, all
// on loopback. Whatever it starts ends with the test, and a test that fails shows the end of each process's log.
//
// It needs the go and minio programs on PATH. VARVE_TEST_BINARY names a varve binary to run in place of one built from
// this checkout.
package harness

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/ports"
)

// Timeout bounds every wait. It is long, because a slow machine must not fail a test.
const Timeout = 90 * time.Second

const pollInterval = 20 * time.Millisecond

// Program returns the path of a program on PATH, and fails the test if there is none.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("this test needs %s on PATH; .ci/run shows how to install it", name)
	}
	return path
}

// Env returns the environment for a child process: this one's, with the test bucket's credentials in place of the
// user's own Varve, AWS and MinIO settings.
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

// Eventually polls until done reports true, and fails the test after Timeout.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Timeout, what)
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

// Size returns a benchmark's full size, or with -short the tiny one at which CI checks that it still runs.
func Size[T any](full, tiny T) T {
	if testing.Short() {
		return tiny
	}
	return full
}
