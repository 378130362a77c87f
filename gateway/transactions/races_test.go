package transactions_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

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

// In the classic protocol only the serial tells the two transactions apart.
func TestRaceEndTxnStallsInABrokerWhileItsClientGoesOn(t *testing.T) {
	r := newFixture(t)
	elsewhere := &fixture{Broker: r.Start(), t: t}
	elsewhere.conn = elsewhere.Dial()
	x := elsewhere.producer("x", classic)
	elsewhere.must(x.announceRequest())
	decision := r.postgres.HoldStatement("owed AS")
	stalled := r.later(x.endRequest(true))
	decision.Await()
	x.finish(true)
	elsewhere.must(x.announceRequest())
	decision.Release()
	if code, state := stalled(), r.state("x"); code == 0 || state != "Ongoing" {
		t.Errorf("the stalled commit got code %d, and the next transaction is %s", code, state)
	}
}

// A read that stalls for a whole lease may find the client's next transaction.
func TestRaceLeaseRunsOutWhileEndTxnReads(t *testing.T) {
	r := newFixture(t, func(config *broker.Config) { config.Lease = 2 * time.Second })
	x := r.producer("x", classic)
	r.must(x.announceRequest())
	read := r.postgres.HoldStatement("FROM transactions t WHERE id = $1")
	stalled := r.later(x.endRequest(true))
	read.Await()
	renewal := r.postgres.HoldStatement("SET lease_expires")
	defer renewal.Release()
	brokertest.Eventually(t, "the lease has run out", func() bool {
		return r.Int(`SELECT count(*) FROM sessions WHERE lease_expires < now()`) == 1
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
