package tiering_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

const plenty = 16 << 20

func waitsForEveryGet(s *tiering.Settings) { s.GetTimeout = must.Timeout }

func (n *node) draft(index int32, at tiering.Position, maxBytes int64, withBytes bool) *tiering.Draft {
	n.t.Helper()
	d, err := n.partition(index).Draft(at, maxBytes, withBytes)
	n.must(err)
	n.t.Cleanup(d.Release)
	return d
}

// plan returns the leader's plan for partition 0, ready to be read by another node.
func (n *node) plan(at tiering.Position, maxBytes int64, withBytes bool) *tiering.PlanRead {
	n.t.Helper()
	d := n.draft(0, at, maxBytes, withBytes)
	d.Cut(plenty, plenty, true)
	plan, err := d.Plan(n.ctx())
	n.must(err)
	return &tiering.PlanRead{Plan: plan, Partition: n.partition(0).ID(), At: at, MaxBytes: maxBytes}
}

// follow reads a plan, and returns the batches.
func (n *node) follow(r *tiering.PlanRead) []byte {
	if r.Plan.TieredEnd > 0 {
		n.log.ReadSegments(n.ctx(), r)
	} else if len(r.Plan.Parts) > 0 {
		n.log.ReadJournal(n.ctx(), []*tiering.PlanRead{r}, func(int64) bool { return false }, 0)
	}
	n.t.Cleanup(r.Release)
	return bytes.Join(r.Chunks, nil)
}

// refuseSegments keeps all records in the journal, even after a takeover.
func refuseSegments(_ context.Context, call buckettest.Call) error {
	if call.Op == buckettest.Put && !strings.HasPrefix(call.Key, segment.JournalFolder) {
		return errInjected
	}
	return nil
}

// storeTogether appends batches in one request, so that they usually share a pointer.
func (n *node) storeTogether(index int32, batches ...record.Batch) {
	n.t.Helper()
	var receipts []journal.Receipt
	for _, batch := range batches {
		receipt, err := n.partition(index).Append(n.ctx(), batch, n.request(journal.Large), tiering.Unchecked)
		n.must(err)
		receipts = append(receipts, receipt)
	}
	n.log.Flush()
	for i := range receipts {
		n.must(receipts[i].Wait(n.ctx()))
	}
}

func TestAPlanGivesWhatItsLeaderWouldRead(t *testing.T) {
	t.Parallel()
	seeds.Run(t, 2, func(t *testing.T, seed uint64) {
		random, f := rand.New(rand.NewPCG(seed, 0)), newFixture(t)
		f.Bucket.Before(refuseSegments)
		leader, reader := f.lead(1, throughBucket), f.start(waitsForEveryGet)
		compare := func() {
			t.Helper()
			p := leader.partition(0)
			end := must.Get(p.Bounds())(t).HighWatermark
			for range 40 {
				at := tiering.Position{Offset: random.Int64N(end + 1), CommittedOnly: random.IntN(2) == 0}
				maxBytes := []int64{0, 100, 150_000, plenty}[random.IntN(4)]
				r := leader.plan(at, maxBytes, random.IntN(8) == 0)
				got := reader.follow(r)
				must.Succeed(t, r.Err)
				// Either may stop early, at bytes that it would have to wait for.
				var want []byte
				var aborts []model.Abort
				for next := at; len(want) == 0 || len(want) < len(got); {
					own := must.Get(p.Read(leader.ctx(), next, max(1, len(got)-len(want))))(t)
					want, aborts = append(want, bytes.Join(own.Chunks, nil)...), append(aborts, own.Aborts...)
					must.Equal(t, "the bounds", own.Bounds, r.Plan.Bounds)
					if own.Release(); len(want) == 0 {
						break
					}
					for batch := range record.Batches(want) {
						next.Offset = batch.EndOffset()
					}
				}
				batches := len(slices.Collect(record.Batches(got)))
				if !bytes.Equal(got, want) || batches > 1 && int64(len(got)) > maxBytes {
					t.Fatalf("%+v, up to %d: %d bytes, want %d", at, maxBytes, len(got), len(want))
				}
				must.Equal(t, "the aborts", slices.Compact(aborts), slices.Concat(r.Aborts))
			}
		}
		for round := range int32(4) {
			var batches []record.Batch
			for range 6 {
				value := strings.Repeat("x", []int{1, 1000, 60_000}[random.IntN(3)])
				batches = append(batches, recordtest.Values(value, value, value))
			}
			leader.storeTogether(0, batches...)
			leader.must(leader.transact(int64(round+1), round))
			leader.write(0, "within a transaction")
			if round < 3 { // Markers go inline. The last transaction stays open.
				leader.poll(int64(round+1), round == 1)(leader)
				leader.write(0, "after a marker")
			}
		}
		compare()
		leader = leader.replace(throughBucket)
		compare()
		f.Bucket.Before(nil)
		leader.must(leader.log.Checkpoint(leader.ctx()))
		leader.poll(4, false)(leader)
		leader.write(0, "after a checkpoint")
		compare()
	})
}

