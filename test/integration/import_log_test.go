package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/internal/recovery/replay"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

// farOffset is where compactedLog starts. It takes more than 32 bits, and so does the gap before it.
const farOffset = 5_000_000_000

// compactedLog returns batches of every shape that Kafka stores, with the gaps that its compaction leaves.
func compactedLog(t testing.TB) []record.Batch {
	isFirst := func(r record.Record) bool { return r.Offset == 0 }
	thinned := must.Get(batchOf("a=1", "b=gone", "c=gone").Filter(isFirst))(t)
	stamped := batchOf("d=stamped")
	stamped[22] |= 0x08 // This is the flag for LogAppendTime.
	older := batchOf("e=older")
	older.Assign(farOffset+30, sourceEpoch-1)
	return []record.Batch{
		at(farOffset, thinned),
		at(farOffset+3, keyed(recordtest.Spec{Codec: record.Zstd}, "f=2", "g=3")),
		at(farOffset+10, emptied(keyed(recordtest.Spec{Idempotent: true, ProducerID: 4}, "x=gone", "y=gone"))),
		at(farOffset+12, resealed(stamped)),
		at(farOffset+20, transactional(5, "h=4")),
		at(farOffset+21, withDeleteHorizon(commitOf(5))),
		at(farOffset+25, emptied(commitOf(6))),
		older,
		at(farOffset+31, recordtest.Build(recordtest.Spec{}, recordtest.Item{
			Value: []byte(strings.Repeat("large, and with no key ", 20_000)), Timestamp: longAgo + 5,
		})),
	}
}

// compactedSettings would have refused most of compactedLog from a producer.
var compactedSettings = []string{
	"cleanup.policy", "compact", "max.message.bytes", "1000", "message.timestamp.before.max.ms", "1000",
}

func expectCompactedLog(tp topic, batches []record.Batch) {
	tp.t.Helper()
	end := batches[len(batches)-1].EndOffset()
	tp.expectBytes(farOffset, batches...)
	tp.expectBytes(farOffset+5, batches[2:]...)
	tp.expectBytes(farOffset+26, batches[7:]...)
	earliest := tp.offsetAt(7, 0, -2)
	must.Equal(tp.t, "the start", int64(farOffset), earliest.Offset)
	must.Equal(tp.t, "the end", end, tp.offsetAt(7, 0, -1).Offset)
	must.Equal(tp.t, "the stable end", end, tp.fetchFrom(end, 1).LastStableOffset)
	must.Equal(tp.t, "the offset by time", int64(farOffset+31), tp.offsetAt(7, 0, longAgo+1).Offset)
	must.Equal(tp.t, "the newest record", int64(farOffset+31), tp.offsetAt(7, 0, -3).Offset)
	brokertest.Eventually(tp.t, "the start has the source's epoch",
		func() bool { return tp.offsetAt(7, 0, -2).LeaderEpoch == sourceEpoch })
}

func copyCompactedLog(t *testing.T, b *brokertest.Broker) (topic, []record.Batch) {
	t.Helper()
	tp, batches := beginImport(t, b, sourceTopic(1, compactedSettings...)), compactedLog(t)
	first := rangeOf(0, batches[:2]...)
	first.LogStart = farOffset
	tp.copyRange(first)
	tp.copyBatches(first.End, batches[2:]...)
	return tp, batches
}

func expectIntact(t *testing.T, b *brokertest.Broker) {
	t.Helper()
	store := must.Get(metadata.OpenReadOnly(t.Context(), b.PostgresURL))(t)
	defer store.Close()
	report := must.Get(check.Run(t.Context(), store, b.Bucket, true))(t)
	if len(report.Damage) > 0 || report.VerifiedBytes == 0 {
		t.Fatalf("a deep check reports %+v", report)
	}
}

func TestAnImportKeepsEveryByteAndGap(t *testing.T) {
	afterEachMishap(t, func(t *testing.T, b *brokertest.Broker, mishap func(topic) topic) {
		tp, batches := copyCompactedLog(t, b)
		expectIntact(t, b)
		tp = mishap(tp)
		expectCompactedLog(tp, batches)

		end := batches[len(batches)-1].EndOffset()
		batches = append(batches, at(end+100, batchOf("i=5")))
		tp.copyBatches(end, batches[len(batches)-1])
		expectCompactedLog(tp, batches)
	})
}

