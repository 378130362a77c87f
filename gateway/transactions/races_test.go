package transactions_test

import (
	"encoding/json"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/forward"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// The races under a partition's append lock are tested in package tiering.

func TestRaceDelayedEndTxnMeetsTheNextTransaction(t *testing.T) {
	r := newFixture(t)
	x := r.producer("x", v2)
	x.write("t", "first")
	delayed := x.endRequest(true)
	x.finish(true)
	x.write("t", "second")
	r.refuses("a delayed commit", delayed, kerr.ProducerFenced)
	x.finish(false)
	r.expect("t", "first")
}

// In the classic protocol only the serial tells the two transactions apart. The broker has it from a read, or from the
// producer's previous request.
func TestRaceEndTxnStallsInABrokerWhileItsClientGoesOn(t *testing.T) {
	r := newFixture(t)
	elsewhere := r.joinedBy(r.Start())
	for name, first := range map[string]*fixture{"read": elsewhere, "remembered": r} {
		x := elsewhere.producer(name, classic)
		first.must(x.announceRequest())
		decision := r.postgres.HoldStatement("owed AS")
		stalled := r.later(x.endRequest(true))
		decision.Await()
		x.finish(true)
		elsewhere.must(x.announceRequest())
		decision.Release()
		if code, state := stalled(), r.state(name); code == 0 || state != "Ongoing" {
			t.Errorf("serial %s: the stalled commit got code %d, and the next transaction is %s", name, code, state)
		}
	}
}

func TestABrokerThatRemembersAnEarlierTransactionServesTheRetry(t *testing.T) {
	r := newFixture(t)
	elsewhere := r.joinedBy(r.Start())
	x := r.producer("x", classic)
	elsewhere.must(x.announceRequest())
	r.refuses("the first attempt", x.endRequest(true), kerr.CoordinatorLoadInProgress)
	if code, state := r.code(x.endRequest(true)), r.state("x"); code != 0 || state != "CompleteCommit" {
		t.Errorf("the retry got code %d, and the transaction is %s", code, state)
	}
}

// The leader remembers that the partition was added, but the transaction has ended since.
func TestRaceAnnouncedBatchArrivesAfterItsMarker(t *testing.T) {
	r := newFixture(t)
	x := r.producer("x", classic)
	r.must(x.addRequest("t"))
	x.finish(false)
	r.awaitState("x", "CompleteAbort")
	r.refuses("after the abort", x.writeRequest("t", "late"), kerr.InvalidTxnState)

	// The partition joins the next transaction without a notice, as it does through a broker that sends none.
	r.Exec(`
WITH begun AS (UPDATE transactions SET phase = 'ongoing', serial = serial + 1, started_at = now() RETURNING *)
INSERT INTO transaction_partitions SELECT p.id, producer_id, serial, begun.id FROM begun, partitions p`)
	r.must(x.writeRequest("t", "next"))
	x.finish(true)
	r.expect("t", "next")
}

func TestAnAnnouncedPartitionTakesNoBatchUnderAnotherID(t *testing.T) {
	r := newFixture(t)
	x, other := r.producer("x", classic), r.producer("other", classic)
	r.must(x.addRequest("t"))
	x.name = other.name
	r.refuses("under another id", x.writeRequest("t", "forged"), kerr.InvalidProducerIDMapping)
}

// The test is a coordinator whose notice is delayed. Meanwhile the marker is written, the partition moves away and
// back, and the next transaction begins. The notice then reaches a leader with no memory of that marker.
func TestRaceLateNoticeWritesAMarkerAgain(t *testing.T) {
	r := newFixture(t)
	stream := r.dialForNotices()
	receipts := json.NewDecoder(stream)
	var first, answer struct {
		Number, Clock int64
		Done          bool
	}
	must.Succeed(t, receipts.Decode(&first))

	away := r.joinedBy(r.Start())
	topic := r.topicLedBy(away)
	x := r.producer("x", classic)
	x.leader = away
	x.write(topic, "first")
	x.finish(true)
	r.awaitState("x", "CompleteCommit")
	away.Stop()
	x.leader = r
	x.write(topic, "second")

	must.Succeed(t, json.NewEncoder(stream).Encode(map[string]any{
		"number": 1, "since": first.Clock, "phase": "committed", "transactional_id": []byte("x"), "producer_id": x.id,
		"epoch": x.epoch, "serial": 1, "partitions": []int64{r.Int(`SELECT partition_id FROM transaction_partitions`)},
	}))
	for answer.Number == 0 {
		must.Succeed(t, receipts.Decode(&answer))
	}
	if answer.Done {
		t.Error("the leader says that it has acted on the notice")
	}
	x.finish(false)
	r.expect(topic, "first")
}

// The delayed notice says that the partition has been added. Another leader has written the marker since, so a batch
// that was let in would open a transaction that nothing ever ends.
func TestRaceLateNoticeLetsABatchInAfterItsMarker(t *testing.T) {
	r := newFixture(t)
	stream := r.dialForNotices()
	receipts := json.NewDecoder(stream)
	var first, answer struct{ Number, Clock int64 }
	must.Succeed(t, receipts.Decode(&first))

	away := r.joinedBy(r.Start())
	topic := r.topicLedBy(away)
	x := r.producer("x", classic)
	r.must(x.addRequest(topic))
	partition := r.Int(`SELECT partition_id FROM transaction_partitions`)
	x.finish(false)
	r.awaitState("x", "CompleteAbort")
	away.Stop()
	r.expect(topic)

	must.Succeed(t, json.NewEncoder(stream).Encode(map[string]any{
		"number": 1, "since": first.Clock, "phase": "ongoing", "transactional_id": []byte("x"), "producer_id": x.id,
		"epoch": x.epoch, "serial": 1, "partitions": []int64{partition},
	}))
	for answer.Number == 0 {
		must.Succeed(t, receipts.Decode(&answer))
	}
	r.refuses("after the abort", x.writeRequest(topic, "late"), kerr.InvalidTxnState)
}

// dialForNotices opens a stream to the fixture's broker, which must be the only one, as a coordinator would.
func (r *fixture) dialForNotices() net.Conn {
	db, err := pgx.Connect(r.t.Context(), r.PostgresURL)
	must.Succeed(r.t, err)
	defer db.Close(r.t.Context())
	var address string
	var secret []byte
	hello := forward.Hello{Purpose: forward.PurposeTransactions}
	must.Succeed(r.t, db.QueryRow(r.t.Context(), `SELECT s.id, peer_address, peer_secret FROM sessions s, cluster`).
		Scan(&hello.To, &address, &secret))
	stream, err := net.Dial("tcp", address)
	must.Succeed(r.t, err)
	r.t.Cleanup(func() { _ = stream.Close() })
	must.Succeed(r.t, stream.SetDeadline(time.Now().Add(brokertest.Timeout)))
	must.Succeed(r.t, forward.Open(stream, secret, hello))
	return stream
}

func TestALeaderThatCannotBeToldFindsItsMarkers(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p protocol) {
		r := newFixture(t)
		refuser, err := net.Listen("tcp", "127.0.0.1:0")
		must.Succeed(t, err)
		var refusing sync.WaitGroup
		refusing.Go(func() {
			for conn, err := refuser.Accept(); err == nil; conn, err = refuser.Accept() {
				_ = conn.Close()
			}
		})
		t.Cleanup(func() { _ = refuser.Close(); refusing.Wait() })
		x := r.producer("x", p)
		x.leader = r.joinedBy(r.Start(func(c *broker.Config) { c.PeerAdvertise = refuser.Addr().String() }))
		topic := r.topicLedBy(x.leader)
		for _, value := range []string{"first", "aborted", "last"} {
			x.write(topic, value)
			x.finish(value != "aborted")
		}
		x.leader.expect(topic, "first", "last")
	})
}

