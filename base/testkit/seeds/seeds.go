// Package seeds gives model tests and simulations their random seeds.
//
// By default a test plays the same fixed seeds every time, so that its result depends on the code alone. Two
// environment variables ask for other seeds. They are not flags, so that they work with ./... as well.
//
//	FRESH_SEEDS=100 go test -count=1 ./...             # 100 seeds that have not been played before
//	SEED=4711 go test ./compaction -run TestReaders    # one seed again, after it has failed
package seeds

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
)

const (
	oneVariable   = "SEED"
	freshVariable = "FRESH_SEEDS"
)

// Run calls play once for each seed, in a subtest that is named after the seed. Unless the environment asks for others,
// the seeds are 0 to fixed-1. Play may call t.Parallel. A subtest that fails says how to play its seed again.
func Run(t *testing.T, fixed int, play func(t *testing.T, seed uint64)) {
	t.Helper()
	RunFrom(t, 0, fixed, play)
}

// RunFrom is Run for a test whose fixed seeds begin at first.
func RunFrom(t *testing.T, first uint64, fixed int, play func(t *testing.T, seed uint64)) {
	t.Helper()
	first, count, err := choose(first, uint64(fixed))
	if err != nil {
		t.Fatal(err)
	}
	test := t.Name()
	for i := range count {
		seed := first + i
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("to play this seed again, set %s=%d and pass -run '^%s$'", oneVariable, seed, test)
				}
			})
			play(t, seed)
		})
	}
}

// choose returns the range of seeds that the environment asks for, or else the fixed range. Fresh seeds are consecutive
// too, so that a test which picks its variant by seed%2 still plays every variant.
func choose(fixedFirst, fixedCount uint64) (first, count uint64, err error) {
	if text := os.Getenv(oneVariable); text != "" {
		if first, err = strconv.ParseUint(text, 10, 64); err != nil {
			return 0, 0, fmt.Errorf("%s=%s is not a seed", oneVariable, text)
		}
		return first, 1, nil
	}
	if text := os.Getenv(freshVariable); text != "" {
		if count, err = strconv.ParseUint(text, 10, 32); err != nil || count == 0 {
			return 0, 0, fmt.Errorf("%s=%s is not a number of seeds", freshVariable, text)
		}
		return fixedFirst + fixedCount + rand.Uint64N(1e12), count, nil
	}
	return fixedFirst, fixedCount, nil
}
