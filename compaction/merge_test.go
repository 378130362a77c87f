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

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/recovery/inventory"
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

// writePacks makes packs that each hold a segment of the topic's first partitions.
func (r *fixture) writePacks(topic string, partitions, packs int) (records []string) {
	for i := range packs {
		r.Stop()
		r.attach(r.Start(func(c *broker.Config) { c.Log.CheckpointInterval = time.Hour }))
		r.produce(topic, slices.Repeat([]record.Batch{r.batch(time.Now(), fmt.Sprint("k=", i))}, partitions)...)
		records = append(records, fmt.Sprintf("%d:k=%d", i, i))
	}
	r.Stop()
	r.attach(r.Start())
	return records
}

// expectRequests holds the jobs' requests since the last call to one GET of each of the objects, and that many PUTs.
func (r *fixture) expectRequests(objects []string, puts int) {
	r.t.Helper()
	calls := r.calls.Calls()[r.callsSeen:]
	r.callsSeen += len(calls)
	keys := map[buckettest.Op][]string{}
	for _, call := range calls {
		keys[call.Op] = append(keys[call.Op], call.Key)
	}
	must.Equal(r.t, "GETs", objects, slices.Sorted(slices.Values(keys[buckettest.Read])))
	must.Equal(r.t, "PUTs", puts, len(keys[buckettest.Put]))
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

	r.endWindow()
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
	r.endWindow()
	r.run(r.Rewrite, r.Collect)
	must.Equal(t, "blocks", 9, len(r.indexes()[0].Blocks))
	r.restart()
	must.Equal(t, "the records are the same", true, slices.Equal(want, r.read("events", 0)))
}

func TestAMergeReadsEachPackOnceAndWritesOnePack(t *testing.T) {
	const partitions = 50
	r := newFixture(t)
	r.create("events", partitions)
	want := r.writePacks("events", partitions, 8)
	packs, stored := r.keys(segment.PacksFolder), r.Int(`SELECT sum(size)::bigint FROM objects`)
	r.run(r.Rewrite)
	r.expectRequests(nil, 0)

	r.endWindow()
	r.run(r.Rewrite)
	r.checkInventory()
	r.run(r.Collect)
	r.expectRequests(packs, 2)
	must.Equal(t, "bytes uploaded", stored, r.Int(`SELECT sum(size)::bigint FROM objects`))
	must.Equal(t, "segments in their places", partitions, r.Int(`
SELECT count(*) FROM segments JOIN partitions p ON p.id = partition_id WHERE position = size * p.index`))
	must.Equal(t, "packs and indexes", 2, len(r.keys(segment.PacksFolder)))

	r.pass(3650 * oneDay)
	r.run(r.Rewrite, r.Rewrite)
	r.expectRequests(nil, 0)
	r.expect("events", want...)
	must.Equal(t, "the last partition", want, r.read("events", partitions-1))
}

func TestTrimmingAWideTopicReadsItsPackOnceAndWritesOne(t *testing.T) {
	const partitions = 20
	r := newFixture(t)
	r.create("events", partitions)
	r.Stop()
	r.attach(r.Start(func(c *broker.Config) { c.Log.CheckpointInterval = time.Hour }))
	r.produce("events", slices.Repeat([]record.Batch{r.batch(time.Now(), "a=secret", "b=kept")}, partitions)...)
	r.Stop()
	r.attach(r.Start())
	pack := r.keys(segment.PacksFolder)
	for partition := range int32(partitions) {
		must.Get(r.deleteRecords("events", partition, 1))(t)
	}
	r.run(r.Rewrite)
	r.expectRequests(nil, 0)

	r.pass(time.Hour)
	r.run(r.Rewrite, r.Collect)
	r.expectRequests(pack, 2)
	must.Equal(t, "deleted bytes in the bucket", false, r.bucketHolds("secret"))
	r.run(r.Rewrite)
	r.pass(time.Hour)
	r.run(r.Rewrite)
	r.expectRequests(nil, 0)
	r.expect("events", "1:b=kept")
}

func TestCompactingAWideTopicReadsEachPackOnceAndWritesOne(t *testing.T) {
	const partitions = 50
	r := newFixture(t)
	r.create("table", partitions, "cleanup.policy=compact")
	r.writePacks("table", partitions, 2)
	packs := r.keys(segment.PacksFolder)
	r.run(r.Rewrite)
	r.checkInventory()
	r.run(r.Collect)
	r.expectRequests(packs, 2)
	must.Equal(t, "clean partitions", partitions, r.Int(`SELECT count(*) FROM partitions WHERE clean_end = 2`))
	r.expect("table", "1:k=1")
	must.Equal(t, "the last partition", []string{"1:k=1"}, r.read("table", partitions-1))
}