func TestAnImportThroughTheBucketIsTakenOver(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withoutInline)
	tp, batches := copyCompactedLog(t, b)
	must.Equal(t, "rows with records in Postgres", int64(0), b.Int(`SELECT count(data) FROM journal`))
	b.Crash()
	b = b.Restart()
	expectCompactedLog(tp.on(b).served(1), batches)
	b.Stop()
	expectIntact(t, b)

	var offsets []int64
	r := must.Get(replay.Open(t.Context(), b.Bucket, replay.Options{Topic: tp.name}))(t)
	must.Succeed(t, r.Run(t.Context(), func(_ int32, r record.Record) error {
		offsets = append(offsets, r.Offset-farOffset)
		return nil
	}))
	must.Equal(t, "the replayed offsets", []int64{0, 3, 4, 12, 20, 30, 31}, offsets)
}

func TestAnImportIsReadInAnotherZone(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t, behindOneAddress(0))
	leader := c.Start(brokertest.InZone("a"))
	tp, batches := copyCompactedLog(t, leader)
	other := tp.on(c.Start(brokertest.InZone("b")))
	reads := len(c.Bucket.Calls())
	other.expectBytes(farOffset, batches...)
	if !slices.ContainsFunc(c.Bucket.Calls()[reads:], func(call buckettest.Call) bool {
		return call.Op != buckettest.Put && strings.HasPrefix(call.Key, segment.JournalFolder)
	}) {
		t.Error("the batches were not read from the journal's objects")
	}
	expectCompactedLog(other, batches)

	// From here on they are read from a segment.
	beginImport(t, leader, sourceTopic(1, append(compactedSettings, "segment.ms", "1")...))
	end := batches[len(batches)-1].EndOffset()
	brokertest.Eventually(t, "a checkpoint", func() bool { return c.Int(`SELECT tiered_end FROM partitions`) == end })
	expectCompactedLog(other, batches)
	beginImport(t, leader, sourceTopic(1, compactedSettings...))
	other.copyBatches(end, at(end+5, transactional(1, "j=open")))
	must.Equal(t, "bytes in a gap before an open transaction", 0, len(other.fetchFrom(end, 1).RecordBatches))
	refused := other.produce(other.produceRequest(usualProduce, recordtest.Build(recordtest.Spec{},
		recordtest.Item{Key: []byte("k"), Timestamp: -1})))[0]
	expectCode(t, "produce", refused.ErrorCode, kerr.PolicyViolation)
}

func TestALostRowIsNotTakenForAGapOfTheSource(t *testing.T) {
	t.Parallel()
	log := new(brokertest.Log)
	b := brokertest.Start(t, log.Collect)
	tp := beginImport(t, b, sourceTopic(1))
	tp.copyBatches(0, at(5, batchOf("a=1")))
	tp.copyBatches(6, at(10, batchOf("b=2")))
	tp.copyBatches(11, at(20, batchOf("c=3")))
	b.Crash()
	b.Exec(`DELETE FROM journal WHERE end_offsets[1] = 11`)
	tp = tp.on(b.Restart())
	awaitLine(t, log, "the log has a gap", "it reaches offset 6 and the journal goes on at 11")
	expectCode(t, "append", tp.tryAppend(rangeOf(6, at(10, batchOf("b=2")))).ErrorCode, kerr.NotLeaderForPartition)
}

func TestEachImportedBatchIsStoredOnce(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withoutInline)
	tp := beginImport(t, b, sourceTopic(1))
	batches := []record.Batch{at(2, batchOf("a=1", "b=2")), at(4, batchOf("c=3")), at(9, batchOf("d=4"))}
	ranges := []importapi.AppendPartition{rangeOf(0, batches[0]), rangeOf(4, batches[1:]...)}

	// Two commands send the same ranges, and neither waits for an answer in between.
	commands := []topic{tp, tp.on(b)}
	for _, r := range ranges {
		for _, command := range commands {
			command.conn.Send(command.appendRequest(r))
		}
	}
	stored := map[int64]int{}
	for _, r := range ranges {
		for _, command := range commands {
			answer := receive[*importapi.AppendResponse](command, command.appendRequest(r)).Topics[0].Partitions[0]
			if answer.ErrorCode == 0 {
				stored[r.From]++
			}
		}
	}
	if stored[0] > 1 || stored[4] > 1 {
		t.Errorf("the ranges were acknowledged %v times", stored)
	}
	ahead := []importapi.AppendPartition{rangeOf(11, at(11, batchOf("e=5"))), {From: 11, End: 11}}
	// An overloaded broker may have dropped what neither has stored.
	if end := tp.refusalOf(ahead[0]).End; end < 10 {
		next := slices.IndexFunc(batches, func(b record.Batch) bool { return b.EndOffset() > end })
		tp.copyBatches(end, batches[next:]...)
	}

	for _, r := range slices.Concat(ranges, ahead) {
		answer := tp.refusalOf(r)
		expectCode(t, "a range that does not continue the log", answer.ErrorCode, importapi.ErrWrongEnd)
		must.Equal(t, "the end in the answer", int64(10), answer.End)
	}
	tp.expectBytes(0, batches...)
}

