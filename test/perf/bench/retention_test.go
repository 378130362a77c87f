//go:build integration

package bench

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/test/harness"
)

// distantCluster has a bucket as slow to answer as S3, and no broker yet.
func distantCluster(b *testing.B) *harness.Cluster {
	cluster := harness.StartServices(b, harness.Options{Proxy: true})
	cluster.Proxy.Delay(100*time.Millisecond, 30*time.Millisecond)
	return cluster
}

// BenchmarkColdReplay has one consumer with default settings read 4 GiB from local disk, and again from the bucket
// through a broker that has just started.
func BenchmarkColdReplay(b *testing.B) {
	size := harness.Size[int64](4<<30, 8<<20)
	// The test's heap is tiny, so by default the garbage collector would run so often that it slowed the consumer down.
	defer debug.SetGCPercent(debug.SetGCPercent(1600))
	for _, partitions := range []int32{1, 16} {
		b.Run(fmt.Sprintf("partitions=%d", partitions), func(b *testing.B) {
			cluster := distantCluster(b)
			broker := cluster.AddBroker("--disk-budget", "5GiB", "--checkpoint-interval", harness.Size("10s", "100ms"))
			broker.CreateTopic(topic, partitions)
			if err := produce(b, broker, topic, size); err != nil {
				b.Fatal(err)
			}
			harness.Eventually(b, "the last checkpoint",
				func() bool { return cluster.QueryInt(`SELECT count(*) FROM journal`) == 0 })
			read := func() error { return consume(b, broker, topic, size) }
			// The first read brings back what has left the page cache.
			timeOf(b, read)
			hot := timeOf(b, read)

			var cold []time.Duration
			for b.Loop() {
				broker.Stop()
				broker.Start()
				cluster.Proxy.ResetCounts()
				cold = append(cold, timeOf(b, read))
			}
			coldRate := float64(size) / 1e3 / percentileMillis(cold, 50)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(megabytesPerSecond(size, hot), "hot-MB/s")
			b.ReportMetric(coldRate, "cold-MB/s")
			b.ReportMetric(coldRate/megabytesPerSecond(size, hot), "cold/hot")
			b.ReportMetric(float64(cluster.Proxy.Count(harness.Get, "")), "GETs")
			b.ReportMetric(float64(broker.PeakRSS())/(1<<20), "peak-MiB")
		})
	}
}

// BenchmarkManySegments times a start, and seeks to random offsets and times, in a partition of a thousand segments and
// in one of a million.
func BenchmarkManySegments(b *testing.B) {
	const seeksPerStart = 10
	starts := harness.Size(5, 1)
	for _, segments := range harness.Size([]int64{1000, 1_000_000}, []int64{100}) {
		b.Run(fmt.Sprintf("rows=%d", segments), func(b *testing.B) {
			cluster := distantCluster(b)
			// Compaction is put off, because merging would replace the rows that the benchmark is about.
			broker := cluster.AddBroker("--compaction-interval", "24h")
			broker.CreateTopic(topic, 1)
			broker.Stop()
			firstTime := addSegments(b, cluster, segments)

			var started, byOffset, byTime []time.Duration
			random := rand.New(rand.NewPCG(1, 2))
			for b.Loop() {
				for range starts {
					started = append(started, timeOf(b, func() error { broker.Start(); return nil }))
					client := broker.Client()
					for range seeksPerStart {
						byOffset = append(byOffset,
							timeOf(b, func() error { return fetchAt(b, client, random.Int64N(segments)) }))
						byTime = append(byTime,
							timeOf(b, func() error { return seekTime(b, client, firstTime, random.Int64N(segments)) }))
					}
					broker.Stop()
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileMillis(started, 50), "start-ms")
			b.ReportMetric(percentileMillis(byOffset, 50), "seek-offset-ms")
			b.ReportMetric(percentileMillis(byTime, 50), "seek-time-ms")
		})
	}
}

// addSegments gives the only partition segments of one record each, a millisecond apart and in one object. They are too
// small to need their indexes.
func addSegments(b *testing.B, cluster *harness.Cluster, segments int64) (firstTime int64) {
	const key = "segments/many.log"
	firstTime = time.Now().Add(-time.Hour).UnixMilli()
	var object []byte
	for offset := range segments {
		batch, err := record.Build(record.None, record.Anonymous(),
			record.Entry{Value: []byte("v"), Timestamp: firstTime + offset})
		if err != nil {
			b.Fatal(err)
		}
		batch.Assign(offset, 0)
		object = append(object, batch...)
	}
	size := int64(len(object))
	body, options := bytes.NewReader(object), minio.PutObjectOptions{}
	if _, err := cluster.MinIO.Client.PutObject(b.Context(), harness.BucketName, key, body, size, options); err != nil {
		b.Fatal(err)
	}
	cluster.QueryInt(`
WITH object AS (INSERT INTO objects (key, index_key, size) VALUES ($1, '', $2::bigint * $3::bigint)),
     tiered AS (UPDATE partitions SET tiered_end = $2, stable_end = $2, max_timestamp = $4::bigint + $2 - 1
                RETURNING id),
     added AS (INSERT INTO segments (partition_id, base_offset, end_offset, max_timestamp, timestamp_ceiling,
                                     object_key, position, size, index_position, index_size)
               SELECT id, n, n + 1, $4 + n, $4 + n, $1, n * $3, $3, 0, 0
                 FROM tiered, generate_series(0, $2 - 1) n RETURNING 1)
SELECT count(*) FROM added`, key, segments, size/segments, firstTime)
	return firstTime
}

func fetchAt(b *testing.B, client *kgo.Client, offset int64) error {
	described, err := client.RequestCachedMetadata(b.Context(),
		&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(topic)}}}, time.Hour)
	if err != nil {
		return err
	}
	req, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
	req.Topics = []kmsg.FetchRequestTopic{
		{Topic: topic, TopicID: described.Topics[0].TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}},
	}
	resp, err := req.RequestWith(b.Context(), client.SeedBrokers()[0])
	if err != nil {
		return err
	}
	got := resp.Topics[0].Partitions[0]
	batch, _, err := record.Next(got.RecordBatches)
	if err == nil && batch.BaseOffset() != offset {
		err = fmt.Errorf("a fetch at %d began at %d", offset, batch.BaseOffset())
	}
	return errors.Join(kerr.ErrorForCode(got.ErrorCode), err)
}

