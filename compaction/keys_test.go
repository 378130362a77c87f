package compaction_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/compaction"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/compaction/rewrite"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/segment"
)

func (r *fixture) createTable(settings ...string) {
	r.create("table", 1, append([]string{"cleanup.policy=compact", "min.cleanable.dirty.ratio=0"}, settings...)...)
}

func oneSegmentAtATime(c *compaction.Config) { c.SegmentBytes = 1 }

// newBatch returns a batch of another session, for a test that makes its rewrites step by step.
func (r *fixture) newBatch(segmentBytes int64) *rewrite.Batch {
	w := r.newWorker()
	batch := (&rewrite.Rewriter{
		Writer:     segment.Writer{Bucket: w.calls, Keys: segment.NewKeys(w.session.ID())},
		Compaction: w.stores.Compaction, Limits: plan.Limits{SegmentBytes: segmentBytes},
		CheckBinding: func(context.Context) error { return nil },
		Throttle:     rewrite.Throttle{Busy: func() bool { return false }},
	}).NewBatch()
	r.t.Cleanup(batch.Close)
	return batch
}

func TestCompactionKeepsOffsetsAndCodecs(t *testing.T) {
	r := newFixture(t)
	r.createTable()
	var want []string
	for codec := record.None; codec <= record.Zstd; codec++ {
		r.produce(
			"table",
			must.Get(
				record.Build(codec, record.Anonymous(), entries(time.Now(), "shared=old", codec.String()+"=v")...),
			)(
				t,
			),
		)
		want = append(want, fmt.Sprintf("%d:%s=v", 2*codec+1, codec))
	}
	r.write("table", "shared=new")
	r.run(r.Rewrite)
	r.expect("table", append(want, "10:shared=new")...)
	records, _, err := decode(fetch(r.conn, "table", 0, 0, 1<<20), 0)
	for i, got := range must.Get(records, err)(t)[:len(want)] {
		must.Equal(t, "codec", uint8(i), got.Attrs.CompressionType())
	}
	must.Equal(t, "generation", 1, r.indexes()[0].Generation)
}

func TestMoreKeysThanFitMeansMorePasses(t *testing.T) {
	r := newFixture(t, func(c *compaction.Config) { c.KeyBytes = 64 << 10 })
	r.createTable("min.cleanable.dirty.ratio=0.9")
	const keys = 4000
	var pairs, want []string
	for i := range 2 * keys {
		if pairs = append(pairs, fmt.Sprintf("%d=%d", i%keys, i)); i >= keys {
			want = append(want, fmt.Sprintf("%d:%s", i, pairs[i]))
		}
	}
	r.write("table", pairs...)
	passes := 0
	for ; r.Int(`SELECT clean_end FROM partitions`) < 2*keys && passes < 50; passes++ {
		r.run(r.Rewrite)
	}
	if passes < 3 {
		t.Errorf("%d keys went through a map of 64 KiB in %d passes", keys, passes)
	}
	r.expect("table", want...)
}

func TestTombstonesGoInALaterPassAfterTheirRetention(t *testing.T) {
	r := newFixture(t)
	r.createTable("delete.retention.ms=3600000")
	// The clock starts at the first pass, however old the record is.
	r.produce("table", r.batch(time.Now().Add(-48*time.Hour), "a=1", "a", "empty=", "b=1"))
	r.checkpoint()
	r.pass(48 * time.Hour)
	r.run(r.Rewrite, r.Rewrite)
	r.pass(40 * time.Minute)
	r.write("table", "b", "c=1")
	r.run(r.Rewrite)
	r.expect("table", "1:a", "2:empty=", "4:b", "5:c=1")

	r.pass(40 * time.Minute)
	r.run(r.Rewrite)
	r.expect("table", "2:empty=", "4:b", "5:c=1")
	r.pass(40 * time.Minute)
	r.run(r.Rewrite)
	r.expect("table", "2:empty=", "5:c=1")
}

// Race: key compaction resurrects a value, here by being killed between the segment with the value and the one with its
// tombstone.
func TestAKilledPassResurrectsNothing(t *testing.T) {
	t.Parallel()
	for puts := range 4 {
		t.Run(fmt.Sprint("after ", puts, " PUTs"), func(t *testing.T) {
			r := newFixture(t, oneSegmentAtATime)
			r.createTable("delete.retention.ms=0")
			r.write("table", "a=1", "b=1")
			r.write("table", "c=1", "a", "c=2")
			r.calls.Before(func(_ context.Context, call buckettest.Call) error {
				if call.Op == buckettest.Put && r.calls.Count(buckettest.Put) > puts {
					return errors.New("killed")
				}
				return nil
			})
			for range 2 {
				if r.Rewrite(t.Context()) == nil {
					t.Fatal("the pass was not interrupted")
				}
			}
			got := r.read("table", 0)
			must.Equal(t, "the end of the log", []string{"2:c=1", "3:a", "4:c=2"}, got[len(got)-3:])

			r.calls.Before(nil)
			r.run(r.Rewrite, r.Rewrite, r.Collect)
			r.expect("table", "1:b=1", "4:c=2")
			must.Equal(t, "objects", int(2*r.Int(`SELECT count(*) FROM objects`)), len(r.keys("segments/")))
		})
	}
}

