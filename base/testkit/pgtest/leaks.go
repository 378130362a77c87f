package pgtest

import (
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"
)

// MainWithoutLeaks is Main, and fails if a goroutine outlives the tests and is not among those ignored.
func MainWithoutLeaks(m *testing.M, ignored ...goleak.Option) int {
	code := Main(m)
	if err := goleak.Find(ignored...); code == 0 && err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}