func TestAnImportRefusesDamagedBatches(t *testing.T) {
	t.Parallel()
	tp := beginImport(t, brokertest.Start(t), sourceTopic(1))
	damaged := at(1, batchOf("b=2"))
	damaged[len(damaged)-1]++
	brokertest.Eventually(t, "a bad CRC is refused", func() bool {
		return tp.tryAppend(rangeOf(0, at(0, batchOf("a=1")), damaged)).ErrorCode == kerr.CorruptMessage.Code
	})
	late := importapi.AppendPartition{End: 5, LogStart: 6}
	expectCode(t, "a start beyond the end", tp.refusalOf(late).ErrorCode, kerr.InvalidRequest)
	must.Equal(t, "the end", int64(0), tp.offsetAt(7, 0, -1).Offset)
}

func TestConsumersReachTheEndOfATrailingGap(t *testing.T) {
	afterEachMishap(t, func(t *testing.T, b *brokertest.Broker, mishap func(topic) topic) {
		tp := beginImport(t, b, sourceTopic(1))
		tp.copyRange(importapi.AppendPartition{End: 100, LogStart: 100})
		must.Equal(t, "the start of an emptied log", int64(100), tp.offsetAt(7, 0, -2).Offset)
		r := rangeOf(100, at(100, batchOf("a=1")))
		r.End = 150
		tp.copyRange(r)
		tp = mishap(tp)
		tp.expectBytes(100, at(100, batchOf("a=1")), record.Empty(149))
		tp.promote(150)
		must.Equal(t, "the next offset", int64(150), tp.storeOwn(recordtest.Values("own")))
	})
}

func quickJobs(c *broker.Config) {
	c.Log.CheckpointInterval, c.CompactionInterval = 20*time.Millisecond, 20*time.Millisecond
}

// awaitJobs returns once retention and key compaction have looked at all that has been stored. It shows that by topics
// of the broker's own, which are written later and lose their records.
func awaitJobs(t *testing.T, b *brokertest.Broker) {
	t.Helper()
	brokertest.Eventually(t, "a checkpoint", func() bool { return b.Int(`SELECT count(*) FROM journal`) == 0 })
	expiring := createTopic(t, b, "expiring", 1, "retention.ms", "1000")
	expiring.storeOwn(batchOf("a=1"))
	compacted := createTopic(t, b, "compacted", 1, "cleanup.policy", "compact")
	compacted.storeOwn(batchOf("a=1", "a=2"))
	brokertest.Eventually(t, "the jobs have run", func() bool {
		return expiring.offsetAt(7, 0, -2).Offset == 1 && compacted.committed(0) == "1:2"
	})
}

func TestRetentionWaitsForThePromotion(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, quickJobs)
	tp := beginImport(t, b, sourceTopic(1, "retention.ms", "1000"))
	batches := []record.Batch{at(0, batchOf("a=1")), at(1, batchOf("b=2"))}
	tp.copyBatches(0, batches...)
	awaitJobs(t, b)
	tp.expectBytes(0, batches...)

	tp.promote(2)
	brokertest.Eventually(t, "the records expire", func() bool { return tp.offsetAt(7, 0, -2).Offset == 2 })
}

func TestKeyCompactionWaitsForThePromotion(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, quickJobs)
	tp := beginImport(t, b, sourceTopic(1, "cleanup.policy", "compact"))
	batches := []record.Batch{
		at(3, batchOf("a=1", "b=2")), at(8, transactional(5, "b=aborted")), at(9, abortOf(5)), at(12, batchOf("a=3")),
		at(13, emptied(batchOf("c=gone"))), at(20, emptied(batchOf("d=gone", "e=gone"))),
	}
	tp.copyBatches(0, batches...)
	awaitJobs(t, b)
	tp.expectBytes(0, batches...)

	// A consumer must still reach the end, although the last batch has no record.
	tp.promote(22)
	brokertest.Eventually(t, "the log is compacted", func() bool { return tp.committed(0) == "4:2 12:3" })
	b.Stop()
	expectIntact(t, b)
	must.Equal(t, "the restored log", "4:2 12:3", tp.on(restored(t, b)).committed(0))
}
