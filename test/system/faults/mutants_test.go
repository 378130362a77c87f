//go:build integration

package faults

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/system/faults/history"
)

// mutant is Varve with one safety rule taken out, together with the fault that the rule protects against.
type mutant struct {
	file, rule, without string
	fault               string
	breaks              history.Kind
}

var mutants = map[string]mutant{
	"acknowledges before its commit": {
		file: "tiering/append.go", fault: "kill", breaks: history.TwoRecords,
		rule:    "return r.flush.Wait(ctx)",
		without: "return nil",
	},
	"skips the fence": {
		file: "metadata/journal.go", fault: "cut-from-postgres", breaks: history.TwoRecords,
		rule:    "commit_number = $2 - 1 AND NOT fenced",
		without: "commit_number = $2 - 1",
	},
	"drops an aborted range from each checkpoint": {
		file: "metadata/aborts.go", fault: "kill", breaks: history.AbortedRead,
		rule:    "$4::bigint[])",
		without: "$4::bigint[]) OFFSET 1",
	},
}

// TestCheckerCatchesMutants checks that the harness finds the damage that each mutant does. Without it, a clean run of
// TestFaults could mean that the checks are blind.
func TestCheckerCatchesMutants(t *testing.T) {
	t.Parallel()
	// A single fault does not always hit a write at the moment that exposes the mutant.
	const attempts = 50
	for name, m := range mutants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := startRun(t, setup{seed: 1, binary: m.build(t)})
			for _, f := range schedule(1, run.setup.named(t, m.fault), attempts) {
				run.suffer(f)
				found := run.violations()
				if i := slices.IndexFunc(found, func(v history.Violation) bool { return v.Kind == m.breaks }); i >= 0 {
					t.Logf("caught: %v", found[i])
					return
				}
			}
			t.Errorf("after %d faults the checker has not found that %s, but %v", attempts, m.breaks, run.violations())
		})
	}
}

// build compiles the mutant through an overlay. The checkout stays as it is, and the product needs no switch for tests.
func (m mutant) build(t *testing.T) string {
	dir, original := t.TempDir(), filepath.Join(harness.Checkout(t), m.file)
	source, err := os.ReadFile(original)
	if err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(source), m.rule); n != 1 {
		t.Fatalf("%s has %q %d times, want once: fit the mutant to the code", m.file, m.rule, n)
	}
	patched, overlay, binary := filepath.Join(dir, "patched.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir,
		"varve")
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{original: patched}})
	if err != nil {
		t.Fatal(err)
	}
	mutated := strings.Replace(string(source), m.rule, m.without, 1)
	for path, content := range map[string]string{patched: mutated, overlay: string(replacements)} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	build := harness.Command(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-overlay", overlay, "-o",
		binary, "github.com/varvelog/varve/cmd/varve")
	if err := harness.RunCommand(build); err != nil {
		t.Fatal(err)
	}
	return binary
}
