//go:build integration && upgrade

package faults

import (
	"flag"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

var fromFlag = flag.String("from", "6915473", "the commit of the release to upgrade from")

// TestUpgrade replaces the brokers of the last release one at a time, under load. While the two versions run side by
// side, either may be killed.
func TestUpgrade(t *testing.T) {
	released := buildRelease(t)
	for _, seed := range []uint64{1, 2} {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := setupFor(seed)
			s.binary, s.released = released, true
			run := startRun(t, s)
			for _, n := range run.nodes {
				upgrade := fault{name: "upgrade " + n.name, inject: func(*testCluster) {
					n.Stop()
					n.Program, n.Args = harness.Binary(t), append(n.Args, trustStorage)
					n.Start()
				}}
				following := schedule(seed, s.named(t, "kill", "freeze", "rolling-restart"), 3)
				for _, f := range append([]fault{upgrade}, following...) {
					run.suffer(f)
					run.requireNoViolation()
				}
			}
			run.finish()
		})
	}
}

// buildRelease builds the release that -from names. It needs the repository's history.
func buildRelease(t *testing.T) string {
	dir := t.TempDir()
	archive, binary := filepath.Join(dir, "source.tar"), filepath.Join(dir, "varve")
	for _, line := range [][]string{
		{"git", "-C", harness.Checkout(t), "archive", "--output", archive, *fromFlag},
		{"tar", "-C", dir, "-xf", archive},
		{"go", "build", "-C", dir, "-buildvcs=false", "-o", binary, "./cmd/varve"},
	} {
		if err := harness.RunCommand(harness.Command(t.Context(), line[0], line[1:]...)); err != nil {
			t.Fatal(err)
		}
	}
	return binary
}
