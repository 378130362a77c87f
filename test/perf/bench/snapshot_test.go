//go:build integration

package bench

import (
	"context"
	"flag"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/test/harness"
)

var hold = flag.Duration("hold", 30*time.Second, "how long BenchmarkHeldSnapshot holds its snapshot")

// BenchmarkHeldSnapshot sends single records, up to 1,000 a second, first on their own and then while a snapshot is
// held in Postgres, as pg_dump holds one. The broker is scraped as Prometheus would. The two periods that are compared
// are the one before the snapshot and the last of it. Each lasts a minute, or a third of -hold if that is less.
func BenchmarkHeldSnapshot(b *testing.B) {
	held := harness.Size(*hold, 300*time.Millisecond)
	period := min(held/3, time.Minute)
	cluster := harness.StartCluster(b, harness.Options{})
	ctx, broker, value := b.Context(), cluster.Brokers[0], noise(recordBytes)
	broker.CreateTopic(topic, 1)
	producer := broker.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0))
	produce := func() error { return producer.ProduceSync(ctx, &kgo.Record{Value: value}).FirstErr() }
	send := func(length time.Duration) (times []time.Duration) {
		pace := time.NewTicker(time.Millisecond)
		defer pace.Stop()
		for end := time.Now().Add(length); len(times) == 0 || time.Now().Before(end); <-pace.C {
			times = append(times, timeOf(b, produce))
		}
		return times
	}
	defer scrapeAtIntervals(b, broker)()
	holder, err := pgx.Connect(ctx, cluster.PostgresURL)
	must.Succeed(b, err)
	defer holder.Close(ctx)

	send(period / 10)
	for b.Loop() {
		before := send(period)
		_, err := holder.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM journal LIMIT 1`)
		must.Succeed(b, err)
		records := len(send(held - period))
		last := send(period)
		_, err = holder.Exec(ctx, `ROLLBACK`)
		must.Succeed(b, err)

		b.ReportMetric(0, "ns/op")
		b.ReportMetric(percentileMillis(before, 50), "before-p50-ms")
		b.ReportMetric(percentileMillis(before, 99), "before-p99-ms")
		b.ReportMetric(percentileMillis(last, 50), "held-p50-ms")
		b.ReportMetric(percentileMillis(last, 99), "held-p99-ms")
		b.ReportMetric(percentileMillis(last, 50)/percentileMillis(before, 50), "held/before")
		b.ReportMetric(float64(records+len(last))/held.Seconds(), "records/s")
	}
}

// scrapeAtIntervals reads the broker's metrics every 15 s, until stop is called.
func scrapeAtIntervals(b *testing.B, broker *harness.Broker) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var scraper sync.WaitGroup
	scraper.Go(func() {
		for wake.Sleep(ctx, 15*time.Second) {
			broker.Metrics()
		}
	})
	return func() { cancel(); scraper.Wait() }
}
