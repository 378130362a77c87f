//go:build integration

package cluster

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/test/harness"
)

// BenchmarkTenThousandPartitions reports how long they take to be created and to outlive a broker, the memory that they
// need, and what they ask of an idle bucket.
func BenchmarkTenThousandPartitions(b *testing.B) {
	partitions, second := harness.Size[int32](10_000, 10), harness.Size(time.Second, 10*time.Millisecond)
	interval := 60 * second
	for b.Loop() {
		c := harness.StartCluster(b,
			harness.Options{Brokers: 3, Proxy: true, Flags: []string{"--checkpoint-interval", interval.String()}})
		producer := c.Brokers[0].Client(byHand())
		admin := kadm.NewClient(c.Brokers[0].Client())
		// awaitServing waits until each partition reports the end offset that follows so many records.
		awaitServing := func(records int64) {
			harness.Eventually(b, "every partition to serve", func() bool {
				ends, _ := admin.ListEndOffsets(harness.Context(b), "wide")
				serving := int32(0)
				ends.Each(func(end kadm.ListedOffset) {
					if end.Err == nil && end.Offset == records {
						serving++
					}
				})
				return serving == partitions
			})
		}

		began := time.Now()
		c.Brokers[0].CreateTopic("wide", partitions)
		awaitServing(0)
		b.ReportMetric(time.Since(began).Seconds(), "create-s")

		const rounds = 5
		for range rounds {
			produceToEach(b, producer, "wide", partitions)
		}
		peak := c.Brokers[2].PeakRSS()
		began = time.Now()
		c.Brokers[2].Kill()
		awaitServing(rounds)
		b.ReportMetric(time.Since(began).Seconds(), "takeover-s")
		c.Brokers[2].Start()
		awaitSpread(b, c, 3)

		// The idle time begins with the last checkpoint, and lasts longer than any default interval.
		harness.Eventually(b, "the last checkpoint", func() bool {
			time.Sleep(second)
			return c.QueryInt(`SELECT count(*) FROM partitions WHERE tiered_end < $1`, rounds) == 0
		})
		time.Sleep(5 * second)
		c.Proxy.ResetCounts()
		time.Sleep(interval + 5*second)
		requests := 0
		for _, kind := range []harness.Kind{harness.Put, harness.Get, harness.List, harness.Delete, harness.Other} {
			requests += c.Proxy.Count(kind, "")
		}
		b.ReportMetric(float64(requests), "idle-requests")
		for _, broker := range c.Brokers {
			peak = max(peak, broker.PeakRSS())
		}
		b.ReportMetric(float64(peak>>20), "peak-MiB")
	}
}
