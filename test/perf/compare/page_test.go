package compare

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/varvelog/varve/base/testkit/doctest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/perf/compare/report"
)

const (
	pagePath    = "../../../docs/reference/performance.md"
	chartPath   = "../../../docs/reference/performance.svg"
	resultsPath = "../../../docs/reference/performance.json"
	methodPath  = "../../../docs/internals/benchmarks.md"
	readmePath  = "../../../README.md"
)

// updating reports whether the tests were given -update, which package doctest defines.
func updating() bool { return flag.Lookup("update").Value.String() == "true" }

func TestPageShowsTheResults(t *testing.T) { checkPage(t, loadResults(t)) }

func TestEveryPublishedBenchmarkExists(t *testing.T) {
	for _, benchmark := range report.Benchmarks {
		files := must.Get(filepath.Glob("../../../" + benchmark.Package + "/*_test.go"))(t)
		if !slices.ContainsFunc(files, func(file string) bool {
			return bytes.Contains(must.Get(os.ReadFile(file))(t), []byte("\nfunc "+benchmark.Function()+"("))
		}) {
			t.Errorf("%s has no %s", benchmark.Package, benchmark.Function())
		}
	}
}

func loadResults(t testing.TB) report.Results {
	t.Helper()
	results, err := report.Load(resultsPath)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

// checkPage fails unless the page, its chart and the README show the results. With -update it rewrites them.
func checkPage(t testing.TB, results report.Results) {
	t.Helper()
	for name, text := range results.Sections() {
		doctest.Section(t, pagePath, name, text)
	}
	doctest.Section(t, readmePath, "headlines", results.Headlines())
	doctest.Section(t, methodPath, "commands", report.Commands())
	if updating() {
		if err := os.WriteFile(chartPath, []byte(results.Chart()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if chart, err := os.ReadFile(chartPath); err != nil || string(chart) != results.Chart() {
		t.Errorf("%s is out of date (%v); run this test with -update", chartPath, err)
	}
}
