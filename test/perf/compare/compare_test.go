//go:build integration && linux

package compare

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
	"github.com/varvelog/varve/test/perf/compare/report"
)

var (
	full     = flag.Bool("full", false, "measure at full size, where the default is one tiny run")
	rowsFlag = flag.String("rows", "", "a `regexp` for the whole names of the rows to run; with -full, the main ones")
	runsFlag = flag.Int("runs", 0, "runs of each side; 3 with -full")
	sizeFlag = flag.String("size", "", "`bytes` of a bulk run; 1GiB with -full")
	soakFlag = flag.Duration("soak", 0, "length of the soak, which -full leaves out unless this is given")
	warmFlag = flag.Duration("warm", time.Minute,
		"the longest that -full warms a Kafka whose JIT compilers stay busy")
	varveOnly  = flag.Bool("varve-only", false, "leave Kafka out")
	sidesFlag  = flag.String("sides", ".*", "a `regexp` for the whole names of the sides to run")
	profileDir = flag.String("profile", "", "`folder` for CPU profiles of Varve's brokers")
	varveFlags = flag.String("varve-flags", "", "more `flags` for Varve's brokers")
	driverFlag = flag.String("driver", string(harness.DriverMinIO), "the bucket's driver: minio or s3")
)

// scale holds all the sizes that differ between a real measurement and a tiny run.
type scale struct {
	runs  int
	bytes int64 // of a bulk run
	// A run at a fixed rate is measured for span, after a warmup that is not measured.
	warmup, span time.Duration
	// A run in which some PUTs take slowPut is measured for longSpan, so that it has enough of them for a p99.
	slowPut, longSpan time.Duration
	// zoneSpan is the length of a run that counts the bytes between zones. One that the bill rests on takes longSpan.
	zoneSpan time.Duration
	// kafkaWarmup is the longest that Kafka is warmed at a time.
	kafkaWarmup time.Duration
	// heavyFlags are the brokers' flags in a run of heavy traffic. A tiny one would otherwise go inline.
	heavyFlags []string
	// interval is the brokers' --checkpoint-interval, for the rows that wait for a checkpoint.
	interval, trickle, soak time.Duration
	mostPartitions          int
	brokerJVM, toolJVM      kafka.JVM
}

var (
	tinyScale = scale{
		runs: 1, bytes: 8 << 20,
		warmup: 50 * time.Millisecond, span: 200 * time.Millisecond,
		slowPut: 200 * time.Millisecond, longSpan: 200 * time.Millisecond, zoneSpan: 200 * time.Millisecond,
		heavyFlags: noInline,
		interval:   time.Second, trickle: 200 * time.Millisecond, soak: 3 * time.Second,
		mostPartitions: 100, brokerJVM: kafka.LightJVM, toolJVM: kafka.LightJVM,
	}
	fullScale = scale{
		runs: 3, bytes: 1 << 30,
		warmup: time.Second, span: 3 * time.Second,
		slowPut: 2 * time.Second, longSpan: 20 * time.Second, zoneSpan: 6 * time.Second,
		interval: 5 * time.Second, trickle: 12 * time.Second,
		mostPartitions: 10_000, brokerJVM: kafka.BrokerJVM, toolJVM: kafka.ToolJVM,
	}
)

func scaleFromFlags(t *testing.T) scale {
	s := tinyScale
	if *full {
		s = fullScale
		s.kafkaWarmup = *warmFlag
	}
	s.runs, s.soak = cmp.Or(*runsFlag, s.runs), cmp.Or(*soakFlag, s.soak)
	if *sizeFlag != "" {
		var err error
		if s.bytes, err = quantity.ParseSize(*sizeFlag); err != nil || s.bytes < 1<<20 {
			t.Fatalf("-size must be at least 1MiB (%v)", err)
		}
	}
	tuning := *varveOnly || *sidesFlag != ".*" || *sizeFlag != "" || *profileDir != "" || *varveFlags != "" ||
		*driverFlag != string(harness.DriverMinIO)
	if updating() && (!*full || tuning || s.kafkaWarmup < time.Minute) {
		t.Fatal("-update needs -full and a -warm of 1m, " +
			"and none of -varve-only, -sides, -size, -profile, -varve-flags and -driver")
	}
	return s
}

