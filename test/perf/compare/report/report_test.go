package report

import (
	"encoding/xml"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// invented gives every line samples whose median is varve, or kafka on Kafka's side.
func invented(varve, kafka float64) Results {
	results := Results{}
	for _, name := range rowNames() {
		row := Row{Date: "2026-01-01", Machine: "paper"}
		for _, side := range sideOrder {
			for _, factor := range []float64{1.5, 1, 0.5} {
				value, figures := varve*factor, Figures{}
				if side == Kafka {
					value = kafka * factor
				}
				for _, column := range costColumns {
					figures[column.metric] = value
				}
				for _, s := range sections {
					for _, l := range s.lines {
						figures[l.metric] = value
					}
				}
				row.Add(side, figures)
			}
		}
		results[name] = row
	}
	return results
}

func TestTablesJudgeEachLine(t *testing.T) {
	for _, test := range []struct {
		varve, kafka  float64
		section, want string
	}{
		{
			2, 4, "three brokers",
			"| Acknowledgement, p50 | 2 ms (1–3) | 4 ms (2–6) | 0.50× | at most 1× | met |",
		},
		{
			4, 2, "three brokers",
			"| Acknowledgement, p50 | 4 ms (2–6) | 2 ms (1–3) | 2× | at most 1× | **missed** |",
		},
		{
			110, 100, "three brokers",
			"| Bulk produce | 110 MB/s (55–165) | 100 MB/s (50–150) | 1.10× | at least 1.2× | **missed** |",
		},
		{
			120, 100, "three brokers",
			"| Bulk produce | 120 MB/s (60–180) | 100 MB/s (50–150) | 1.20× | at least 1.2× | met |",
		},
		{2, 4, "one broker", "| Hot consume | 2 MB/s (1–3) | 4 MB/s (2–6) | 0.50× |  | **Kafka is ahead** |"},
		{2, 4, "one broker", "| End to end, p99 | 2 ms (1–3) | 4 ms (2–6) | 0.50× |  | Varve is ahead |"},
		{0, 4, "varve alone", "requests to the bucket | 0 |  |  | at most 0 | met |"},
		{2, 4, "varve alone", "requests to the bucket | 2 (1–3) |  |  | at most 0 | **missed** |"},
		{400, 1, "memory", "600 MiB, in `latency`. The target is at most 512 MiB: **missed**"},
		{100, 900, "memory", "150 MiB, in `latency`. The target is at most 512 MiB: met"},
	} {
		if got := invented(test.varve, test.kafka).Sections()[test.section]; !strings.Contains(got, test.want) {
			t.Errorf("want %q in\n%s", test.want, got)
		}
	}
}

func TestWhatIsNotMeasuredIsNeverMet(t *testing.T) {
	for name, text := range (Results{}).Sections() {
		if strings.Contains(text, "| met") || strings.Contains(text, "NaN") {
			t.Errorf("without results, section %q is\n%s", name, text)
		}
	}
	for name, text := range invented(2, 4).Sections() {
		if strings.Contains(text, "not measured") {
			t.Errorf("with all results, section %q is\n%s", name, text)
		}
	}
}

func TestBillAtAHundredMegabytesASecond(t *testing.T) {
	// A month is 244,752 GiB, and 7 days are 56,326.
	results := invented(20, 4)
	for name, test := range map[string]struct{ got, want charges }{
		"Varve": {
			results.varveCharges(loads[1]),
			charges{brokers: 420, postgres: 560, storage: 1319, requests: 303, zones: 7074},
		},
		"Kafka":  {results.kafkaCharges(loads[1], false), charges{brokers: 210, storage: 13518, zones: 13053}},
		"tiered": {results.kafkaCharges(loads[1], true), charges{brokers: 210, storage: 1778, zones: 13053}},
	} {
		toTheDollar := cmp.Comparer(func(a, b float64) bool { return math.Abs(a-b) < 1 })
		if diff := cmp.Diff(test.want, test.got, cmp.AllowUnexported(charges{}), toTheDollar); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestChartDrawsBarsInProportion(t *testing.T) {
	var chart struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(invented(2, 4).Chart()), &chart); err != nil || len(chart.Bars) != 16 {
		t.Fatalf("got %d bars and %v, want 16", len(chart.Bars), err)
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

func TestABenchmarkShowsItsMissesAndItsMethod(t *testing.T) {
	results := Results{"Seek": {Machine: "paper", Command: "go test -bench Seek", Readings: []Reading{
		{Work: "near", Value: 0.09, Unit: "s", Target: "under 1 s"},
		{Work: "far", Value: 1250, Unit: "s", Target: "under 1 s", Missed: true},
		{Work: "count", Value: 3},
	}}}
	got := results.Sections()["Seek"]
	for _, want := range []string{
		"| near | 0.09 s | under 1 s | met |",
		"| far | 1,250 s | under 1 s | **missed** |",
		"| count | 3 |  |  |",
		"Measured on paper",
		"go test -bench Seek",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in\n%s", want, got)
		}
	}
}
