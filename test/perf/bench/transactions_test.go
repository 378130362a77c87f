//go:build integration

package bench

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/wake"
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

// BenchmarkOffsetCommitBesideTransactions times one group's OffsetCommit, alone and beside 100 producers that each
// commit one record at a time. The producers go at 5 transactions a second each, and then as fast as they can, which
// leaves no processor idle.
func BenchmarkOffsetCommitBesideTransactions(b *testing.B) {
	broker := harness.StartCluster(b, harness.Options{}).Brokers[0]
	broker.CreateTopic(topic, 12)
	admin, offsets := kadm.NewClient(broker.Client()), kadm.Offsets{}
	offsets.AddOffset(topic, 0, 0, -1)
	commitOffset := func() error { return admin.CommitAllOffsets(b.Context(), "bystander", offsets) }
	timeOf(b, commitOffset) // to find the coordinator

	value := noise(recordBytes)
	transact := func(producer *kgo.Client) error {
		return errors.Join(producer.BeginTransaction(),
			producer.ProduceSync(b.Context(), &kgo.Record{Value: value}).FirstErr(),
			producer.EndTransaction(b.Context(), kgo.TryCommit))
	}
	producers := make([]*kgo.Client, harness.Size(100, 3))
	for i := range producers {
		producers[i] = broker.Client(kgo.TransactionalID(strconv.Itoa(i)), kgo.DefaultProduceTopic(topic),
			kgo.ProducerLinger(0))
		timeOf(b, func() error { return transact(producers[i]) }) // to connect and get a producer id
	}

	for _, load := range []struct {
		name      string
		producers []*kgo.Client
		period    time.Duration
	}{{"alone", nil, 0}, {"paced", producers, 200 * time.Millisecond}, {"unpaced", producers, 0}} {
		b.Run(load.name, func(b *testing.B) {
			running, stop := context.WithCancel(b.Context())
			defer stop()
			var workers errgroup.Group
			var transactions atomic.Int64
			began := time.Now()
			for i, producer := range load.producers {
				workers.Go(func() (err error) {
					due := began.Add(load.period * time.Duration(i) / time.Duration(len(producers)))
					for err == nil && running.Err() == nil && wake.Sleep(running, time.Until(due)) {
						due, err = due.Add(load.period), transact(producer)
						transactions.Add(1)
					}
					return err
				})
			}
			var commits []time.Duration
			for b.Loop() {
				time.Sleep(5 * time.Millisecond)
				commits = append(commits, timeOf(b, commitOffset))
			}
			rate := float64(transactions.Load()) / time.Since(began).Seconds()
			stop()
			must.Succeed(b, workers.Wait())
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileMillis(commits, 50), "offset-commit-p50-ms")
			b.ReportMetric(percentileMillis(commits, 99), "offset-commit-p99-ms")
			b.ReportMetric(rate, "transactions/s")
		})
	}
}