// Race: one partition of a new pack loses its swap. Its bytes in that pack must not outlive their records.
func TestAPartitionThatLosesItsSwapIsRepackedOutOfTheNewPack(t *testing.T) {
	r := newFixture(t)
	r.create("events", 3)
	want := r.writePacks("events", 3, 8)
	r.endWindow()
	expire := sync.OnceFunc(func() {
		must.Get(r.deleteRecords("events", 0, -1))(t)
		r.run(r.Expire)
	})
	r.calls.After(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put {
			expire()
		}
		return nil
	})
	r.run(r.Merge)
	must.Equal(t, "segments", 2, r.Int(`SELECT count(*) FROM segments`))
	r.Exec(`UPDATE objects SET unused_since = unused_since - interval '1 hour', merge_at = NULL`)
	r.run(r.Merge, r.Collect)
	must.Equal(t, "unused bytes", 0, r.unusedBytes())
	r.expect("events")
	must.Equal(t, "partition 2", want, r.read("events", 2))
}

// checkInventory holds the segments that a restore would choose from the indexes alone to those that are in use.
func (r *fixture) checkInventory() {
	r.t.Helper()
	ctx := r.t.Context()
	objects := slices.Concat(must.Get(inventory.List(ctx, r.Bucket, segment.PacksFolder))(r.t),
		must.Get(inventory.List(ctx, r.Bucket, segment.SegmentsFolder))(r.t))
	found := map[inventory.Place][]*inventory.Found{}
	add := func(f *inventory.Found) { found[f.Place] = append(found[f.Place], f) }
	must.Get(inventory.Describe(ctx, r.Bucket, objects, nil, add))(r.t)
	for partition := range r.Int(`SELECT max(id) FROM partitions`) {
		state := must.Get(r.stores.Compaction.PartitionStates(ctx, []int64{partition + 1}))(r.t)[0]
		var chosen []model.Segment
		place := inventory.Place{Topic: state.Topic, Partition: state.Index}
		for _, piece := range inventory.Cover(found[place], state.LogStart) {
			piece.Segment.Partition = state.Partition
			chosen = append(chosen, piece.Segment)
		}
		rows := must.Get(r.stores.Segments.SegmentsFrom(ctx, state.Partition, state.LogStart, 1000))(r.t)
		if len(rows)+len(chosen) > 0 {
			must.Equal(r.t, fmt.Sprint("the segments of ", state.Name, "-", state.Index), rows, chosen)
		}
	}
}

func (r *fixture) unusedBytes() int64 {
	return r.Int(`SELECT ((SELECT sum(size) FROM objects) - (SELECT sum(size) FROM segments))::bigint`)
}

func TestASegmentThatAnOlderBrokerDroppedLeavesItsPack(t *testing.T) {
	r := newFixture(t)
	r.create("events", 3)
	r.writePacks("events", 3, 1)
	r.run(r.Merge)
	must.Get(r.deleteRecords("events", 0, -1))(t)
	r.Exec(`DELETE FROM segments WHERE partition_id = 1`)
	r.Exec(`UPDATE objects SET merge_at = date_trunc('hour', merge_at) - interval '2 hours'`)
	r.run(r.Merge)
	r.Exec(`UPDATE objects SET unused_since = unused_since - interval '1 hour'`)
	r.run(r.Merge)
	must.Equal(t, "unused bytes", 0, r.unusedBytes())
}

// A rewritten pack is new, although its segments may be too old for any window of merging.
func TestASegmentThatAnOlderBrokerDroppedLeavesARewrittenPack(t *testing.T) {
	r := newFixture(t)
	r.create("events", 3)
	r.writePacks("events", 3, 1)
	r.Exec(`UPDATE segments SET written_at = written_at - interval '10 years'`)
	r.run(r.Merge)
	must.Get(r.deleteRecords("events", 0, -1))(t)
	r.Exec(`DELETE FROM segments WHERE partition_id = 1`)
	r.Exec(`UPDATE objects SET merge_at = merge_at - interval '2 hours', created_at = created_at - interval '2 hours'`)
	r.run(r.Merge)
	r.Exec(`UPDATE objects SET unused_since = unused_since - interval '1 hour'`)
	r.run(r.Merge)
	must.Equal(t, "unused bytes", 0, r.unusedBytes())
}

