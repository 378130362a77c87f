package check_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/segment"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func start(t *testing.T, tune brokertest.Option, settings map[string]*string) (*brokertest.Broker, *kgo.Client) {
	b := brokertest.Start(t, func(c *broker.Config) {
		c.Log.CheckpointInterval, c.CompactionInterval = 10*time.Millisecond, time.Hour
	}, tune)
	client := b.Client(kgo.DefaultProduceTopic("orders"), kgo.ProducerLinger(0))
	_, err := kadm.NewClient(client).CreateTopic(t.Context(), 1, -1, settings, "orders")
	must.Succeed(t, err)
	return b, client
}

// threeSegments leaves a stopped cluster with one record in each, and their keys.
func threeSegments(t *testing.T) (*brokertest.Broker, []string) {
	b, client := start(t, func(*broker.Config) {}, nil)
	for n := range int64(3) {
		must.Succeed(t, client.ProduceSync(t.Context(), kgo.StringRecord("some value")).FirstErr())
		must.Eventually(t, "the checkpoint", func() bool { return b.Int(`SELECT tiered_end FROM partitions`) > n })
	}
	b.Stop()
	objects, err := inventory.List(t.Context(), b.Bucket, segment.SegmentsFolder)
	must.Succeed(t, err)
	return b, []string{objects[0].Key, objects[1].Key, objects[2].Key}
}

func run(t *testing.T, b *brokertest.Broker, through bucket.Bucket, deep bool) check.Report {
	t.Helper()
	store, err := metadata.OpenReadOnly(t.Context(), b.PostgresURL)
	must.Succeed(t, err)
	defer store.Close()
	report, err := check.Run(t.Context(), store, through, deep)
	must.Succeed(t, err)
	return report
}

func expect(t *testing.T, b *brokertest.Broker, deep bool, want ...string) check.Report {
	t.Helper()
	report := run(t, b, b.Bucket, deep)
	var got []string
	for _, d := range report.Damage {
		got = append(got, fmt.Sprintf("%s %s/%d %d-%d", d.Kind, d.Topic, d.Partition, d.First, d.Last))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("damage with deep=%t (-want +got):\n%s\n%+v", deep, diff, report.Damage)
	}
	return report
}

func rewrite(t *testing.T, b bucket.Bucket, key string, change func([]byte) []byte) {
	t.Helper()
	data, err := b.Get(t.Context(), key)
	must.Succeed(t, err)
	must.Succeed(t, b.Put(t.Context(), key, bucket.BytesBody(change(data))))
}

func flip(data []byte) []byte { data[len(data)-2] ^= 1; return data }

func TestDamageIsNamedAndOrphansAreNotDamage(t *testing.T) {
	b, keys := threeSegments(t)
	must.Succeed(t, b.Bucket.Put(t.Context(), "packs/unknown.log", bucket.BytesBody([]byte("x"))))
	writes := func() int { return b.Bucket.Count(buckettest.Put) + b.Bucket.Count(buckettest.Delete) }
	before := writes()
	report := expect(t, b, true)
	if len(report.Orphans) != 1 || report.Orphans[0].Object != "packs/unknown.log" || writes() != before ||
		report.VerifiedBytes != b.Int(`SELECT sum(size)::bigint FROM segments`) {
		t.Fatalf("after %d writes: %+v", writes()-before, report)
	}

	rewrite(t, b.Bucket, keys[0], flip)
	rewrite(t, b.Bucket, segment.IndexKey(keys[1]), flip)
	expect(t, b, false)
	expect(t, b, true, "corrupt orders/0 1-1", "corrupt orders/0 0-0")

	rewrite(t, b.Bucket, keys[0], func(data []byte) []byte { return data[:10] })
	must.Succeed(t, b.Bucket.Delete(t.Context(), []string{segment.IndexKey(keys[1]), keys[2]}))
	catalogs, err := catalog.Keys(t.Context(), b.Bucket)
	must.Succeed(t, err)
	must.Succeed(t, b.Bucket.Delete(t.Context(), catalogs))
	for _, deep := range []bool{false, true} {
		expect(t, b, deep, "corrupt orders/0 0-0", "missing orders/0 1-1", "missing orders/0 2-2", "missing /-1 -1--1")
	}
}

