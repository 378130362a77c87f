package compaction_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

// writeSegments gives partition 0 that many segments, and returns their records.
func (r *fixture) writeSegments(topic string, segments int, value string) (records []string) {
	for i := range segments {
		r.write(topic, "k="+value)
		records = append(records, fmt.Sprintf("%d:k=%s", i, value))
	}
	return records
}

// writePacks makes packs that each hold a segment of partitions 0 to 2.
func (r *fixture) writePacks(topic string, packs int) {
	for i := range packs {
		batch := r.batch(time.Now(), fmt.Sprint("k=", i))
		r.Stop()
		r.attach(r.Start(func(c *broker.Config) { c.Log.CheckpointInterval = time.Hour }))
		r.produce(topic, batch, batch, batch)
	}
	r.Stop()
	r.attach(r.Start())
}

func TestMergingCarriesOverWhatARestoreNeeds(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	want := r.writeSegments("events", 8, "v")
	producer := r.transactor("writer")
	r.transaction(producer, "events", "k=aborted")
	r.end(producer, "events", kgo.TryAbort)
	r.checkpoint() // A crash during the marker's upload would leave an orphan.
	r.restart()
	r.transaction(r.transactor("slow"), "events", "k=open")
	r.checkpoint()
	before := r.indexes()
	last := before[len(before)-1]

	r.run(r.Rewrite, r.Collect)
	after := r.indexes()
	must.Equal(t, "objects", 2, len(r.keys(segment.SegmentsFolder)))
	header := last.Header
	header.Base, header.Size = 0, r.Int(`SELECT size FROM segments`)
	must.Equal(t, "header", header, after[0].Header)
	must.Equal(t, "open transactions", []int64{10}, []int64{after[0].Open[0].FirstOffset})
	must.Equal(t, "aborts", must.Get(r.stores.Segments.Aborts(t.Context(), 1, 0, 11))(t), after[0].Aborts)
	r.expect("events", want...)
}

func TestSeeksByTimeSurviveRewrites(t *testing.T) {
	r := newFixture(t, oneSegmentAtATime)
	r.createTable()
	first := time.Now().Add(-time.Hour)
	for i, key := range []string{"a", "b", "c", "b", "d"} {
		r.produce("table", r.batch(first.Add(time.Duration([]int{1, 9, 3, 2, 5}[i])*time.Second), key+"=v"))
		r.checkpoint()
	}
	r.run(r.Rewrite)
	r.expect("table", "0:a=v", "2:c=v", "3:b=v", "4:d=v")
	for seconds, want := range map[int]int64{0: 0, 2: 2, 4: 4, 6: 5} {
		at := first.Add(time.Duration(seconds) * time.Second).UnixMilli()
		got, _ := must.Get(r.admin.ListOffsetsAfterMilli(t.Context(), at, "table"))(
			t,
		).Lookup("table", 0)
		must.Equal(t, fmt.Sprint("the offset at second ", seconds), want, got.Offset)
	}
	newest, _ := must.Get(r.admin.ListMaxTimestampOffsets(t.Context(), "table"))(t).Lookup("table", 0)
	must.Equal(t, "the offset with the largest timestamp", 4, newest.Offset)
}

func TestALargeMergeGoesThroughLocalDisk(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	want := r.writeSegments("events", 9, strings.Repeat("x", 600_000))
	r.pass(time.Hour)
	r.run(r.Rewrite, r.Collect)
	must.Equal(t, "blocks", 9, len(r.indexes()[0].Blocks))
	r.restart()
	must.Equal(t, "the records are the same", true, slices.Equal(want, r.read("events", 0)))
}

func TestARepackReadsEachPackOnce(t *testing.T) {
	r := newFixture(t)
	r.create("events", 3)
	r.writePacks("events", 2)
	packs := r.keys(segment.PacksFolder)
	r.run(r.Repack, r.Rewrite)
	must.Equal(t, "calls before the packs are due", 0, len(r.calls.Calls()))

	r.pass(time.Hour)
	r.run(r.Repack, r.Collect)
	var read []string
	for _, call := range r.calls.Calls() {
		if call.Op == buckettest.Read {
			read = append(read, call.Key)
		}
	}
	must.Equal(t, "GETs", packs, slices.Sorted(slices.Values(read)))
	must.Equal(t, "packs", nil, r.keys(segment.PacksFolder))
	r.expect("events", "0:k=0", "1:k=1")
	must.Equal(t, "partition 2", []string{"0:k=0", "1:k=1"}, r.read("events", 2))
}

func TestDamageInAPackHoldsBackOnlyItsOwnPartition(t *testing.T) {
	r := newFixture(t)
	r.create("events", 3)
	r.writePacks("events", 1)
	key := r.keys(segment.PacksFolder)[1]
	intact := must.Get(r.Bucket.Get(t.Context(), key))(t)
	damaged := slices.Clone(intact)
	damaged[len(damaged)-2]++
	r.put(key, damaged)
	r.pass(time.Hour)
	r.run(r.Repack, r.Collect)
	must.Equal(t, "segments left in the pack", 1, r.Int(`SELECT count(*) FROM segments WHERE object_key = $1`, key))
	calls := len(r.calls.Calls())
	r.run(r.Repack)
	must.Equal(t, "calls while the pack is set aside", calls, len(r.calls.Calls()))

	r.put(key, intact)
	r.pass(time.Hour)
	r.run(r.Repack, r.Collect)
	must.Equal(t, "packs", nil, r.keys(segment.PacksFolder))
}