func wholeName(t *testing.T, pattern string) func(string) bool {
	compiled, err := regexp.Compile("^(?:" + pattern + ")$")
	if err != nil {
		t.Fatal(err)
	}
	return compiled.MatchString
}

// chosen reports whether the flags ask for a row.
func chosen(t *testing.T, row string, further bool) bool {
	if *rowsFlag != "" {
		return wholeName(t, *rowsFlag)(row)
	}
	return !*full || !further
}

// TestCompare has a subtest for each scenario and benchmark, so that one that fails does not end a long measurement.
func TestCompare(t *testing.T) {
	b := newEnvironment(t, scaleFromFlags(t))
	ranAny, sideChosen := false, wholeName(t, *sidesFlag)
	for _, s := range slices.Concat(scenarios, zoneScenarios()) {
		rows := slices.DeleteFunc(slices.Clone(s.rows),
			func(row string) bool { return !chosen(t, row, s.further) || row == "soak" && b.soak == 0 })
		var sides, leftOut []report.Side
		for _, side := range s.sides {
			if !sideChosen(string(side)) || side == report.Kafka && *varveOnly ||
				!*full && slices.Contains(s.fullOnly, side) {
				leftOut = append(leftOut, side)
			} else {
				sides = append(sides, side)
			}
		}
		if len(rows) == 0 || len(sides) == 0 {
			continue
		}
		ranAny = true
		if slices.Contains(sides, report.Kafka) {
			b.keepKafka(s.brokers)
		} else {
			b.keepKafka(0)
		}
		t.Run(strings.Join(rows, ","), func(t *testing.T) {
			b.show(t, b.play(t, s, rows, sides), leftOut...)
		})
	}
	b.keepKafka(0)
	for _, benchmark := range report.Benchmarks {
		// CI runs the benchmarks at their tiny size by itself.
		if *full && chosen(t, benchmark.Name, benchmark.Further) {
			ranAny = true
			t.Run(benchmark.Name, func(t *testing.T) { b.show(t, runBenchmark(t, benchmark)) })
		}
	}
	if !ranAny {
		t.Fatal("no row matches -rows and -sides; docs/internals/benchmarks.md lists them, and the soak needs -soak")
	}
}

// play runs a scenario several times, taking the sides in turn.
func (b *environment) play(t *testing.T, s scenario, rows []string, sides []report.Side) report.Results {
	results := report.Results{}
	for _, row := range rows {
		results[row] = report.Row{}
	}
	for run := range b.runs {
		for _, side := range sides {
			if run == 0 || !slices.Contains(s.once, side) {
				b.try(t, side, s.brokers, results, s.play)
			}
		}
	}
	return results
}

// show prints rows, and with -update publishes them. Only the sides that were left out may lack a figure.
func (b *environment) show(t *testing.T, rows report.Results, leftOut ...report.Side) {
	for _, row := range slices.Sorted(maps.Keys(rows)) {
		fmt.Println(rows.Text(row))
		if missing := rows.Unmeasured(row, leftOut...); len(missing) > 0 {
			t.Errorf("row %s did not measure %q", row, missing)
		}
	}
	if !updating() {
		return
	}
	// Another run may have changed the file meanwhile.
	results := loadResults(t)
	for name, row := range rows {
		row.Date, row.Commit, row.Machine = time.Now().UTC().Format(time.DateOnly), b.commit(), b.machine()
		results[name] = row
	}
	if err := results.Save(resultsPath); err != nil {
		t.Fatal(err)
	}
	checkPage(t, results)
}
