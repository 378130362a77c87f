package integration

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func (tp topic) stableOffset() int64 {
	tp.t.Helper()
	return tp.fetchFrom(tp.offsetAt(7, 0, -1).Offset, 1).LastStableOffset
}

func TestImportedMarkersEndTransactions(t *testing.T) {
	afterEachMishap(t, func(t *testing.T, b *brokertest.Broker, mishap func(topic) topic) {
		tp := beginImport(t, b, sourceTopic(1))
		tp.copyBatches(0,
			at(0, abortOf(9)), // Its records have been deleted.
			at(1, emptied(transactional(8, "x=gone"))),
			at(2, transactional(1, "a=kept")), at(3, transactional(2, "b=aborted")),
			at(4, commitOf(1)), at(5, withDeleteHorizon(abortOf(2))),
			at(6, transactional(2, "c=later")), at(7, transactional(1, "d=late abort")), at(8, batchOf("e=plain")))
		tp = mishap(tp)
		must.Equal(t, "the stable offset", int64(6), tp.stableOffset())
		must.Equal(t, "the committed records", "2:kept", tp.committed(0))

		tp.copyBatches(9, at(9, commitOf(2)), at(10, abortOf(1)))
		must.Equal(t, "the committed records", "2:kept 6:later 8:plain", tp.committed(0))
		must.Equal(t, "rows of transactions", int64(0), b.Int(`SELECT count(*) FROM transaction_partitions`))
	})
}

// A producer here gets an id that the source has used, for an idempotent producer and for a transaction left open.
func TestPromotionForgetsEveryImportedProducer(t *testing.T) {
	afterEachMishap(t, func(t *testing.T, b *brokertest.Broker, mishap func(topic) topic) {
		tp := beginImport(t, b, sourceTopic(1))
		tp.copyBatches(0,
			at(0, sequenced(1, 0, 0, "theirs")), at(1, transactional(2, "a=open")),
			at(2, transactional(3, "b=committed")), at(3, commitOf(3)))
		tp.promote(4)
		brokertest.Eventually(t, "the open transaction is aborted", func() bool { return tp.stableOffset() == 5 })
		tp = mishap(tp)

		described := brokertest.Do[*kmsg.DescribeProducersResponse](tp.conn, &kmsg.DescribeProducersRequest{
			Topics: []kmsg.DescribeProducersRequestTopic{{Topic: tp.name, Partitions: []int32{0}}},
		}).Topics[0].Partitions[0]
		expectCode(t, "describe the producers", described.ErrorCode, nil)
		must.Equal(t, "the producers", 0, len(described.ActiveProducers))
		for producer := range int64(3) {
			must.Equal(t, "a new batch's offset", 5+producer, tp.storeOwn(sequenced(producer+1, 0, 0, "ours")))
		}
		tp = mishap(tp)
		must.Equal(t, "the committed records", "0:theirs 2:committed 5:ours 6:ours 7:ours", tp.committed(0))
	})
}

func TestARetryAfterThePromotionIsStillADuplicate(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := beginImport(t, b, sourceTopic(1))
	tp.copyBatches(0, at(0, transactional(1, "a=open")))
	tp.promote(1)
	must.Equal(t, "the offset", int64(2), tp.storeOwn(sequenced(1, 0, 0, "ours")))
	b.Crash()
	must.Equal(t, "the offset of its retry", int64(2), tp.on(b.Restart()).storeOwn(sequenced(1, 0, 0, "ours")))
}

// The promotion has reached the bucket's catalog, and the marker that follows it has reached no segment.
func TestARestoredLeaderAbortsWhatThePromotionLeftOpen(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := beginImport(t, b, sourceTopic(1))
	tp.copyBatches(0, at(0, transactional(1, "a=open")))
	tp.promote(1)
	b.Crash()
	saveCatalog(t, b)
	tp = tp.on(restored(t, b))
	must.Equal(t, "a new batch's offset", int64(2), tp.storeOwn(sequenced(1, 0, 0, "ours")))
	must.Equal(t, "the committed records", "2:ours", tp.committed(0))
}

