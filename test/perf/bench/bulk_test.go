//go:build integration

package bench

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/test/harness"
)

// BenchmarkBulk passes 2 GiB through a broker with default flags, in and out again. The produce time includes the
// checkpoints that run meanwhile, which upload most of the bytes a second time.
func BenchmarkBulk(b *testing.B) {
	bulkBytes := harness.Size[int64](2<<30, 8<<20)
	for _, partitions := range []int32{1, 16} {
		b.Run(fmt.Sprintf("partitions=%d", partitions), func(b *testing.B) {
			cluster := harness.StartCluster(b, harness.Options{})
			broker := cluster.Brokers[0]
			storeRate := minioPutRate(b, cluster.MinIO)

			var producing, consuming time.Duration
			rounds := 0
			for ; b.Loop(); rounds++ {
				name := fmt.Sprint(topic, rounds)
				broker.CreateTopic(name, partitions)
				producing += timeOf(b, func() error { return produce(b, broker, name, bulkBytes) })
				consuming += timeOf(b, func() error { return consume(b, broker, name, bulkBytes) })
			}

			produceRate := megabytesPerSecond(int64(rounds)*bulkBytes, producing)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(storeRate, "minio-put-MB/s")
			b.ReportMetric(produceRate, "produce-MB/s")
			b.ReportMetric(produceRate/storeRate, "produce/minio")
			b.ReportMetric(megabytesPerSecond(int64(rounds)*bulkBytes, consuming), "consume-MB/s")
			b.ReportMetric(float64(broker.PeakRSS())/(1<<20), "peak-MiB")
		})
	}
}

func megabytesPerSecond(size int64, took time.Duration) float64 {
	return float64(size) / 1e6 / took.Seconds()
}

// minioPutRate measures the store alone at its best: large, overlapping, unhashed PUTs.
func minioPutRate(b *testing.B, store *harness.MinIO) float64 {
	const objectBytes, inFlight = 8 << 20, 4
	objects := harness.Size[int64](64, 1)
	data := noise(objectBytes)
	took := timeOf(b, func() error {
		uploads, ctx := errgroup.WithContext(b.Context())
		uploads.SetLimit(inFlight)
		for i := range objects {
			uploads.Go(func() error {
				_, err := store.Client.PutObject(ctx, harness.BucketName, fmt.Sprint("baseline/", i),
					bytes.NewReader(data), objectBytes, minio.PutObjectOptions{DisableContentSha256: true})
				return err
			})
		}
		return uploads.Wait()
	})
	return megabytesPerSecond(objects*objectBytes, took)
}

// produce sends size bytes of values as fast as an idempotent producer can.
func produce(b *testing.B, broker *harness.Broker, name string, size int64) error {
	producer := broker.Client(
		kgo.DefaultProduceTopic(name),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(64<<20/recordBytes))
	defer producer.Close()
	ctx, fail := context.WithCancelCause(b.Context())
	defer fail(nil)
	onAnswer := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(err)
		}
	}
	values := noise(16 << 20)
	for sent := int64(0); sent < size && ctx.Err() == nil; sent += recordBytes {
		producer.Produce(ctx, &kgo.Record{Value: values[sent%int64(len(values)):][:recordBytes]}, onAnswer)
	}
	_ = producer.Flush(ctx) // fails only with ctx
	return context.Cause(ctx)
}

// consume reads size bytes of values from the start of a topic.
func consume(b *testing.B, broker *harness.Broker, name string, size int64) error {
	consumer := broker.Client(kgo.ConsumeTopics(name))
	defer consumer.Close()
	for size > 0 {
		fetches := consumer.PollFetches(harness.Context(b))
		if err := fetches.Err(); err != nil {
			return err
		}
		size -= int64(fetches.NumRecords()) * recordBytes
	}
	return nil
}
