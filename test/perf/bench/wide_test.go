//go:build integration

package bench

import (
	"errors"
	"runtime/debug"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/recovery/recoverytest"
	"github.com/varvelog/varve/internal/recovery/replay"
	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/tiering/bucket"
)

// packedTopic is a topic that has been written straight into a bucket whose GETs take 30 ms.
type packedTopic struct {
	*harness.Cluster
	recoverytest.Topic
	bucket bucket.Bucket
	packs  int
	size   int64
}

func writePackedTopic(b *testing.B, shape recoverytest.Topic) *packedTopic {
	p := &packedTopic{Cluster: harness.StartServices(b, harness.Options{Proxy: true}), Topic: shape}
	b.Setenv("AWS_ACCESS_KEY_ID", harness.AccessKey)
	b.Setenv("AWS_SECRET_ACCESS_KEY", harness.SecretKey)
	p.bucket = must.Get(bucket.Open(b.Context(), p.BucketURL))(b)
	p.packs, p.size = shape.Write(b, p.bucket)
	p.Proxy.Delay(0, 30*time.Millisecond)
	return p
}

// serve restores the topic, and starts brokers that have nothing cached. Merging is put off, so the packs stay.
func (p *packedTopic) serve(b *testing.B, brokers int) *kgo.Client {
	if len(p.Brokers) == 0 {
		must.Get(restore.Run(b.Context(), p.PostgresURL, p.bucket))(b)
		for range brokers {
			p.NewBroker("--compaction-interval", "24h")
		}
	} else {
		for _, broker := range p.Brokers {
			broker.Stop()
		}
	}
	for _, broker := range p.Brokers {
		broker.Start()
	}
	client := p.Brokers[0].Client()
	harness.Eventually(b, "the brokers share the partitions", func() bool {
		const least = `SELECT count(*) FROM (SELECT FROM partitions GROUP BY leader HAVING count(*) >= $1) l`
		if p.QueryInt(least, p.Partitions/brokers) != int64(brokers) {
			return false
		}
		ends, err := kadm.NewClient(client).ListEndOffsets(b.Context(), recoverytest.TopicName)
		return err == nil && ends.Error() == nil
	})
	p.Proxy.ResetCounts()
	return client
}

func (p *packedTopic) consume(b *testing.B, client *kgo.Client) error {
	client.AddConsumeTopics(recoverytest.TopicName)
	defer client.Close()
	for left := int(p.End()) * p.Partitions; left > 0; {
		fetches := client.PollFetches(harness.Context(b))
		if err := fetches.Err(); err != nil {
			return err
		}
		left -= fetches.NumRecords()
	}
	return nil
}

// replay calls each for every record, as `varve replay` does.
func (p *packedTopic) replay(b *testing.B, each func() error) error {
	r, err := replay.Open(b.Context(), p.bucket, replay.Options{Topic: recoverytest.TopicName})
	if err != nil {
		return err
	}
	return r.Run(b.Context(), func(int32, record.Record) error { return each() })
}

func (p *packedTopic) gets() float64 { return float64(p.Proxy.Count(harness.Get, "packs/")) }

// BenchmarkWideReplay reads a topic of many partitions from its packs, by a consumer of three brokers and by `varve
// replay`. The light topic has 1.7 MB in 20 packs, and the heavy one 257 MB in 8. The GETs include those of indexes.
func BenchmarkWideReplay(b *testing.B) {
	// The test's heap is tiny, so by default the garbage collector would run so often that it slowed the consumer down.
	defer debug.SetGCPercent(debug.SetGCPercent(1600))
	for _, tc := range []struct {
		name  string
		shape recoverytest.Topic
	}{
		{"light", recoverytest.Topic{Partitions: 500, Checkpoints: 20, Batches: 1, ValueBytes: 100}},
		{"heavy", recoverytest.Topic{
			Partitions: 1000, Checkpoints: 2, Batches: 8, ValueBytes: 16_000, PackSegments: 250,
		}},
	} {
		b.Run(tc.name, func(b *testing.B) {
			tiny := recoverytest.Topic{Partitions: 6, Checkpoints: 1, Batches: 1}
			p := writePackedTopic(b, harness.Size(tc.shape, tiny))
			report := func(who string, took time.Duration) {
				b.ReportMetric(float64(took.Milliseconds()), who+"-ms")
				b.ReportMetric(megabytesPerSecond(p.size, took), who+"-MB/s")
				b.ReportMetric(p.gets(), who+"-GETs")
			}
			for b.Loop() {
				client := p.serve(b, harness.Size(3, 1))
				report("consumer", timeOf(b, func() error { return p.consume(b, client) }))
				p.Proxy.ResetCounts()
				report("replay", timeOf(b, func() error { return p.replay(b, func() error { return nil }) }))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(p.packs), "packs")
			b.ReportMetric(float64(p.Brokers[0].PeakRSS())/(1<<20), "peak-MiB")
		})
	}
}

// BenchmarkWideSeek looks up one time in all 5,000 partitions of a topic, through a broker that has just started.
func BenchmarkWideSeek(b *testing.B) {
	p := writePackedTopic(b, recoverytest.Topic{
		Partitions: harness.Size(5000, 6), Checkpoints: 4, Batches: 2, ValueBytes: 1000,
	})
	for b.Loop() {
		admin := kadm.NewClient(p.serve(b, 1))
		took := timeOf(b, func() error {
			offsets, err := admin.ListOffsetsAfterMilli(b.Context(), recoverytest.Timestamp(5), recoverytest.TopicName)
			offsets.Each(func(o kadm.ListedOffset) { must.Equal(b, "offset", 5, o.Offset) })
			return err
		})
		b.ReportMetric(float64(took.Milliseconds()), "seek-ms")
		b.ReportMetric(p.gets(), "GETs")
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkManyPacks times `varve replay` until its first record, and a whole restore, in a bucket of 2,000 packs that
// hold 100,000 segments.
func BenchmarkManyPacks(b *testing.B) {
	p := writePackedTopic(b, recoverytest.Topic{
		Partitions: harness.Size(1000, 6), Checkpoints: harness.Size(100, 1), Batches: 1, PackSegments: 50,
	})
	errStarted := errors.New("the first record has come")
	for b.Loop() {
		p.Proxy.ResetCounts()
		started := timeOf(b, func() error {
			if err := p.replay(b, func() error { return errStarted }); !errors.Is(err, errStarted) {
				return errors.Join(errors.New("no record came"), err)
			}
			return nil
		})
		b.ReportMetric(float64(started.Milliseconds()), "first-record-ms")
		b.ReportMetric(p.gets(), "first-record-GETs")
		emptyDatabase := p.Postgres.URL(b)
		restored := timeOf(b, func() error {
			_, err := restore.Run(b.Context(), emptyDatabase, p.bucket)
			return err
		})
		b.ReportMetric(float64(restored.Milliseconds()), "restore-ms")
	}
	b.ReportMetric(0, "ns/op")
}
