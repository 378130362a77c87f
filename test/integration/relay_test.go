package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata/access"
)

const (
	rowsWithObjects = `SELECT count(*) FROM journal WHERE objects IS NOT NULL`
	// othersPointers counts the journal's pointers to objects that another session has uploaded.
	othersPointers = `SELECT count(*) FROM journal j JOIN journal_objects o ON o.key = ANY(j.objects)
	                   WHERE o.session <> j.session`
)

func TestProduceAcrossZones(t *testing.T) {
	t.Parallel()
	facts := func(p kmsg.ProduceResponseTopicPartition) []any {
		return []any{p.ErrorCode, p.ErrorMessage, p.BaseOffset, p.LogAppendTime, p.LogStartOffset, len(p.ErrorRecords)}
	}
	for route, inlineRate := range map[string]int64{"inline": 16 << 20, "uploaded": 0} {
		t.Run(route, func(t *testing.T) {
			r := startRelaying(t, inlineRate, "cleanup.policy", "compact", "message.timestamp.type", "LogAppendTime")
			value := strings.Repeat("v", 64<<10)
			batch := func(sequence int32) []byte {
				spec := recordtest.Spec{Idempotent: true, ProducerID: 5, Sequence: sequence}
				return recordtest.Build(spec, recordtest.Item{Key: []byte("k"), Value: []byte(value), Timestamp: 1})
			}
			before, began := r.link.bytes.Load(), time.Now().UnixMilli()
			original := r.answerTo(r.sendTo(0, -1, batch(0)))
			must.Equal(t, "its offset, and whether it has the broker's time",
				[]any{int64(1), true}, []any{original.BaseOffset, original.LogAppendTime >= began})
			if crossed := r.link.bytes.Load() - before; inlineRate == 0 {
				must.Equal(t, "under 1% of its bytes cross", true, crossed < int64(len(value)/100))
				must.Equal(t, "the pointers to the receiver's objects", 2, r.leader.Int(othersPointers))
			} else {
				must.Equal(t, "the rows with objects", 0, r.leader.Int(rowsWithObjects))
			}
			must.Equal(t, "the answer to a duplicate", facts(original), facts(r.answerTo(r.sendTo(0, -1, batch(0)))))
			for what, refused := range map[string][]byte{"a gap": batch(2), "no key": recordtest.Values("v")} {
				want := r.atLeader.answerTo(r.atLeader.sendTo(0, -1, refused))
				must.Equal(t, "it is refused", true, want.ErrorCode != 0)
				must.Equal(t, "the answer to "+what, facts(want), facts(r.answerTo(r.sendTo(0, -1, refused))))
			}
			r.atLeader.expect("first", value)

			// A client that expects no answer hears of a refusal by losing its connection.
			r.sendTo(0, 0, batch(2))
			expectClosed(t, r.conn)
		})
	}
}

func TestARelayedBatchWithoutAcksOutlastsItsConnection(t *testing.T) {
	r := startRelaying(t, 0)
	awaitPut, release := holdJournalPuts(t, r.receiver)
	r.sendTo(0, 0, recordtest.Values("hung up"))
	awaitPut()
	must.Succeed(t, r.conn.Conn.(interface{ CloseWrite() error }).CloseWrite())
	expectClosed(t, r.conn)
	release()
	r.atLeader.awaitValues(0, "first", "hung up")
}

func TestRaceRelayedBatchTimesOutOnItsWay(t *testing.T) {
	r := startRelaying(t, 1<<20)
	awaitHeld, release := r.link.holdMessages(t)
	r.sendTo(0, 0, recordtest.Values("ahead"))
	awaitHeld()
	// These two wait for that batch's verdict, and so share a message. The PUT shows that they have been read.
	const timeout = 500 * time.Millisecond
	hasty := r.produceRequest(usualProduce, recordtest.Values("timed out"))
	hasty.TimeoutMillis = int32(timeout.Milliseconds())
	r.conn.Send(hasty)
	behind := r.sendTo(0, -1, recordtest.Values("behind"))
	awaitPut, _ := holdJournalPuts(t, r.receiver)
	r.sendTo(0, -1, recordtest.Values(strings.Repeat("x", 900<<10)))
	awaitPut()
	timedOutAt := time.Now().Add(timeout)
	r.link.beforeMessage.Store(new(func() { time.Sleep(time.Until(timedOutAt)) }))
	release()
	expectCode(t, "the batch that timed out", r.answerTo(hasty).ErrorCode, kerr.NotEnoughReplicas)
	expectCode(t, "the batch behind it", r.answerTo(behind).ErrorCode, kerr.NotEnoughReplicas)
	r.atLeader.awaitValues(0, "first", "ahead")
}

