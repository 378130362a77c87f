//go:build integration

package bench

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/varvelog/varve/test/harness"
)

// BenchmarkSmallTransaction writes a record to each of three partitions on three brokers, with the bucket 100 ms away.
// Both times count from the transaction's beginning: to its commit's answer, and until a read_committed consumer has it
// all.
func BenchmarkSmallTransaction(b *testing.B) {
	const partitions = 3
	cluster := harness.StartCluster(b,
		harness.Options{Brokers: partitions, Proxy: true, Flags: []string{"--checkpoint-interval", "2s"}})
	cluster.Proxy.Delay(100*time.Millisecond, 100*time.Millisecond)
	protocols := map[string]*kversion.Versions{"classic": kversion.V3_6_0(), "v2": kversion.Stable()}
	for protocol, versions := range protocols {
		b.Run(protocol, func(b *testing.B) {
			ctx, first := b.Context(), cluster.Brokers[0]
			first.CreateTopic(protocol, partitions)
			producer := first.Client(kgo.TransactionalID(protocol), kgo.MaxVersions(versions),
				kgo.DefaultProduceTopic(protocol), kgo.RecordPartitioner(kgo.ManualPartitioner()),
				kgo.ProducerLinger(0))
			consumer := first.Client(kgo.ConsumeTopics(protocol), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			transact := func() error {
				records := make([]*kgo.Record, partitions)
				for i := range records {
					records[i] = &kgo.Record{Partition: int32(i), Value: noise(recordBytes)}
				}
				return errors.Join(producer.BeginTransaction(), producer.ProduceSync(ctx, records...).FirstErr(),
					producer.EndTransaction(ctx, kgo.TryCommit))
			}
			read := func() (err error) {
				for count := 0; count < partitions && err == nil; {
					fetches := consumer.PollFetches(ctx)
					count, err = count+fetches.NumRecords(), fetches.Err()
				}
				return err
			}

			timeOf(b, transact) // to connect and get a producer id
			timeOf(b, read)
			var committed, visible []time.Duration
			for b.Loop() {
				time.Sleep(20 * time.Millisecond)
				took := timeOf(b, transact)
				committed, visible = append(committed, took), append(visible, took+timeOf(b, read))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileMillis(committed, 50), "commit-p50-ms")
			b.ReportMetric(percentileMillis(committed, 99), "commit-p99-ms")
			b.ReportMetric(percentileMillis(visible, 50), "visible-p50-ms")
			b.ReportMetric(percentileMillis(visible, 99), "visible-p99-ms")
		})
	}
}