func TestAnIndexThatDisagreesWithItsRowIsCorrupt(t *testing.T) {
	b, keys := threeSegments(t)
	second := must.Get(b.Bucket.Get(t.Context(), segment.IndexKey(keys[1])))(t)
	rewrite(t, b.Bucket, segment.IndexKey(keys[0]), func([]byte) []byte { return second })
	b.Exec(`UPDATE segments SET generation = 1 WHERE end_offset = 3`)
	for _, d := range expect(t, b, true, "corrupt orders/0 0-0", "corrupt orders/0 2-2").Damage {
		must.Equal(t, "detail", "unreadable index: it describes another segment than the database does", d.Detail)
	}
}

func TestGapsAndOverlaps(t *testing.T) {
	b, _ := threeSegments(t)
	b.Exec(`UPDATE segments SET base_offset = 1 WHERE end_offset = 3`)
	expect(t, b, false, "overlap orders/0 1-1")
	b.Exec(`DELETE FROM segments WHERE end_offset <> 2; UPDATE partitions SET released_end = 5`)
	expect(t, b, false, "gap orders/0 0-0", "gap orders/0 2-2", "gap orders/0 3-4")
	b.Exec(`UPDATE partitions SET log_start = 3, released_end = 3`)
	expect(t, b, true)
}

func TestJournalObjectsAreChecked(t *testing.T) {
	b, client := start(t, func(c *broker.Config) { c.Log.CheckpointInterval, c.Log.InlineRate = time.Hour, 0 }, nil)
	must.Succeed(t, client.ProduceSync(t.Context(), kgo.StringRecord("some value")).FirstErr())
	expect(t, b, true)
	for object, err := range b.Bucket.List(t.Context(), segment.JournalFolder, "") {
		must.Succeed(t, err)
		rewrite(t, b.Bucket, object.Key, flip)
		expect(t, b, true, "corrupt orders/0 0-0")
		must.Succeed(t, b.Bucket.Delete(t.Context(), []string{object.Key}))
	}
	expect(t, b, false, "missing orders/0 0-0")
}

// Each of the check's reads waits while the jobs replace and delete what it is after.
func TestNoFalseAlarmWhileJobsRun(t *testing.T) {
	b, client := start(t, func(c *broker.Config) { c.CompactionInterval, c.GCGrace = 10*time.Millisecond, 0 },
		map[string]*string{"cleanup.policy": new("compact"), "min.cleanable.dirty.ratio": new("0")})
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	// The writer sends a record after each upload, so that the jobs always have work.
	uploaded := make(chan struct{}, 1)
	b.Bucket.After(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put {
			select {
			case uploaded <- struct{}{}:
			default:
			}
		}
		return nil
	})
	writer.Go(func() {
		for ctx.Err() == nil {
			client.ProduceSync(ctx, kgo.KeyStringRecord("key", strings.Repeat("v", 100)))
			select {
			case <-uploaded:
			case <-ctx.Done():
			}
		}
	})
	slow := buckettest.Wrap(b.Bucket)
	slow.Delay(0, 100*time.Millisecond)
	for b.Bucket.Count(buckettest.Delete) < 60 {
		if report := run(t, b, slow, true); len(report.Damage)+len(report.Orphans) > 0 {
			t.Fatalf("%+v", report)
		}
	}
}

func TestAnEmptyDatabaseIsLeftEmpty(t *testing.T) {
	c := brokertest.NewEmptyCluster(t)
	store, err := metadata.OpenReadOnly(t.Context(), c.PostgresURL)
	must.Succeed(t, err)
	defer store.Close()
	if _, err := check.Run(t.Context(), store, c.Bucket, false); err == nil ||
		!strings.Contains(err.Error(), "holds no Varve cluster") {
		t.Fatalf("got %v", err)
	}
	if tables := c.Int(`SELECT count(*) FROM pg_tables WHERE schemaname = 'public'`); tables != 0 {
		t.Fatalf("the check made %d tables", tables)
	}
}