func TestRaceLeadersAnswerIsLost(t *testing.T) {
	r := startRelaying(t, 0)
	r.link.losesAnswers.Store(true)
	batch := sequenced(5, 0, 0, "once")
	expectCode(t, "the batch", r.answerTo(r.sendTo(0, -1, batch)).ErrorCode, kerr.RequestTimedOut)
	r.atLeader.awaitValues(0, "first", "once")
	must.Equal(t, "the offset of its retry", 1, r.store(batch))
	r.atLeader.expect("first", "once")
}

func TestRaceReceiverDiesWithAPointerOnItsWay(t *testing.T) {
	r := startRelaying(t, 0)
	awaitHeld, release := r.link.holdMessages(t)
	r.sendTo(0, 0, recordtest.Values("orphaned"))
	awaitHeld()
	r.receiver.Crash()
	release()
	r.atLeader.awaitValues(0, "first", "orphaned")
	r.leader.Crash()
	r.on(r.leader.Restart()).served(1).expect("first", "orphaned")
}

// ledBy returns the indexes of the partitions that a broker leads.
func ledBy(b *brokertest.Broker, partitions int32) (indexes []int32) {
	for index := range partitions {
		const sql = `SELECT count(*) FROM partitions p JOIN sessions s ON s.id = p.leader
		              WHERE p.index = $1 AND s.place LIKE '% ' || $2`
		if b.Int(sql, index, b.Addr) > 0 {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// startInZones starts a broker in each zone, and a topic with two partitions on each. It is connected to the first.
func startInZones(t *testing.T, zones ...string) (tp topic, brokers []*brokertest.Broker, partitions int32) {
	t.Helper()
	t.Parallel()
	cluster := brokertest.NewCluster(t, behindOneAddress(0))
	for _, zone := range zones {
		brokers = append(brokers, cluster.Start(brokertest.InZone(zone)))
	}
	partitions = int32(2 * len(zones))
	tp = createTopic(t, brokers[len(zones)-1], "spread", partitions).on(brokers[0])
	for _, b := range brokers {
		must.Eventually(t, "the partitions are spread", func() bool { return len(ledBy(b, partitions)) == 2 })
	}
	return tp.served(partitions), brokers, partitions
}

func TestARequestMayHaveLeadersInSeveralZones(t *testing.T) {
	tp, brokers, partitions := startInZones(t, "a", "a", "b")
	// In the leader's own zone a request is passed on whole, so the leader uploads it.
	near := ledBy(brokers[1], partitions)[0]
	expectCode(t, "a batch", tp.answerTo(tp.sendTo(near, -1, recordtest.Values("whole"))).ErrorCode, nil)
	must.Equal(t, "the pointers to other brokers' objects", 0, brokers[0].Int(othersPointers))

	tp.store(slices.Repeat([][]byte{recordtest.Values("mixed")}, int(partitions))...)
	for index := range partitions {
		if index == near {
			tp.awaitValues(index, "whole", "mixed")
		} else {
			tp.awaitValues(index, "mixed")
		}
	}
}

func TestRaceRelayedBatchOvertakesARequestThatWasPassedOnWhole(t *testing.T) {
	tp, brokers, partitions := startInZones(t, "a", "a", "b")
	near, far := ledBy(brokers[1], partitions)[0], ledBy(brokers[2], partitions)[0]
	awaitPut, release := holdJournalPuts(t, brokers[0])
	whole := tp.sendTo(near, -1, recordtest.Values("whole"))
	awaitPut()
	brokers[0].Bucket.Before(nil)
	mixed := tp.produceRequest(usualProduce, recordtest.Values("near"), recordtest.Values("far"))
	mixed.Topics[0].Partitions[0].Partition, mixed.Topics[0].Partitions[1].Partition = near, far
	tp.conn.Send(mixed)
	// This passes through the same uploads, so the second request has had its chance to overtake.
	other := tp.on(brokers[0])
	req := other.sendTo(ledBy(brokers[2], partitions)[1], -1, recordtest.Values("v"))
	expectCode(t, "another client's batch", other.answerTo(req).ErrorCode, nil)
	release()
	expectCode(t, "the first request", tp.answerTo(whole).ErrorCode, nil)
	// To refuse it would let a third request overtake its retry, in a partition that has not moved.
	expectCode(t, "the batch behind it", tp.answerTo(mixed).ErrorCode, nil)
	tp.awaitValues(near, "whole", "near")
	tp.awaitValues(far, "far")
}

func TestRacePartitionsMoveWhileTheirBatchesAreUploaded(t *testing.T) {
	tp, brokers, partitions := startInZones(t, "a", "a", "b")
	moving := ledBy(brokers[2], partitions)
	awaitPut, release := holdJournalPuts(t, brokers[0])
	for _, index := range moving {
		tp.sendTo(index, 0, recordtest.Values("before"))
	}
	awaitPut()
	tp.awaitRead()
	// One partition goes to the receiver, and one to the other broker of its zone.
	brokers[2].Stop()
	for _, b := range brokers[:2] {
		must.Eventually(t, "the partitions are spread", func() bool { return len(ledBy(b, partitions)) == 3 })
	}
	tp.served(partitions)
	brokers[0].Bucket.Before(nil)
	for _, index := range moving {
		tp.sendTo(index, 0, recordtest.Values("after"))
	}
	tp.awaitRead()
	// This passes through the same uploads, so the later batches have had their chance to overtake.
	for _, b := range brokers[:2] {
		stayed := slices.DeleteFunc(ledBy(b, partitions), func(i int32) bool { return slices.Contains(moving, i) })
		other := tp.on(b)
		req := other.sendTo(stayed[0], -1, recordtest.Values("v"))
		expectCode(t, "another client's batch", other.answerTo(req).ErrorCode, nil)
	}
	release()
	for _, index := range moving {
		tp.awaitValues(index, "before", "after")
	}
}

func TestAnUploadOfALeaderFollowsItsPartition(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, behindOneAddress(0))
	first := cluster.Start(brokertest.InZone("a"))
	tp := createTopic(t, first, "moving", 2)
	awaitPut, release := holdJournalPuts(t, first)
	tp.sendTo(0, 0, recordtest.Values("uploaded"))
	tp.sendTo(1, 0, recordtest.Values("uploaded"))
	awaitPut()
	tp.awaitRead()
	second := cluster.Start(brokertest.InZone("b"))
	must.Eventually(t, "a partition has moved", func() bool { return len(ledBy(second, 2)) == 1 })
	release()
	tp.on(second).awaitValues(ledBy(second, 2)[0], "uploaded")
	must.Equal(t, "the pointers to the old leader's objects", 1, first.Int(othersPointers))
}

// transactor writes transactions with the requests of one version of the protocol.
type transactor struct {
	relaying
	isV2     bool
	id       int64
	epoch    int16
	sequence int32
}

const relayedTransaction = "relayed"

func (r relaying) newTransactor(isV2 bool) *transactor {
	req := &kmsg.InitProducerIDRequest{
		Version: 4, TransactionalID: new(relayedTransaction), TransactionTimeoutMillis: 600_000,
		ProducerID: -1, ProducerEpoch: -1,
	}
	resp := succeed(r.t, r.atLeader.conn, req).(*kmsg.InitProducerIDResponse)
	return &transactor{relaying: r, isV2: isV2, id: resp.ProducerID, epoch: resp.ProducerEpoch}
}

// coordinate repeats a request for as long as the last transaction has not ended.
func (x *transactor) coordinate(req kmsg.Request) (resp kmsg.Response) {
	must.Eventually(x.t, kmsg.NameForKey(req.Key()), func() bool {
		resp = do(x.atLeader.conn, req)
		return len(codesIn(resp)) == 0
	})
	return resp
}

func (x *transactor) begin() {
	if !x.isV2 {
		x.coordinate(&kmsg.AddPartitionsToTxnRequest{
			Version: 3, TransactionalID: relayedTransaction, ProducerID: x.id, ProducerEpoch: x.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: x.name, Partitions: []int32{0}}},
		})
	}
}