func seekTime(b *testing.B, client *kgo.Client, firstTime, offset int64) error {
	listed, err := kadm.NewClient(client).ListOffsetsAfterMilli(b.Context(), firstTime+offset, topic)
	if got, _ := listed.Lookup(topic, 0); err == nil && got.Offset != offset {
		return fmt.Errorf("a seek to the time of offset %d gave %+v", offset, got)
	}
	return err
}

// BenchmarkKeyCompaction compacts a partition in which every other key has been written twice, so that each segment of
// the first writes is rewritten.
func BenchmarkKeyCompaction(b *testing.B) {
	for _, keys := range harness.Size([]int{1_000_000, 10_000_000}, []int{1000}) {
		b.Run(fmt.Sprintf("keys=%d", keys), func(b *testing.B) {
			cluster := distantCluster(b)
			writer := cluster.NewBroker("--compaction-interval", "24h")
			compactor := cluster.NewBroker("--compaction-interval", "50ms")
			var took []time.Duration
			var peak int64
			for round := 0; b.Loop(); round++ {
				writer.Start()
				if err := produceKeys(b, writer, fmt.Sprint(topic, round), keys); err != nil {
					b.Fatal(err)
				}
				writer.Stop()
				compactor.Start()
				took = append(took, timeOf(b, func() error {
					for cluster.QueryInt(`SELECT count(*) FROM partitions WHERE clean_end < $1`, keys*3/2) > 0 {
						compactor.WaitReady()
						time.Sleep(100 * time.Millisecond)
					}
					return nil
				}))
				peak = max(peak, compactor.PeakRSS())
				compactor.Stop()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileMillis(took, 50)/1e3, "compact-s")
			b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
		})
	}
}

func produceKeys(b *testing.B, broker *harness.Broker, name string, keys int) error {
	producer := broker.Client(kgo.DefaultProduceTopic(name), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(500_000))
	defer producer.Close()
	compacted := map[string]*string{"cleanup.policy": new("compact")}
	if _, err := kadm.NewClient(producer).CreateTopic(b.Context(), 1, 1, compacted, name); err != nil {
		return err
	}
	value, outcome := noise(32), kgo.AbortingFirstErrPromise(producer)
	for _, step := range []int{1, 2} {
		for key := 0; key < keys; key += step {
			producer.Produce(b.Context(), &kgo.Record{Key: fmt.Appendf(nil, "customer-%08d", key), Value: value},
				outcome.Promise())
		}
	}
	return outcome.Err()
}
