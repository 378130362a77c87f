// Package report turns the benchmark results in docs/reference/performance.json into the tables and the chart of
// docs/reference/performance.md, and the README's headline figures. Start with results.go for the file's contents, and
// targets.go for the lines of the comparison with Apache Kafka.
package report

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// Side is one of the systems that a row of the comparison measures, or a sub-benchmark of any other benchmark.
type Side string

// The sides of the comparison.
const (
	// Varve has MinIO for its bucket. It is also the only side of a benchmark that has no sub-benchmarks.
	Varve Side = "varve"
	// StandIn is Varve with a bucket that discards records, and so takes next to no CPU and no disk.
	StandIn Side = "varve-stand-in"
	// Tenfold is StandIn with ten times as much of what its row scales.
	Tenfold Side = "varve-tenfold"
	// NoZones is StandIn without --zone, in a row whose other side has it.
	NoZones Side = "varve-no-zones"
	Kafka   Side = "kafka"
)

// The sides of a row that compares client libraries. Each is StandIn with that library as its client.
const (
	Java       Side = "java"
	Librdkafka Side = "librdkafka"
	FranzGo    Side = "franz-go"
	Sarama     Side = "sarama"
	KafkaGo    Side = "kafka-go"
)

// Metric is something that one run of a row measures. A benchmark's metrics are the units that it prints.
type Metric string

// What a row is about.
const (
	Rate             Metric = "mb_per_second"
	CheckpointedRate Metric = "checkpointed_mb_per_second"
	CheckpointedTime Metric = "checkpointed_seconds"
	AckP50           Metric = "ack_p50_ms"
	AckP99           Metric = "ack_p99_ms"
	EndToEndP50      Metric = "end_to_end_p50_ms"
	EndToEndP99      Metric = "end_to_end_p99_ms"
	// PutP50 is the median time of a journal object's PUT, and AckBeyondPut is AckP50 less that.
	PutP50         Metric = "put_p50_ms"
	AckBeyondPut   Metric = "ack_beyond_put_ms"
	Gigabytes      Metric = "gb"
	BrokerCPUPerGB Metric = "broker_cpu_seconds_per_gb"
	PutsPerGiB     Metric = "puts_per_gib"
	GetsPerGiB     Metric = "gets_per_gib"
	// UploadsPerByte is the bytes that the bucket received, divided by the bytes of the log.
	UploadsPerByte Metric = "uploads_per_byte"
	// PutsPerCheckpoint is all PUTs, divided by the checkpoints of all brokers.
	PutsPerCheckpoint Metric = "puts_per_checkpoint"
	MemoryGrowth      Metric = "memory_growth"
	GoroutineGrowth   Metric = "goroutine_growth"
	DiskGrowth        Metric = "disk_growth"
	BucketGrowth      Metric = "bucket_growth"
	TableGrowth       Metric = "table_growth"
	Minutes           Metric = "minutes"
	// ProduceRate is the Rate of a bulk producer on the cluster that an import has filled.
	ProduceRate Metric = "produce_mb_per_second"
	ImporterMiB Metric = "peak_importer_mib"
)

// What a row with zones is about. Bytes are counted on the wire, in millions.
const (
	// ReadRate is the rate until the consumers had the last record.
	ReadRate Metric = "read_mb_per_second"
	// These are the times from a record's acknowledgement until a consumer has it.
	DeliveryP50 Metric = "delivery_p50_ms"
	DeliveryP99 Metric = "delivery_p99_ms"
	// ToLeadersMB is what brokers sent on the connections that they opened to others, and FromLeadersMB what came back.
	ToLeadersMB   Metric = "to_leaders_mb"
	FromLeadersMB Metric = "from_leaders_mb"
	// StrayMB is what passed between clients and the brokers of other zones, both ways.
	StrayMB Metric = "stray_mb"
	// PostgresMB is what passed between all brokers and Postgres, both ways.
	PostgresMB Metric = "postgres_mb"
	// InlineMB is the batches that went inline, by the brokers' own count.
	InlineMB Metric = "inline_mb"
	// These count the journal objects, in whichever bucket.
	JournalGets  Metric = "journal_gets" // a part of Gets
	JournalPutMB Metric = "journal_put_mb"
	JournalGetMB Metric = "journal_get_mb"
)

