// Package must has the checks that end a test. It imports nothing of Varve's, so that any package's tests can use it.
package must

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// Timeout is how long a test waits for something that must happen. It is long, so that a slow machine fails no test.
const Timeout = time.Minute

// Succeed ends the test if err is not nil.
func Succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Get is Succeed for a call that also returns a value: must.Get(os.ReadFile(name))(t).
func Get[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Succeed(t, err)
		return value
	}
}

// Equal ends the test with the difference, if there is one.
func Equal[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// Eventually polls until holds reports true, and ends the test after Timeout. It is for states that no event announces.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