func (x *transactor) send(value string) *kmsg.ProduceRequest {
	spec := recordtest.Spec{Transactional: true, ProducerID: x.id, Epoch: x.epoch, Sequence: x.sequence}
	req := x.produceRequest(map[bool]int16{true: 12, false: 11}[x.isV2],
		recordtest.Build(spec, recordtest.Item{Value: []byte(value)}))
	req.TransactionID = new(relayedTransaction)
	x.conn.Send(req)
	x.sequence++
	return req
}

// end returns once the partition has its marker at that offset.
func (x *transactor) end(commit bool, markerOffset int64) {
	resp := x.coordinate(&kmsg.EndTxnRequest{
		Version: map[bool]int16{true: 5, false: 3}[x.isV2], TransactionalID: relayedTransaction,
		ProducerID: x.id, ProducerEpoch: x.epoch, Commit: commit,
	}).(*kmsg.EndTxnResponse)
	if x.isV2 {
		x.id, x.epoch, x.sequence = resp.ProducerID, resp.ProducerEpoch, 0
	}
	must.Eventually(x.t, "the marker is written",
		func() bool { return x.atLeader.offsetAt(7, 0, -1).Offset > markerOffset })
}

func TestRaceTransactionIsAbortedWhileItsRelayedBatchIsUploaded(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		isV2    bool
		refusal *kerr.Error
	}{"v1": {false, kerr.InvalidTxnState}, "v2": {true, kerr.InvalidProducerEpoch}} {
		t.Run(name, func(t *testing.T) {
			x := startRelaying(t, 0).newTransactor(tc.isV2)
			if x.begin(); tc.isV2 {
				unannounced := *x
				unannounced.isV2 = false
				refused := x.answerTo(unannounced.send("no"))
				expectCode(t, "an unannounced batch", refused.ErrorCode, kerr.TransactionAbortable)
			}
			expectCode(t, "a batch", x.answerTo(x.send("aborted")).ErrorCode, nil)
			awaitPut, release := holdJournalPuts(t, x.receiver)
			late := x.send("late")
			awaitPut()
			// A later object shows that the receiver has gone on to the next request.
			const newest = `SELECT max(number) FROM journal_objects`
			lateObject := map[bool]int64{false: 2, true: 3}[tc.isV2]
			behind := x.sendTo(0, -1, recordtest.Values("plain"))
			must.Eventually(t, "there is a later object", func() bool { return x.leader.Int(newest) > lateObject })
			x.end(false, 2)
			x.begin()
			release()
			expectCode(t, "the late batch", x.answerTo(late).ErrorCode, tc.refusal)
			expectCode(t, "a plain batch behind it", x.answerTo(behind).ErrorCode, nil)

			if !tc.isV2 {
				x.sequence--
			}
			expectCode(t, "the next transaction's batch", x.answerTo(x.send("committed")).ErrorCode, nil)
			x.end(true, 5)
			req := x.fetchRequest(usualFetch, 0)
			req.IsolationLevel = 1
			read := x.atLeader.fetch(req)[0]
			must.Equal(t, "the stable offset, and the aborted transactions", []any{int64(6), 1, int64(1)},
				[]any{read.LastStableOffset, len(read.AbortedTransactions), read.AbortedTransactions[0].FirstOffset})
		})
	}
}

