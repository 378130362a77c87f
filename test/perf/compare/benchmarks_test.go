//go:build integration && linux

package compare

import (
	"fmt"
	"testing"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
)

// runBenchmark runs a Go benchmark at its full size, and returns what it printed as a row.
func runBenchmark(t *testing.T, benchmark report.Benchmark) report.Results {
	cmd := harness.Command(t.Context(), "go", benchmark.Args()...)
	cmd.Dir = harness.Checkout(t)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	fmt.Printf("%s", output)
	return report.Results{benchmark.Name: report.ParseBenchmark(string(output))}
}