// A read that stalls for a whole lease may find the client's next transaction.
func TestRaceLeaseRunsOutWhileEndTxnReads(t *testing.T) {
	r := newFixture(t, func(config *broker.Config) { config.Lease = 2 * time.Second })
	x := r.producer("x", classic)
	r.must(x.announceRequest())
	r.Stop() // The next broker does not know the serial, and so must read.
	r.restart()
	read := r.postgres.HoldStatement("FROM transactions t WHERE id = ANY($1)")
	stalled := r.later(x.endRequest(true))
	read.Await()
	renewal := r.postgres.HoldStatement("SET lease_expires")
	defer renewal.Release()
	brokertest.Eventually(t, "the lease has run out", func() bool {
		return r.Int(`SELECT count(*) FROM sessions WHERE NOT fenced AND lease_expires < now()`) == 1
	})
	read.Release()
	if code := stalled(); code != kerr.NotCoordinator.Code {
		t.Errorf("the stalled commit got %v", kerr.ErrorForCode(code))
	}
	if r.Int(`SELECT count(*) FROM transactions WHERE phase = 'ongoing'`) != 1 {
		t.Error("the stalled commit ended the transaction")
	}
}

func TestRaceTwoLeadersEachClearTheLastButOnePartition(t *testing.T) {
	r := newFixture(t)
	r.create("u", nil)
	r.Start()
	brokertest.Eventually(t, "each broker leads a topic", func() bool {
		return r.Int(`SELECT count(DISTINCT leader) FROM partitions`) == 2
	})
	x := r.producer("x", classic)
	r.must(x.addRequest("t"))
	r.must(x.addRequest("u"))

	// Each leader's commit begins while the other's partition is still there.
	r.Exec(`
CREATE FUNCTION meet() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM nextval('arrivals');
    WHILE (SELECT last_value FROM arrivals) < 2 LOOP PERFORM pg_sleep(0.005); END LOOP;
    RETURN NULL;
END $$;
CREATE SEQUENCE arrivals;
CREATE TRIGGER meet AFTER DELETE ON transaction_partitions FOR EACH ROW EXECUTE FUNCTION meet()`)
	x.finish(true)
	r.awaitState("x", "CompleteCommit")
	r.must(x.addRequest("t"))
}

func TestRaceGroupChangesWhileOffsetsBecomePending(t *testing.T) {
	r := newFixture(t)
	x := r.producer("x", v2)
	heartbeat := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	heartbeat.Version, heartbeat.Group, heartbeat.MemberID, heartbeat.RebalanceTimeoutMillis = 1, "g", "member", 60_000
	heartbeat.SubscribedTopicNames, heartbeat.Topics = []string{"t"}, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	req := x.offsetRequest(1).(*kmsg.TxnOffsetCommitRequest)
	brokertest.Eventually(t, "the member has joined", func() bool {
		resp := brokertest.Do[*kmsg.ConsumerGroupHeartbeatResponse](r.conn, heartbeat)
		req.MemberID, req.Generation = heartbeat.MemberID, resp.MemberEpoch
		return resp.ErrorCode == 0
	})
	pending := r.postgres.HoldStatement("offsets_added AS")
	outcome := r.later(req)
	pending.Await()
	heartbeat.MemberEpoch, heartbeat.Topics = -1, nil
	brokertest.Do[kmsg.Response](r.conn, heartbeat)
	// The partition's next owner would start from here.
	r.expectOffset(true, -1, nil)
	pending.Release()
	if code := outcome(); code != kerr.UnknownMemberID.Code {
		t.Errorf("the offsets of a member that has left got %v", kerr.ErrorForCode(code))
	}
}