func TestAnOverlongTransactionalIDIsNotRelayed(t *testing.T) {
	r := startRelaying(t, 0)
	batch := recordtest.Build(recordtest.Spec{Transactional: true, ProducerID: 5}, recordtest.Item{Value: []byte("v")})
	req := r.produceRequest(12, batch)
	req.TransactionID = new(strings.Repeat("x", 32_000))
	before := r.link.bytes.Load()
	r.conn.Send(req)
	expectCode(t, "the batch", r.answerTo(req).ErrorCode, kerr.InvalidProducerIDMapping)
	must.Equal(t, "the bytes that have crossed", 0, r.link.bytes.Load()-before)
}

func TestTheReceiverAppliesACLsAndQuotas(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, withSASL, behindOneAddress(0))
	leader := cluster.Start(brokertest.InZone("b"))
	admin := leader.Dial().Login(brokertest.Admin)
	createUsers(t, admin, "ada", "bob")
	tp := topic{t: t, name: "guarded", id: mustCreateTopic(t, admin, "guarded", 1)}
	grant(t, admin, onTopic(access.Write, "ada", "guarded"))
	const rate, size = 1000, 500_000
	succeed(t, admin, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: new("ada")}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: rate}},
	}}})
	receiver := cluster.Start(brokertest.InZone("a"))
	produce := func(to *brokertest.Broker, user string, bytes int) *kmsg.ProduceResponse {
		req := tp.produceRequest(usualProduce, recordtest.Values(strings.Repeat("x", bytes)))
		return brokertest.Do[*kmsg.ProduceResponse](to.Dial().Login(user), req)
	}
	must.Equal(t, "another user is denied", true, denied(produce(receiver, "bob", 1)))
	resp := produce(receiver, "ada", size)
	must.Equal(t, "the errors", 0, len(codesIn(resp)))
	must.Equal(t, "the pause, in hundreds of seconds", size/rate/100, int(resp.ThrottleMillis+50_000)/100_000)
	must.Equal(t, "the pause at the leader", 0, produce(leader, "ada", 1).ThrottleMillis)
	must.Equal(t, "the pointers", 1, leader.Int(othersPointers))
}