// What it cost. CPU is in seconds, over all processes of a kind.
const (
	BrokerCPU   Metric = "broker_cpu_seconds"
	CompilerCPU Metric = "jit_cpu_seconds" // a part of Kafka's BrokerCPU
	PostgresCPU Metric = "postgres_cpu_seconds"
	MinIOCPU    Metric = "minio_cpu_seconds"
	ClientCPU   Metric = "client_cpu_seconds"
	HarnessCPU  Metric = "harness_cpu_seconds" // with the stand-in and the delay
	PeakMiB     Metric = "peak_broker_mib"
	// Puts includes listings, which have the same price.
	Puts               Metric = "puts"
	JournalPuts        Metric = "journal_puts" // a part of Puts
	Gets               Metric = "gets"
	RequestsOfAllKinds Metric = "bucket_requests"
	Commits            Metric = "postgres_commits"
	WALMiB             Metric = "postgres_wal_mib"
)

// units has the unit that is shown for a metric whose name ends in a certain way.
var units = []struct{ ending, unit string }{
	{"_ms", "ms"},
	{"-ms", "ms"},
	{"mb_per_second", "MB/s"},
	{"MB/s", "MB/s"},
	{"seconds", "s"},
	{"seconds_per_gb", "s"},
	{"-s", "s"},
	{"s/settle", "s"},
	{"_mib", "MiB"},
	{"MiB", "MiB"},
	{"minutes", "min"},
}

func (m Metric) unit() string {
	for _, u := range units {
		if strings.HasSuffix(string(m), u.ending) {
			return u.unit
		}
	}
	return ""
}

// Figures is what one run measured.
type Figures map[Metric]float64

// Row holds every run of one kind of work, and says when, with what code and on what it was measured.
type Row struct {
	Date    string                      `json:"date"`
	Commit  string                      `json:"commit"`
	Machine string                      `json:"machine"`
	Sides   map[Side]map[Metric]Samples `json:"sides"`
}

// Add records a run.
func (r *Row) Add(side Side, figures Figures) {
	if r.Sides == nil {
		r.Sides = map[Side]map[Metric]Samples{}
	}
	if r.Sides[side] == nil {
		r.Sides[side] = map[Metric]Samples{}
	}
	for metric, value := range figures {
		r.Sides[side][metric] = append(r.Sides[side][metric], math.Round(value*1e4)/1e4)
	}
}

// Results holds the rows by their names.
type Results map[string]Row

// Load reads what Save wrote.
func Load(path string) (Results, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	results := Results{}
	if err := json.Unmarshal(text, &results); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return results, nil
}

var numberList = regexp.MustCompile(`\[[-0-9.e+,\s]*\]`)

// Save writes JSON with one line for each metric.
func (r Results) Save(path string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	text = numberList.ReplaceAllFunc(text, func(list []byte) []byte {
		return []byte(strings.Join(strings.Fields(string(list)), ""))
	})
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

func (r Results) samples(row string, side Side, metric Metric) Samples {
	return r[row].Sides[side][metric]
}

func (r Results) median(row string, side Side, metric Metric) float64 {
	return r.samples(row, side, metric).Median()
}

// Samples is a metric's value in each run.
type Samples []float64

// Median is NaN without samples, and so is whatever is computed from it.
func (s Samples) Median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

// spread formats the median, with the lowest and the highest value in brackets.
func (s Samples) spread(unit string) string {
	if len(s) == 0 {
		return ""
	}
	text := strings.TrimSpace(number(s.Median()) + " " + unit)
	if low, high := number(slices.Min(s)), number(slices.Max(s)); low != high {
		text += " (" + low + "–" + high + ")"
	}
	return text
}

// number formats a value to about three significant digits.
func number(value float64) string {
	switch {
	case math.IsNaN(value) || math.IsInf(value, 0):
		return ""
	case value >= 100 || value == math.Trunc(value):
		return humanize.Comma(int64(math.Round(value)))
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}
