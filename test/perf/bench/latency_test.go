//go:build integration

package bench

import (
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

const (
	topic       = "bench"
	recordBytes = 1 << 10
)

// BenchmarkLightAcknowledgement sends single records, about 100 a second, with the bucket 100 ms away. Each alternates
// with a bare commit of as many bytes on the same Postgres, so that both see the same machine.
func BenchmarkLightAcknowledgement(b *testing.B) {
	cluster := harness.StartCluster(b, harness.Options{Proxy: true, Flags: []string{"--checkpoint-interval", "2s"}})
	cluster.Proxy.Delay(100*time.Millisecond, 100*time.Millisecond)
	cluster.Brokers[0].CreateTopic(topic, 1)
	producer := cluster.Brokers[0].Client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0))

	ctx, value := b.Context(), noise(recordBytes)
	bare, err := pgx.Connect(ctx, cluster.Postgres.URL(b))
	if err != nil {
		b.Fatal(err)
	}
	defer bare.Close(ctx)
	if _, err := bare.Exec(ctx, "CREATE TABLE bare (data bytea)"); err != nil {
		b.Fatal(err)
	}
	commit := func() error {
		_, err := bare.Exec(ctx, "INSERT INTO bare VALUES ($1)", value)
		return err
	}
	produce := func() error { return producer.ProduceSync(ctx, &kgo.Record{Value: value}).FirstErr() }

	timeOf(b, commit)  // to prepare the statement
	timeOf(b, produce) // to connect and get a producer id
	cluster.Proxy.ResetCounts()
	var commits, acknowledgements []time.Duration
	for b.Loop() {
		const pause = 4 * time.Millisecond
		time.Sleep(pause)
		commits = append(commits, timeOf(b, commit))
		time.Sleep(pause)
		acknowledgements = append(acknowledgements, timeOf(b, produce))
	}

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentileMillis(commits, 50), "commit-p50-ms")
	b.ReportMetric(percentileMillis(acknowledgements, 50), "ack-p50-ms")
	b.ReportMetric(percentileMillis(acknowledgements, 99), "ack-p99-ms")
	b.ReportMetric(percentileMillis(acknowledgements, 50)/percentileMillis(commits, 50), "ack/commit")
	journalPuts := cluster.Proxy.Count(harness.Put, "journal-objects/")
	b.ReportMetric(float64(journalPuts), "journal-PUTs")
	b.ReportMetric(float64(cluster.Proxy.Count(harness.Put, "")-journalPuts), "checkpoint-PUTs")
}

func timeOf(b *testing.B, work func() error) time.Duration {
	b.Helper()
	began := time.Now()
	if err := work(); err != nil {
		b.Fatal(err)
	}
	return time.Since(began)
}

func percentileMillis(times []time.Duration, percent int) float64 {
	slices.Sort(times)
	return times[len(times)*percent/100].Seconds() * 1000
}

// noise returns bytes that nothing can compress.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}