func TestAMarkerThatTheSourceHasEmptiedStopsTheCopy(t *testing.T) {
	t.Parallel()
	tp := beginImport(t, brokertest.Start(t), sourceTopic(1))
	tp.copyBatches(0, at(0, transactional(1, "a=1")), at(1, commitOf(1)), at(5, emptied(commitOf(1))))
	tp.copyBatches(6, at(6, transactional(1, "b=unknown")))
	expectCode(t, "append", tp.refusalOf(rangeOf(7, at(7, emptied(abortOf(1))))).ErrorCode, kerr.InvalidRecord)
}

func TestATransactionThatTheSourceHasDeletedHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := beginImport(t, b, sourceTopic(1))
	tp.copyBatches(0, at(0, transactional(1, "a=deleted with its marker")))
	r := rangeOf(1, at(9, transactional(2, "b=deleted", "c=open")), at(11, batchOf("d=plain")))
	r.LogStart = 10
	tp.copyRange(r)
	must.Equal(t, "the stable offset", int64(10), tp.stableOffset())
	tp.copyBatches(12, at(12, abortOf(2)))
	must.Equal(t, "the committed records", "11:plain", tp.committed(10))
	b.Crash()
	tp = tp.on(b.Restart()).served(1)
	must.Equal(t, "the committed records after a takeover", "11:plain", tp.committed(10))

	tp.promote(13)
	offset := tp.storeOwn(sequenced(1, 0, 0, "ours"))
	must.Equal(t, "the stable offset after the promotion", offset+1, tp.stableOffset())
}

func TestAConsumerWaitsInAGapBeforeAnOpenTransaction(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := beginImport(t, b, sourceTopic(1))
	tp.copyBatches(0, at(0, batchOf("a=1")), at(5, transactional(1, "b=2")))
	must.Equal(t, "bytes before the commit", 0, len(tp.fetchFrom(1, 1).RecordBatches))
	consumer, poll := tp.on(b), tp.longPoll(1, 1)
	poll.IsolationLevel = 1
	consumer.conn.Send(poll)
	tp.copyBatches(6, at(6, commitOf(1)))
	if len(receive[*kmsg.FetchResponse](consumer, poll).Topics[0].Partitions[0].RecordBatches) == 0 {
		t.Error("the fetch was answered before there was anything to read")
	}
}

// enrol begins a transaction in the topic's partition 0, and returns the request that aborts it.
func (tp topic) enrol(want *kerr.Error) *kmsg.EndTxnRequest {
	tp.t.Helper()
	producer := succeed(tp.t, tp.conn, &kmsg.InitProducerIDRequest{
		TransactionalID: new("writer"), TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1,
	}).(*kmsg.InitProducerIDResponse)
	answer := brokertest.Do[*kmsg.AddPartitionsToTxnResponse](tp.conn, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: "writer", ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: tp.name, Partitions: []int32{0}}},
	})
	expectCode(tp.t, "add the partition to a transaction", answer.Topics[0].Partitions[0].ErrorCode, want)
	return &kmsg.EndTxnRequest{
		TransactionalID: "writer", ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch,
	}
}

func TestATransactionFromBeforeTheAdoptionWritesNoMarker(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	abort := createTopic(t, b, importedName, 1).enrol(nil)
	tp := beginImport(t, b, sourceTopic(1))
	succeed(t, tp.conn, abort)
	brokertest.Eventually(t, "the transaction is complete",
		func() bool { return b.Int(`SELECT count(*) FROM transaction_partitions`) == 0 })
	first := at(0, recordtest.Values("first"))
	tp.copyRange(importapi.AppendPartition{End: 1, Batches: first})
	tp.expectBytes(0, first)
}

// The last checkpoint has the transaction open, and only the leader's memory has dropped it since.
func TestATransactionThatTheSourceHasDeletedTakesInNoNewProducer(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := beginImport(t, b, sourceTopic(1))
	tp.copyBatches(0, at(0, transactional(1, "a=deleted with its marker")), at(5, batchOf("b=plain")))
	b.Stop()
	b = b.Restart()
	tp = tp.on(b).served(1)
	tp.copyRange(importapi.AppendPartition{From: 6, End: 6, LogStart: 5})
	must.Equal(t, "the stable offset", int64(6), tp.stableOffset())
	tp.promote(6)
	offset := tp.storeOwn(sequenced(1, 0, 0, "ours"))
	b.Crash()
	must.Equal(t, "the offset of a retry", offset, tp.on(b.Restart()).storeOwn(sequenced(1, 0, 0, "ours")))
}
