package catalog_test

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/catalog"
)

// addOffsets stores offsets whose metadata is 4 KiB that gzip can do little with.
func addOffsets(c *brokertest.Cluster, topic model.TopicID, count int) {
	c.Exec(`
INSERT INTO group_offsets
SELECT int4send(g), $1, 0, 1, -1,
       (SELECT string_agg(sha512(int4send(g) || int4send(i)), '') FROM generate_series(1, 64) i)
  FROM generate_series(1, $2) g`, topic, count)
}

// peakHeap returns the most that the live heap grew by during work. No other test may be running.
func peakHeap(work func()) (peak int64) {
	live := func() int64 {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	defer debug.SetGCPercent(debug.SetGCPercent(25))
	runtime.GC()
	before, done := live(), make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for tick := time.Tick(time.Millisecond); ; {
			select {
			case <-done:
				return
			case <-tick:
				peak = max(peak, live()-before)
			}
		}
	})
	work()
	close(done)
	sampler.Wait()
	return max(peak, live()-before)
}

func TestOffsetsAreNeverAllInMemory(t *testing.T) {
	const offsets, limit = 8000, 20 << 20
	c := brokertest.NewCluster(t)
	w := newWriter(t, c)
	addOffsets(c, w.create("t"), offsets)
	for _, step := range []string{"a write", "a review"} {
		if peak := peakHeap(func() { must.Succeed(t, w.Save(t.Context())) }); peak > limit {
			t.Errorf("%s of %d MiB of offsets held %d MiB", step, offsets*4096>>20, peak>>20)
		}
	}
	must.Equal(t, "PUTs", 1, w.calls.Count(buckettest.Put))
	saved := must.Get(catalog.Newest(t.Context(), c.Bucket))(t).Offsets
	must.Equal(t, "offsets", offsets, len(saved))
	last := saved[offsets-1]
	must.Equal(t, "rows like the last", 1,
		c.Int(`SELECT count(*) FROM group_offsets WHERE group_id = $1 AND metadata = $2`, last.Group, last.Metadata))
}

func TestEveryChangeToAnOffsetIsNoticed(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	w := newWriter(t, c)
	c.Exec(`INSERT INTO group_offsets VALUES ('g', $1, 0, 1, -1, ''), ('h', $1, 0, 2, -1, '')`, w.create("t"))
	for i, change := range []string{
		`committed_at = now()`, `committed_offset = 3 - committed_offset`, `leader_epoch = 4`, `metadata = 'x'`,
		`group_id = group_id || metadata, metadata = ''`, `partition = 1`,
	} {
		c.Exec(`UPDATE group_offsets SET ` + change)
		must.Succeed(t, w.Save(t.Context()))
		must.Equal(t, "PUTs after "+change, i+1, w.calls.Count(buckettest.Put))
	}
}

func BenchmarkSaveLargeOffsets(b *testing.B) {
	offsets := 25_000
	if testing.Short() {
		offsets = 10
	}
	c := brokertest.NewCluster(b)
	w := newWriter(b, c)
	addOffsets(c, w.create("t"), offsets)
	var peak int64
	for b.Loop() {
		c.Exec(`UPDATE group_offsets SET committed_offset = committed_offset + 1 WHERE group_id = int4send(1)`)
		peak = max(peak, peakHeap(func() { must.Succeed(b, w.Save(b.Context())) }))
	}
	b.ReportMetric(float64(peak)/(1<<20), "peak-live-MiB")
}