func TestAPlanOfPointersDoesNotWaitForTheBucket(t *testing.T) {
	f := newFixture(t)
	f.Bucket.Before(refuseSegments)
	leader := f.lead(1, throughBucket)
	leader.write(0, "a", "b")
	f.Bucket.Before(func(context.Context, buckettest.Call) error { return errInjected })
	r := leader.replace().plan(tiering.Position{}, plenty, false)
	must.Equal(t, "pointers in the new leader's plan", 2, len(r.Plan.Parts))
}

func TestRaceAnObjectGoesAfterThePlanIsMade(t *testing.T) {
	f := newFixture(t)
	leader, reader := f.lead(1, throughBucket), f.start(waitsForEveryGet)
	leader.write(0, "a", "b", "c")
	whole := leader.plan(tiering.Position{}, plenty, false)
	fromSecond := leader.plan(tiering.Position{Offset: 1}, plenty, false)
	leader.must(leader.log.Checkpoint(leader.ctx()))
	f.must(f.Bucket.Delete(f.ctx(), []string{whole.Plan.Parts[1].Object.Key}))

	reader.follow(whole)
	must.Succeed(t, whole.Err)
	must.Equal(t, "the offset that a read before the hole reaches", 1, whole.Next)
	if got := reader.follow(fromSecond); len(got) > 0 || !errors.Is(fromSecond.Err, bucket.ErrNotFound) {
		t.Fatalf("a read at the hole gives %d bytes and %v", len(got), fromSecond.Err)
	}
	again := leader.plan(tiering.Position{Offset: 1}, plenty, false)
	reader.follow(again)
	must.Succeed(t, again.Err)
	must.Equal(t, "the offset that the next plan reaches", 3, again.Next)
}

func TestAnObjectWithOtherBytesIsNotServed(t *testing.T) {
	f := newFixture(t)
	leader, reader := f.lead(1, throughBucket), f.start(waitsForEveryGet)
	leader.write(0, "a")
	key := leader.plan(tiering.Position{}, plenty, false).Plan.Parts[0].Object.Key
	good := must.Get(f.Bucket.Get(f.ctx(), key))(t)
	flipped := slices.Clone(good)
	flipped[len(flipped)-2]++
	for _, object := range [][]byte{recordtest.Values("b"), flipped, good} {
		f.must(f.Bucket.Put(f.ctx(), key, bucket.BytesBody(object)))
		r, intact := leader.plan(tiering.Position{}, plenty, false), bytes.Equal(object, good)
		if got := reader.follow(r); (len(got) > 0) != intact || errors.Is(r.Err, record.ErrCorrupt) == intact {
			t.Fatalf("an object that is intact: %v gives %d bytes and %v", intact, len(got), r.Err)
		}
	}
}