// Race: key compaction resurrects a value, here because the rewrite that removes it loses its swap, and a later one
// removes its tombstone all the same. That one is in the same pack, or large enough for an object of its own.
func TestALostRewriteStopsThoseAfterIt(t *testing.T) {
	t.Parallel()
	for name, padding := range map[string]int{"in one pack": 1, "in its own object": 5000} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			r.createTable()
			r.write("table", "a=1", "b=1")
			r.write("table", "a", "c="+strings.Repeat("x", padding))
			state := must.Get(r.stores.Compaction.PartitionStates(t.Context(), []int64{1}))(t)[0]
			rows := must.Get(r.stores.Compaction.DatedSegmentsFrom(t.Context(), 1, 0, 2))(t)
			batch := r.newBatch(4000)
			withoutA := func(b record.Batch) (record.Batch, error) {
				return b.Filter(func(r record.Record) bool { return string(r.Key) != "a" })
			}
			must.Succeed(t, batch.Replace(t.Context(), state, rows[:1], withoutA))

			must.Succeed(t, r.stores.Compaction.MarkUnused(t.Context(), []string{rows[0].ObjectKey}))
			r.pass(time.Hour)
			r.run(r.newWorker().Merge)
			if err := batch.Replace(t.Context(), state, rows[1:], withoutA); !errors.Is(err, rewrite.ErrOutOfOrder) {
				must.Succeed(t, errors.Join(err, batch.Flush(t.Context())))
			}
			must.Equal(t, "the partition has lost", true, batch.Lost(1))
			must.Equal(t, "records", []string{"0:a=1", "1:b=1", "2:a"}, r.read("table", 0)[:3])
		})
	}
}

// Race: key compaction resurrects a value, here from the leader's local disk.
func TestHotCopiesOfCompactedRecordsAreNotServed(t *testing.T) {
	r := newFixture(t)
	r.createTable("delete.retention.ms=0")
	r.write("table", "a=1", "a", "b=1")
	r.run(r.Rewrite, r.Rewrite)
	must.Equal(t, "records", []string{"2:b=1"}, r.read("table", 0))

	r.write("table", "c=1")
	r.Exec(`WITH next AS (UPDATE cluster SET layout_version = layout_version + 1 RETURNING layout_version)
	        UPDATE topics SET overrides = '{}', layout_version = (TABLE next)`)
	must.Equal(t, "records once the topic is no longer compacted", []string{"2:b=1", "3:c=1"}, r.read("table", 0))
}

// Race: key compaction takes a record for committed because its abort marker is still hot.
func TestARecordWhoseAbortIsStillHotReplacesNothing(t *testing.T) {
	r := newFixture(t)
	r.createTable()
	r.write("table", "a=committed")
	producer := r.transactor("undecided")
	r.transaction(producer, "table", "a=aborted")
	r.write("table", "b=1")
	resume := make(chan struct{})
	r.Bucket.Before(func(ctx context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put && ctx.Value(r) == nil {
			select {
			case <-resume:
			case <-ctx.Done():
			}
		}
		return nil
	})
	r.end(producer, "table", kgo.TryAbort)
	must.Get(0, r.Rewrite(context.WithValue(t.Context(), r, "the jobs")))(t)
	must.Equal(t, "checkpointed aborts", 0, r.Int(`SELECT count(*) FROM aborts`))
	close(resume)
	r.checkpoint()
	r.expect("table", "0:a=committed", "2:b=1")

	r.run(r.Rewrite, r.Collect)
	r.expect("table", "0:a=committed", "2:b=1")
	must.Equal(t, "aborted bytes in the bucket", false, r.bucketHolds("aborted"))
}

func (r *fixture) markers(topic string) (offsets []int64) {
	r.restart()
	for offset, end := int64(0), int64(1); offset < end; {
		p := fetch(r.conn, topic, 0, offset, 1)
		batch, _, err := record.Next(p.RecordBatches)
		if must.Get(batch, err)(r.t).IsControl() {
			offsets = append(offsets, batch.BaseOffset())
		}
		offset, end = batch.EndOffset(), p.HighWatermark
	}
	return offsets
}

