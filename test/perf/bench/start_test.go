//go:build integration

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

// BenchmarkDevFirstStart times varve dev from an empty folder to /readyz, initdb included.
func BenchmarkDevFirstStart(b *testing.B) {
	harness.Binary(b)
	var starts []time.Duration
	for b.Loop() {
		dev := harness.NewBroker(b, "dev")
		began := time.Now()
		dev.Start()
		starts = append(starts, time.Since(began))
		dev.Stop()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentileMillis(starts, 50), "ready-ms")
}

// BenchmarkServeAfterKill times a broker from kill -9, with the loss of its disk, to its first acknowledgement. That
// covers the lease and the journal's replay.
func BenchmarkServeAfterKill(b *testing.B) {
	for _, journalMiB := range harness.Size([]int64{1, 200}, []int64{1}) {
		b.Run(fmt.Sprintf("journal=%dMiB", journalMiB), func(b *testing.B) {
			broker := harness.StartCluster(b, harness.Options{}).Brokers[0]
			broker.CreateTopic(topic, 1)
			var outages []time.Duration
			for b.Loop() {
				if err := produce(b, broker, topic, journalMiB<<20); err != nil {
					b.Fatal(err)
				}
				broker.Kill()
				outages = append(outages, timeOf(b, func() error {
					broker.Start()
					producer := broker.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0))
					return producer.ProduceSync(harness.Context(b), &kgo.Record{Value: noise(recordBytes)}).FirstErr()
				}))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileMillis(outages, 50), "serving-ms")
		})
	}
}
