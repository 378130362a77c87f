//go:build integration && linux

package compare

import (
	"cmp"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
	"github.com/varvelog/varve/test/perf/compare/report"
)

var (
	full     = flag.Bool("full", false, "measure at full size, where the default is one tiny run")
	rowsFlag = flag.String("rows", ".*", "a `regexp` for the whole names of the rows to run")
	runsFlag = flag.Int("runs", 0, "runs of each side; 5 with -full")
	sizeFlag = flag.String("size", "", "`bytes` of a bulk run; 1GiB with -full")
	soakFlag = flag.Duration("soak", 0, "length of the soak, which -full leaves out unless this is given")
	warmFlag = flag.Duration("warm", 4*time.Minute,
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
	// kafkaWarmup is the longest that Kafka is warmed at a time.
	kafkaWarmup time.Duration
	// interval is the brokers' --checkpoint-interval, for the rows that wait for a checkpoint.
	interval, soak     time.Duration
	mostPartitions     int
	brokerJVM, toolJVM kafka.JVM
}

var (
	tinyScale = scale{
		runs:           1,
		bytes:          8 << 20,
		warmup:         50 * time.Millisecond,
		span:           200 * time.Millisecond,
		interval:       time.Second,
		soak:           3 * time.Second,
		mostPartitions: 100, brokerJVM: kafka.LightJVM, toolJVM: kafka.LightJVM,
	}
	fullScale = scale{
		runs: 5, bytes: 1 << 30, warmup: time.Second, span: 3 * time.Second, interval: time.Minute,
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
	tuning := *varveOnly || *sidesFlag != ".*" || *profileDir != "" || *varveFlags != "" ||
		*driverFlag != string(harness.DriverMinIO)
	if updating() && (!*full || tuning || s.runs < fullScale.runs || s.kafkaWarmup < time.Minute) {
		t.Fatal(
			"-update needs -full, at least 5 runs and a -warm of 1m, " +
				"and none of -varve-only, -sides, -profile, -varve-flags and -driver",
		)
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

func TestCompare(t *testing.T) {
	b := newEnvironment(t, scaleFromFlags(t))
	rowChosen, sideChosen := wholeName(t, *rowsFlag), wholeName(t, *sidesFlag)
	ranAny := false
	for _, s := range scenarios {
		rows := slices.DeleteFunc(slices.Clone(s.rows),
			func(row string) bool { return !rowChosen(row) || row == "soak" && b.soak == 0 })
		sides := slices.DeleteFunc(slices.Clone(s.sides), func(side report.Side) bool {
			return !sideChosen(string(side)) || side == report.Kafka && *varveOnly
		})
		if len(rows) == 0 || len(sides) == 0 {
			continue
		}
		ranAny = true
		began := time.Now()
		results := b.play(s, rows, sides)
		for _, row := range rows {
			fmt.Println(results.Text(row))
			if missing := results.Unmeasured(row); len(missing) > 0 && len(sides) == len(s.sides) {
				t.Fatalf("row %s did not measure %q", row, missing)
			}
		}
		fmt.Printf("%v took %.0f s\n\n", rows, time.Since(began).Seconds())
		if updating() {
			b.publish(results)
		}
	}
	if !ranAny {
		t.Fatal("no row matches -rows and -sides; docs/reference/performance.md lists them, and the soak needs -soak")
	}
}

// play runs a scenario several times, taking the sides in turn.
func (b *environment) play(s scenario, rows []string, sides []report.Side) report.Results {
	kafkaNodes := 0
	if slices.Contains(sides, report.Kafka) {
		kafkaNodes = s.brokers
	}
	b.keepKafka(kafkaNodes)
	results := report.Results{}
	for _, row := range rows {
		results[row] = report.Row{}
	}
	for range min(b.runs, cmp.Or(s.mostRuns, b.runs)) {
		for _, side := range sides {
			b.try(side, s.brokers, results, s.play)
		}
	}
	return results
}

// publish merges rows into the committed results, which another run may have changed meanwhile.
func (b *environment) publish(rows report.Results) {
	results := loadResults(b.t)
	for name, row := range rows {
		row.Date, row.Machine = time.Now().UTC().Format(time.DateOnly), b.machine()
		results[name] = row
	}
	if err := results.Save(resultsPath); err != nil {
		b.t.Fatal(err)
	}
	checkPage(b.t, results)
}
