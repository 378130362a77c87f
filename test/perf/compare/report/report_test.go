package report

import (
	"encoding/xml"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// invented gives every line samples whose median is varve, or kafka on Kafka's side.
func invented(varve, kafka float64) Results {
	results := Results{}
	for _, name := range rowNames() {
		row, lines := Row{Date: "2026-01-01", Commit: "abc", Machine: "paper"}, linesOf(name)
		for _, side := range sideOrder {
			for _, factor := range []float64{1.5, 1, 0.5} {
				value := varve * factor
				if side == Kafka {
					value = kafka * factor
				}
				figures := Figures{}
				for _, metric := range []Metric{
					JournalPuts, JournalGets, JournalPutMB, JournalGetMB, BrokerCPUPerGB, Rate, ReadRate,
					ToLeadersMB, FromLeadersMB, StrayMB, PostgresMB, InlineMB, ProduceRate,
				} {
					figures[metric] = value
				}
				for _, column := range costColumns {
					figures[column.metric] = value
				}
				for _, l := range lines {
					figures[l.own.metric] = value
				}
				row.Add(side, figures)
			}
		}
		results[name] = row
	}
	return results
}

func wantAll(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in\n%s", want, got)
		}
	}
}

func TestTablesJudgeEachLine(t *testing.T) {
	for _, test := range []struct {
		varve, kafka  float64
		section, want string
	}{
		{2, 4, "light", "acknowledgement, p50 | 3 | 2 ms (1–3) | 4 ms (2–6) | 0.50× | at most 1× | met |"},
		{4, 2, "light", "acknowledgement, p50 | 3 | 4 ms (2–6) | 2 ms (1–3) | 2× | at most 1× | **missed** |"},
		{110, 100, "throughput", "| 1.10× | at least 1.2× | **missed** |"},
		{120, 100, "throughput", "| 1.20× | at least 1.2× | met |"},
		{2, 4, "throughput", "(MinIO) | 3 | 2 MB/s (1–3) | 4 MB/s (2–6) | 0.50× |  | **Kafka is ahead** |"},
		{2, 4, "heavy", "p99 (MinIO) | 3 | 2 ms (1–3) | 4 ms (2–6) | 0.50× |  | Varve is ahead |"},
		{0, 4, "requests", "requests to the bucket | 3 | 0 |  |  | at most 0 | met |"},
		{2, 4, "requests", "requests to the bucket | 3 | 2 (1–3) |  |  | at most 0 | **missed** |"},
		{400, 1, "memory", "600 MiB, in `latency`. The target is at most 512 MiB: **missed**"},
		{100, 900, "memory", "150 MiB, in `latency`. The target is at most 512 MiB: met"},
	} {
		wantAll(t, invented(test.varve, test.kafka).Sections()[test.section], test.want)
	}
}

func TestWhatIsNotMeasuredIsNotShown(t *testing.T) {
	for name, text := range (Results{}).Sections() {
		if text != "" && name != "prices" && name != "machine" {
			t.Errorf("without results, section %q is\n%s", name, text)
		}
	}
	complete := invented(2, 4)
	for _, row := range rowNames() {
		results := maps.Clone(complete)
		if missing := results.Unmeasured(row); len(missing) > 0 {
			t.Errorf("with all results, %s lacks %q", row, missing)
		}
		delete(results, row)
		hasLines := !slices.Contains(countingRows(), row)
		if hasLines && len(results.Unmeasured(row, Kafka)) == 0 || len(results.Unmeasured(row, sideOrder...)) > 0 {
			t.Errorf("without %s, it lacks %q", row, results.Unmeasured(row, Kafka))
		}
		all := results.Headlines() + results.Chart() + strings.Join(slices.Collect(maps.Values(results.Sections())), "")
		if strings.Contains(all, "`"+row+"`") || strings.Contains(all, "NaN") || strings.Contains(all, "$-") {
			t.Errorf("without %s, the pages are\n%s", row, all)
		}
	}
}

func TestRowsOfOtherCodeAreNamed(t *testing.T) {
	results := invented(2, 4)
	older := results["soak"]
	older.Commit = "older"
	results["soak"] = older
	wantAll(t, results.origins(), "Measured on 2026-01-01, at commit abc, on paper.\n",
		"Except `soak`: measured on 2026-01-01, at commit older")
}

func TestTheReadmeHasEachMainRowThatKafkaCouldWin(t *testing.T) {
	for _, s := range sections {
		for _, l := range s.lines {
			shown := slices.ContainsFunc(headlines, func(h panel) bool { return h.row == l.row })
			if l.beside.side == Kafka && !strings.HasPrefix(s.name, "further") && !shown {
				t.Errorf("%s has no headline", l.row)
			}
		}
	}
	results := invented(4, 2)
	results["heavy-40"].Sides[StandIn][AckP50] = Samples{1}
	wantAll(t, results.Headlines(),
		"| A quiet topic beside a bulk producer, p99 | 4 ms (2–6) | 4 ms (2–6) | 2 ms (1–3) | **Kafka** |",
		"| 1 ms | 2 ms (1–3) | **Kafka**, except with the stand-in |",
		"| Bulk produce | 4 MB/s (2–6) | 4 MB/s (2–6) | 2 MB/s (1–3) | Varve |")
}

func TestChartDrawsBarsInProportion(t *testing.T) {
	var chart struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(invented(2, 4).Chart()), &chart); err != nil || len(chart.Bars) != 14 {
		t.Fatalf("got %d bars and %v, want 14", len(chart.Bars), err)
	}
	if ratio := chart.Bars[1].Width / chart.Bars[0].Width; math.Abs(ratio-2) > 0.01 {
		t.Errorf("Kafka's bar is %v times Varve's, want 2", ratio)
	}
}

func TestResultsSurviveSaving(t *testing.T) {
	path, want := filepath.Join(t.TempDir(), "results.json"), invented(0.25, 1e9)
	if err := want.Save(path); err != nil {
		t.Fatal(err)
	}
	got, err := Load(path)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v (-saved +loaded):\n%s", err, diff)
	}
}

func TestABenchmarkIsShownAsItPrintedItsFigures(t *testing.T) {
	results := Results{
		"KeyCompaction": ParseBenchmark(`goos: linux
BenchmarkKeyCompaction/keys=1000000-2   	       1	         2.000 compact-s	       100.0 peak-MiB
BenchmarkKeyCompaction/keys=10000000-2  	       1	        25.00 compact-s	       439.0 peak-MiB
--- BENCH: BenchmarkKeyCompaction/keys=10000000-2
PASS`),
		"YearOfTrickle": ParseBenchmark("BenchmarkYearOfTrickle \t 1\t 5 ns/op\t 1174 rows\n"),
	}
	wantAll(t, results.Sections()[others],
		"| One pass | 1 | 25 s | 2 s | 12.5× | at most 12× | **missed** |",
		"| Peak memory | 1 | 439 MiB |  |  | at most 512 | met |",
		"| Segments after a year | 1 | 1,174 |  |  |  |  |")
}
