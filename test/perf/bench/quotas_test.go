//go:build integration

package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/test/harness"
)

// BenchmarkQuotas has one client id write and read as fast as it may, and times a neighbour's records before and
// meanwhile. One iteration takes 20 s.
func BenchmarkQuotas(b *testing.B) {
	const produceRate, fetchRate = 2 << 20, 1 << 20
	second := harness.Size(time.Second, 20*time.Millisecond)
	settling, span := 3*second, 20*second
	broker := harness.StartDev(b)
	broker.CreateTopic(topic, 1)
	broker.CreateTopic("neighbour", 1)
	neighbour := broker.Client(kgo.DefaultProduceTopic("neighbour"), kgo.ProducerLinger(0))
	set := kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "client-id", Name: new("greedy")}},
		Ops: []kmsg.AlterClientQuotasRequestEntryOp{
			{Key: "producer_byte_rate", Value: produceRate},
			{Key: "consumer_byte_rate", Value: fetchRate},
		},
	}}}
	if resp, err := set.RequestWith(b.Context(), neighbour); err != nil || resp.Entries[0].ErrorCode != 0 {
		b.Fatal(resp, err)
	}
	value := noise(16 << 10)
	timeNeighbour := func(span time.Duration) (times []time.Duration) {
		for began := time.Now(); time.Since(began) < span; time.Sleep(10 * time.Millisecond) {
			times = append(
				times,
				timeOf(b,
					func() error { return neighbour.ProduceSync(b.Context(), &kgo.Record{Value: value}).FirstErr() }),
			)
		}
		return times
	}
	alone := timeNeighbour(settling)

	producer := broker.Client(kgo.ClientID("greedy"), kgo.DefaultProduceTopic(topic), kgo.MaxBufferedRecords(256),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	consumer := broker.Client(kgo.ClientID("greedy"), kgo.ConsumeTopics(topic))
	var produced, fetched atomic.Int64
	var greedy sync.WaitGroup
	ctx, stop := context.WithCancel(b.Context())
	defer greedy.Wait()
	defer stop()
	greedy.Go(func() {
		for ctx.Err() == nil {
			producer.Produce(ctx, &kgo.Record{Value: value}, func(_ *kgo.Record, err error) {
				if err == nil {
					produced.Add(int64(len(value)))
				}
			})
		}
	})
	greedy.Go(func() {
		for ctx.Err() == nil {
			fetched.Add(int64(consumer.PollFetches(ctx).NumRecords() * len(value)))
		}
	})
	time.Sleep(settling)
	produced.Store(0)
	fetched.Store(0)
	var beside []time.Duration
	for b.Loop() {
		beside = append(beside, timeNeighbour(span)...)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(produced.Load())/b.Elapsed().Seconds()/produceRate, "produced/quota")
	b.ReportMetric(float64(fetched.Load())/b.Elapsed().Seconds()/fetchRate, "fetched/quota")
	b.ReportMetric(percentileMillis(alone, 50), "neighbour-alone-p50-ms")
	b.ReportMetric(percentileMillis(beside, 50), "neighbour-beside-p50-ms")
}