// Race: the log start moves past a segment that is about to be rewritten, into one that is not.
func TestARewriteBelowTheLogStartDoesNotCountAsATrimOfTheNextSegment(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	r.write("events", "a=1")
	r.write("events", "b=secret", "c=kept")
	first := must.Get(r.stores.Compaction.DatedSegmentsFrom(t.Context(), 1, 0, 1))(t)
	must.Get(r.deleteRecords("events", 0, 2))(t)
	state := must.Get(r.stores.Compaction.PartitionStates(t.Context(), []int64{1}))(t)[0]
	batch := r.newBatch(4000)
	must.Succeed(t, errors.Join(batch.Replace(t.Context(), state, first, nil), batch.Flush(t.Context())))

	r.run(r.Expire, r.Rewrite)
	r.pass(time.Hour)
	r.run(r.Rewrite, r.Collect)
	must.Equal(t, "deleted bytes in the bucket", false, r.bucketHolds("secret"))
	r.expect("events", "2:c=kept")
}

func TestARepackFetchesNoRowsOfTheObjectsBetweenItsOwn(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	r.writeSegments("events", 4, "v")
	all := must.Get(r.stores.Compaction.DatedSegmentsFrom(t.Context(), 1, 0, 4))(t)
	ranges, keys := []model.OffsetRange{{Partition: 1, End: 4}}, []string{all[0].ObjectKey, all[3].ObjectKey}
	rows := must.Get(r.stores.Compaction.SegmentsInRanges(t.Context(), ranges, keys))(t)
	must.Equal(t, "rows", []plan.Segment{all[0], all[3]}, rows)
}

func TestDamageInAPackHoldsBackOnlyItsOwnPartition(t *testing.T) {
	r := newFixture(t)
	r.create("events", 3)
	r.writePacks("events", 3, 1)
	key := r.keys(segment.PacksFolder)[1]
	intact := must.Get(r.Bucket.Get(t.Context(), key))(t)
	damaged := slices.Clone(intact)
	damaged[len(damaged)-2]++
	r.put(key, damaged)
	must.Get(r.deleteRecords("events", 0, -1))(t)
	r.run(r.Expire)
	r.pass(time.Hour)
	r.run(r.Merge, r.Collect)
	must.Equal(t, "segments left in the pack", 1, r.Int(`SELECT count(*) FROM segments WHERE object_key = $1`, key))
	calls := len(r.calls.Calls())
	r.run(r.Merge)
	must.Equal(t, "calls while the pack is set aside", calls, len(r.calls.Calls()))

	r.put(key, intact)
	r.pass(time.Hour)
	r.run(r.Merge, r.Collect)
	must.Equal(t, "packs", nil, r.keys(segment.PacksFolder))
}

func TestMergingGoesAroundAMissingObject(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	r.writeSegments("events", 10, "v")
	must.Get(0, r.Bucket.Delete(t.Context(), r.keys(segment.SegmentsFolder)[3:4]))(t)
	r.endWindow()
	r.run(r.Rewrite, r.Rewrite)
	must.Equal(t, "segments", 3, r.Int(`SELECT count(*) FROM segments`))
	r.checkRows()
}

// Race: an object goes between a reader's look-up and its GET.
func TestAReaderThatLosesItsObjectLooksAgain(t *testing.T) {
	r := newFixture(t)
	r.create("events", 1)
	want := r.writeSegments("events", 8, "v")
	r.endWindow()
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
	r.endWindow()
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
	object := model.Object{Key: "new.log", IndexKey: "new.index"}
	swaps := []model.Swap{{
		Inputs: must.Get(r.stores.Compaction.DatedSegmentsFrom(t.Context(), 1, 0, plan.MaxInputs))(t),
		Output: model.Segment{Partition: 1, End: 2},
	}}
	for range 2 {
		lost := must.Get(r.stores.Compaction.SwapSegments(t.Context(), object, swaps))(t)
		must.Equal(t, "lost partitions", 0, len(lost))
	}
	must.Equal(t, "garbage", 4, r.Int(`SELECT count(*) FROM garbage`))
	r.checkRows()
}

func TestAClaimEndsWithItsSession(t *testing.T) {
	r := newFixture(t)
	r.createTable()
	r.writeSegments("table", 8, "v")
	other := r.newWorker()
	claimed := false
	must.Succeed(t, other.stores.Jobs.RunClaimed(t.Context(), "small partitions", 0, func() error {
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

	r.endWindow()
	r.run(r.Rewrite)
	expect("the merge", 0, aborts)
	trimTo(1)
	expect("a trim within the transaction", 1, aborts)
	trimTo(3)
	expect("a trim past the marker", 2, []model.Abort{})
}