func TestRaceACheckpointPassesBetweenAPlanAndItsRead(t *testing.T) {
	f := newFixture(t)
	leader, reader := f.lead(1), f.start(waitsForEveryGet)
	leader.must(leader.transact(1, 0))
	leader.poll(1, false)(leader)
	leader.must(leader.transact(2, 1))
	leader.must(leader.log.Checkpoint(leader.ctx()))
	leader.poll(2, false)(leader)
	leader.write(0, "plain")
	at := tiering.Position{CommittedOnly: true}
	early, late := leader.plan(at, plenty, false), leader.plan(at, plenty, false)
	want := []model.Abort{{ProducerID: 7, MarkerOffset: 1}, {ProducerID: 7, FirstOffset: 2, MarkerOffset: 3}}

	reader.follow(early)
	must.Equal(t, "the aborts while only the leader knows of one", want, early.Aborts)
	leader.must(leader.log.Checkpoint(leader.ctx()))
	reader.follow(late)
	must.Equal(t, "the aborts once Postgres has both", want, late.Aborts)
}

func TestAPlanOfACompactedTopicComesFromNoOlderCopy(t *testing.T) {
	leader := newFixture(t).lead(1, throughBucket)
	leader.write(0, "a")
	leader.must(leader.log.Checkpoint(leader.ctx()))
	parts := func(withBytes bool) int { return len(leader.plan(tiering.Position{}, plenty, withBytes).Plan.Parts) }
	must.Equal(t, "parts without and with the leader's bytes", []int{0, 1}, []int{parts(false), parts(true)})
	leader.compact()
	must.Equal(t, "parts once the topic is compacted", []int{0, 0}, []int{parts(false), parts(true)})
}

func TestAConsumerThatIsBehindTakesItsPartitionsFromTheOldestObjects(t *testing.T) {
	leader := newFixture(t).lead(2, throughBucket)
	large := strings.Repeat("x", 3<<20)
	for range 3 {
		leader.write(1, large)
	}
	leader.write(0, "first", "second")
	leader.write(1, large)
	drafts := []*tiering.Draft{nil}
	for index := range int32(2) {
		drafts = append(drafts, leader.draft(index, tiering.Position{}, plenty, false))
	}
	tiering.KeepInStep(drafts)
	ahead := tiering.NewLookahead(1)
	for index, want := range []int64{1, 3} {
		d := drafts[index+1]
		d.Cut(plenty, plenty, index == 0)
		must.Get(d.Plan(leader.ctx()))(t)
		must.Equal(t, "the offset that a plan reaches", want, d.Next())
		if index == 0 {
			ahead.Add(leader.partition(0), tiering.Position{Offset: d.Next()})
		}
	}

	must.Equal(t, "objects behind the plan", 1, len(ahead.Next()))
	must.Equal(t, "objects that are named twice", 0, len(ahead.Next()))
	leader.write(0, large, "too far")
	next := ahead.Next()
	if len(next) != 1 || next[0].Bytes < 3<<20 || !ahead.Spent() {
		t.Fatalf("after two commits, the lookahead names %+v", next)
	}
}

func TestAPlanWaitsBrieflyForASlowObjectOnceItHasRecords(t *testing.T) {
	f := newFixture(t)
	leader, reader := f.lead(1, throughBucket), f.start(waitsForEveryGet)
	leader.write(0, "a", "b", "c")
	r := leader.plan(tiering.Position{}, plenty, false)
	held := holdCalls(func(call buckettest.Call) bool { return call.Key == r.Plan.Parts[1].Object.Key })
	f.Bucket.Before(held.hook)
	defer held.release()
	hasRecords := func(ready int64) bool { return ready > 0 }
	reader.log.ReadJournal(f.ctx(), []*tiering.PlanRead{r}, hasRecords, time.Millisecond)
	defer r.Release()
	must.Succeed(t, r.Err)
	must.Equal(t, "the offset that the read reaches", 1, r.Next)
}

// compact switches key compaction on for the topic.
func (n *node) compact() {
	change := model.SettingsChange{Topic: n.topic, Edit: func(map[string]string) (map[string]string, error) {
		return map[string]string{"cleanup.policy": "compact"}, nil
	}}
	n.must(n.db.Topics.AlterSettings(n.ctx(), []model.SettingsChange{change}, topicconfig.Forever)[0])
	n.view()
}