func TestMergingGoesAroundAMissingObject(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	r.writeSegments("events", 10, "v")
	must.Get(0, r.Bucket.Delete(t.Context(), r.keys(segment.SegmentsFolder)[3:4]))(t)
	r.run(r.Rewrite, r.Rewrite)
	must.Equal(t, "segments", 3, r.Int(`SELECT count(*) FROM segments`))
	r.checkRows()
}

// Race: an object goes between a reader's look-up and its GET.
func TestAReaderThatLosesItsObjectLooksAgain(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	want := r.writeSegments("events", 8, "v")
	r.restart()
	merge := sync.OnceValue(func() error {
		ctx := context.WithValue(t.Context(), r, "the jobs")
		return errors.Join(r.Rewrite(ctx), r.Collect(ctx))
	})
	r.Bucket.Before(func(ctx context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Read && ctx.Value(r) == nil {
			return merge()
		}
		return nil
	})
	must.Equal(t, "records", want, r.read("events", 0))
	must.Equal(t, "objects", 2, len(r.keys(segment.SegmentsFolder)))
}

// Race: a writer that knows that its swap lost queues its own objects for deletion.
func TestALostSwapChangesNothingAndDeletesItsObjects(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	want := r.writeSegments("events", 8, "v")
	expire := sync.OnceFunc(func() {
		must.Get(r.deleteRecords("events", 0, 1))(t)
		r.run(r.Expire)
	})
	r.calls.After(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put {
			expire()
		}
		return nil
	})
	r.run(r.Rewrite, r.Collect)
	must.Equal(t, "PUTs", 2, r.calls.Count(buckettest.Put))
	must.Equal(t, "objects", 2*7, len(r.keys(segment.SegmentsFolder)))
	r.expect("events", want[1:]...)
}

func TestARepeatedSwapReportsThatItWon(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	r.writeSegments("events", 2, "v")
	swap := model.Swap{
		Inputs: must.Get(r.stores.Compaction.DatedSegmentsFrom(t.Context(), 1, 0, plan.MaxInputs))(t),
		Output: model.Segment{
			Partition: 1,
			End:       2,
			ObjectKey: "new.log",
		}, Object: model.Object{Key: "new.log", IndexKey: "new.index"},
	}
	for range 2 {
		must.Equal(
			t,
			"won",
			[]bool{true},
			must.Get(r.stores.Compaction.SwapSegments(t.Context(), []model.Swap{swap}))(t),
		)
	}
	must.Equal(t, "garbage", 4, r.Int(`SELECT count(*) FROM garbage`))
	r.checkRows()
}

func TestAClaimEndsWithItsSession(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	r.writeSegments("events", 8, "v")
	other := r.newWorker()
	claimed := false
	must.Succeed(t, other.stores.Jobs.RunClaimed(t.Context(), "partition 1", 0, func() error {
		claimed = true
		r.run(r.Rewrite)
		must.Equal(t, "segments while another broker has the job", 8, r.Int(`SELECT count(*) FROM segments`))
		r.run(other.session.End, r.Rewrite)
		return nil
	}))
	must.Equal(t, "claimed", true, claimed)
	must.Equal(t, "segments", 1, r.Int(`SELECT count(*) FROM segments`))
}

// A rewrite keeps an abort for as long as it keeps the marker, wherever the aborted records lie.
func TestAnAbortOutlivesAMergeAndATrimUntilItsMarkerGoes(t *testing.T) {
	r := newFixture(t)
	r.create("log", 1)
	producer := r.transactor("writer")
	r.transaction(producer, "log", "a=aborted", "b=aborted")
	r.checkpoint()
	r.end(producer, "log", kgo.TryAbort)
	r.checkpoint()
	var kept []string
	for offset := 3; offset < 19; offset++ {
		r.write("log", "k=v")
		kept = append(kept, fmt.Sprint(offset, ":k=v"))
	}
	aborts := must.Get(r.stores.Segments.Aborts(t.Context(), 1, 0, 3))(t)
	must.Equal(t, "aborts", 1, len(aborts))
	expect := func(step string, generation int32, want []model.Abort) {
		t.Helper()
		first := r.indexes()[0]
		must.Equal(t, "generation after "+step, generation, first.Generation)
		must.Equal(t, "the first segment reaches past the marker after "+step, true, first.End > 3)
		must.Equal(t, "aborts in the index after "+step, want, first.Aborts)
		must.Equal(t, "aborts in Postgres after "+step, int64(len(want)), r.Int(`SELECT count(*) FROM aborts`))
		r.expect("log", kept...)
	}
	trimTo := func(offset int64) {
		must.Get(r.deleteRecords("log", 0, offset))(t)
		r.run(r.Rewrite)
		r.pass(2 * time.Hour)
		r.run(r.Rewrite)
	}

	r.run(r.Rewrite)
	expect("the merge", 0, aborts)
	trimTo(1)
	expect("a trim within the transaction", 1, aborts)
	trimTo(3)
	expect("a trim past the marker", 2, []model.Abort{})
}