func TestMarkersOutliveTheirRecords(t *testing.T) {
	r := newFixture(t)
	r.createTable("delete.retention.ms=0")
	producer := r.transactor("writer")
	for _, tx := range []struct {
		pair string
		end  kgo.TransactionEndTry
	}{
		{"a=1", kgo.TryCommit},
		{"a=2", kgo.TryAbort},
		{"b=1", kgo.TryCommit},
		{"b=2", kgo.TryCommit},
		{"b=3", kgo.TryAbort},
	} {
		r.transaction(producer, "table", tx.pair)
		r.end(producer, "table", tx.end)
	}
	r.checkpoint()
	r.run(r.Rewrite, r.Rewrite)
	must.Equal(t, "markers after the first pass", []int64{1, 3, 5, 7, 9}, r.markers("table"))
	r.expect("table", "0:a=1", "6:b=2")

	r.pass(time.Minute)
	r.run(r.Rewrite)
	must.Equal(t, "markers with records, and the last", []int64{1, 7, 9}, r.markers("table"))
	r.expect("table", "0:a=1", "6:b=2")
	must.Equal(t, "aborts in Postgres", 1, r.Int(`SELECT count(*) FROM aborts`))
	must.Equal(
		t,
		"aborts in the index",
		must.Get(r.stores.Segments.Aborts(t.Context(), 1, 0, 10))(t),
		r.indexes()[0].Aborts,
	)
}

func TestAReaderReachesTheEndThroughEmptySegments(t *testing.T) {
	r := newFixture(t, oneSegmentAtATime)
	r.createTable("delete.retention.ms=0")
	for _, pair := range []string{"a=1", "a=2", "a=3", "a"} {
		r.write("table", pair)
	}
	r.run(r.Rewrite, r.Rewrite)
	must.Equal(t, "empty segments", 3, r.Int(`SELECT count(*) FROM segments WHERE size = 0`))
	r.expect("table", "3:a")
}

func TestAPassGoesOnWhenRetentionTakesItsInput(t *testing.T) {
	r := newFixture(t)
	r.createTable("cleanup.policy=compact,delete")
	r.write("table", "a=1")
	r.write("table", "b=1")
	r.write("table", "b=2")
	expire := sync.OnceFunc(func() {
		must.Get(r.deleteRecords("table", 0, 1))(t)
		r.run(r.newWorker().Expire)
	})
	r.calls.After(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put {
			expire()
		}
		return nil
	})
	r.run(r.Rewrite)
	r.expect("table", "2:b=2")
}

func TestAnIdleClusterSendsTheBucketNothing(t *testing.T) {
	r := newFixture(t)
	r.createTable()
	r.write("table", "a=1", "a", "b=1")
	all := []func(context.Context) error{r.Expire, r.Rewrite, r.Collect, r.SweepOrphans}
	r.run(all...)
	before := len(r.calls.Calls())
	r.pass(time.Hour)
	r.run(append(all, all...)...)
	must.Equal(t, "calls", []buckettest.Call{}, r.calls.Calls()[before:])
	brokertest.Eventually(
		t,
		"the partition is no longer due",
		func() bool { return len(must.Get(r.stores.Compaction.DuePartitions(t.Context(), 0, 10))(t)) == 0 },
	)
}

// Race: a rewrite drops an abort between the read of its records and the look-up of its aborts.
func TestAReaderWithNoLeaderNeverGetsAbortedRecordsWithoutTheirAbort(t *testing.T) {
	r := newFixture(t)
	r.createTable("delete.retention.ms=0")
	producer := r.transactor("writer")
	r.transaction(producer, "table", "a=aborted")
	r.end(producer, "table", kgo.TryAbort)
	r.write("table", "b=1")
	r.Stop()

	reader := cold.NewReader(r.stores.Segments, r.Bucket, 1<<20, metrics.New().Log)
	defer reader.Close()
	firstBatch := func() (offset int64, aborts int) {
		found := must.Get(reader.ReadWithAborts(t.Context(), cold.Span{Partition: 1, End: 3}, 1))(t)
		defer found.Release()
		return record.Batch(found.Chunks[0]).BaseOffset(), len(found.Aborts)
	}
	if offset, aborts := firstBatch(); offset != 0 || aborts != 1 {
		t.Fatalf("before key compaction: offset %d with %d aborts", offset, aborts)
	}
	// The reader still has the old rows and blocks in its cache.
	r.run(r.Rewrite, r.Rewrite)
	r.pass(time.Minute)
	r.run(r.Rewrite)
	if offset, aborts := firstBatch(); offset != 2 || aborts != 0 {
		t.Errorf("after key compaction: offset %d with %d aborts", offset, aborts)
	}
}
