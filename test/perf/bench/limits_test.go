//go:build integration

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

// BenchmarkBesideStalledConnections times a record's way to a consumer and back, from the moment that 2,000 other
// connections have stalled.
func BenchmarkBesideStalledConnections(b *testing.B) {
	for _, size := range []int{recordBytes, 512 << 10} {
		b.Run(fmt.Sprint(size>>10, "KiB"), func(b *testing.B) {
			broker := harness.StartDev(b)
			broker.CreateTopic(topic, 1)
			client := broker.Client(kgo.DefaultProduceTopic(topic), kgo.ConsumeTopics(topic), kgo.ProducerLinger(0))
			ctx, value := b.Context(), noise(size)
			roundTrip := func() error {
				if err := client.ProduceSync(ctx, &kgo.Record{Value: value}).FirstErr(); err != nil {
					return err
				}
				return client.PollRecords(ctx, 1).Err()
			}
			timeOf(b, roundTrip) // to connect and get a producer id
			broker.Stall(harness.Size(2000, 20))
			var times []time.Duration
			for b.Loop() {
				time.Sleep(time.Duration(size) * time.Second / (4 << 20)) // Light traffic, which waits for no upload.
				times = append(times, timeOf(b, roundTrip))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileMillis(times, 50), "p50-ms")
			b.ReportMetric(percentileMillis(times, 99), "p99-ms")
			b.ReportMetric(float64(broker.PeakRSS()>>20), "peak-MiB")
		})
	}
}
