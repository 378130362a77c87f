//go:build integration && linux

package compare

import (
	"fmt"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
)

const (
	soakRate = 2000
	// soakSamples shares no factor with the number of checkpoints, so that the samples fall in every phase of a
	// checkpoint.
	soakSamples = 91
)

// soak writes and reads steadily with retention on. Its intervals are fractions of its length, chosen so that every
// level should have stopped rising after a third of it. In a soak of 30 minutes, checkpoints and background jobs come
// at their default intervals.
func soak(r *trial) {
	interval := min(r.soak/30, time.Minute)
	r.start(setup{flags: []string{
		"--checkpoint-interval", interval.String(), "--compaction-interval", (interval / 2).String(),
		"--gc-grace", interval.String(), "--disk-budget", "256MiB",
	}})
	topic := r.newTopic(bulkPartitions, fmt.Sprint("retention.ms=", 3*interval.Milliseconds()))
	r.measure("soak", func() report.Figures {
		load := r.startBench(topic, "--rate", soakRate, "--linger", "10ms", "--duration", r.soak)
		var middle, last []report.Figures
		ticker := time.NewTicker(r.soak / soakSamples)
		defer ticker.Stop()
		for began := time.Now(); time.Since(began) < r.soak || len(middle) == 0 || len(last) == 0; <-ticker.C {
			levels := r.varve().levels()
			switch elapsed := time.Since(began); {
			case elapsed > r.soak*2/3 && len(middle) > 0:
				last = append(last, levels)
			case elapsed > r.soak/3:
				middle = append(middle, levels)
			}
			if *full {
				fmt.Printf(
					"soak at %v: memory %.0f MiB, %.0f goroutines, disk %.0f MiB, bucket %.0f MiB, tables %.0f MiB\n",
					time.Since(began).Round(time.Second),
					levels[report.MemoryGrowth],
					levels[report.GoroutineGrowth],
					levels[report.DiskGrowth],
					levels[report.BucketGrowth],
					levels[report.TableGrowth],
				)
			}
		}
		figures := rateOf(load.wait().Produce)
		figures[report.Minutes] = r.soak.Minutes()
		for metric := range last[0] {
			figures[metric] = mean(last, metric) / max(mean(middle, metric), 1)
		}
		return figures
	})
}

func mean(samples []report.Figures, metric report.Metric) (mean float64) {
	for _, sample := range samples {
		mean += sample[metric] / float64(len(samples))
	}
	return mean
}

// levels returns the quantities that must not grow, summed over all brokers. Each is keyed by the metric that reports
// its growth. Sizes are in MiB.
func (v *varveSystem) levels() report.Figures {
	const mebibyte = 1 << 20
	const tables = "SELECT sum(pg_total_relation_size(relid))::float8 FROM pg_stat_user_tables"
	levels := report.Figures{
		report.TableGrowth:  query[float64](v.t, v.database, tables) / mebibyte,
		report.DiskGrowth:   0,
		report.BucketGrowth: 0,
	}
	for _, broker := range v.brokers {
		levels[report.MemoryGrowth] += metric(v.t, broker, "process_resident_memory_bytes") / mebibyte
		levels[report.GoroutineGrowth] += metric(v.t, broker, "go_goroutines")
		eachFile(broker.DataDir, func(_ string, size int64) { levels[report.DiskGrowth] += float64(size) / mebibyte })
	}
	everything := minio.ListObjectsOptions{Recursive: true}
	for object := range v.minIOs[0].Client.ListObjectsIter(v.t.Context(), harness.BucketName, everything) {
		if object.Err != nil {
			v.t.Fatal(object.Err)
		}
		levels[report.BucketGrowth] += float64(object.Size) / mebibyte
	}
	return levels
}

func metric(t testing.TB, broker *harness.Broker, name string) float64 {
	t.Helper()
	value, found := broker.Metrics()[name]
	if !found {
		t.Fatalf("/metrics has no %s", name)
	}
	return value
}
