//go:build integration

package cluster

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

// longestWait writes 5 MB/s across a topic for that long, and returns the longest that a record took from when it was
// due until a consumer had it.
func longestWait(
	t testing.TB,
	c *harness.Cluster,
	topic string,
	partitions int,
	length time.Duration,
) (longest time.Duration) {
	const recordBytes, interval = 10_000, 2 * time.Millisecond
	count := int(length / interval)
	producer := c.Brokers[0].Client(byHand(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	began := time.Now()
	consumer := c.Brokers[0].Client(kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
	ctx, cancel := context.WithTimeout(t.Context(), length+harness.Timeout)
	defer cancel()

	var producing sync.WaitGroup
	defer producing.Wait()
	producing.Go(func() {
		value := make([]byte, recordBytes)
		for i := range count {
			due := began.Add(time.Duration(i) * interval)
			time.Sleep(time.Until(due))
			producer.Produce(ctx,
				&kgo.Record{Topic: topic, Partition: int32(i % partitions), Value: value, Timestamp: due}, nil)
		}
	})
	for read := 0; read < count; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", read, count, err)
		}
		for record := range fetches.RecordsAll() {
			longest, read = max(longest, time.Since(record.Timestamp)), read+1
		}
	}
	return longest
}

func TestBucketOutageIsRiddenOutAndLoggedOnce(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{Proxy: true, Flags: []string{"--checkpoint-interval", "200ms"}})
	broker := c.Brokers[0]
	broker.CreateTopic("events", 3)
	c.Proxy.SetDown(true)
	longestWait(t, c, "events", 3, 3*time.Second)
	harness.Eventually(t, "many refusals", func() bool { return c.Proxy.Count(harness.List, "") >= 10 })
	if n := strings.Count(broker.Log(), "service=bucket error="); n != 1 {
		t.Errorf("the outage was logged %d times, want once", n)
	}
	c.Proxy.SetDown(false)
	harness.Eventually(t, "checkpoints to catch up",
		func() bool { return c.QueryInt(`SELECT count(*) FROM journal`) == 0 })
	requireLog(t, broker, "the service works again")
}

// BenchmarkBucketOutage reports the longest wait of a record in a minute with no bucket, which either refuses each
// request or answers none.
func BenchmarkBucketOutage(b *testing.B) {
	for name, cut := range map[string]func(*harness.Cluster){
		"refusing": func(c *harness.Cluster) { c.Proxy.SetDown(true) },
		"silent":   func(c *harness.Cluster) { c.MinIO.Pause() },
	} {
		b.Run(name, func(b *testing.B) {
			var longest time.Duration
			for b.Loop() {
				// Checkpoints must fall due within the outage.
				c := harness.StartCluster(b,
					harness.Options{Brokers: 3, Proxy: true, Flags: []string{"--checkpoint-interval", "10s"}})
				c.Brokers[0].CreateTopic("events", 12)
				cut(c)
				longest = max(longest, longestWait(b, c, "events", 12, harness.Size(time.Minute, time.Second)))
			}
			b.ReportMetric(float64(longest.Milliseconds()), "stall-ms")
		})
	}
}
