package transactions_test

import (
	"crypto/rand"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata"
)

func TestTimeoutSurvivesARestart(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p protocol) {
		r := newFixture(t)
		vanished, other := r.producer("vanished", p), r.producer("other", p)
		vanished.write("t", "never")
		vanished.sendOffset(5)
		other.write("t", "kept")
		other.finish(true)
		r.crashAndRestart()
		if got := r.fetch("t", 0, 1); got.LastStableOffset != 0 || r.state("vanished") != "Ongoing" {
			t.Fatalf(
				"before its timeout the transaction is %s, and the stable offset %d",
				r.state("vanished"),
				got.LastStableOffset,
			)
		}
		r.overrun()
		r.expect("t", "kept")
		r.expectOffset(true, -1, nil)
		r.refuses("after the timeout", vanished.writeRequest("t", "late"), kerr.InvalidProducerEpoch)
		r.refuses(
			"after the timeout",
			vanished.endRequest(true),
			map[protocol]*kerr.Error{classic: kerr.ProducerFenced, v2: kerr.InvalidTxnState}[p],
		)
	})
}

func TestRequireStableWithholdsPendingOffsets(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p protocol) {
		r := newFixture(t)
		x := r.producer("x", p)
		x.sendOffset(4)
		x.sendOffset(5)
		r.expectOffset(true, -1, kerr.UnstableOffsetCommit)
		x.finish(true)
		r.expectOffset(true, 5, nil)
		x.sendOffset(9)
		r.expectOffset(true, -1, kerr.UnstableOffsetCommit)
		r.expectOffset(false, 5, nil)
		x.finish(false)
		r.expectOffset(true, 5, nil)
	})
}

func TestTopicDeletedInsideATransaction(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, p protocol) {
		r := newFixture(t)
		r.create("kept", nil)
		x := r.producer("x", p)
		x.write("t", "lost with its topic")
		x.write("kept", "a")
		x.sendOffset(1)
		if _, err := kadm.NewClient(r.Client()).DeleteTopic(t.Context(), "t"); err != nil {
			t.Fatal(err)
		}
		r.create("t", nil)
		r.expectOffset(true, -1, nil)
		x.finish(true)
		r.awaitState("x", "CompleteCommit")
		r.expect("kept", "a")
		r.expectOffset(true, -1, nil)
		delete(x.sequences, "t")
		x.write("t", "b")
		x.finish(true)
		r.expect("t", "b")
	})
}

func TestOnlyIdleIDsExpire(t *testing.T) {
	r := newFixture(t)
	idle, open := r.producer("idle", v2), r.producer("open", v2)
	idle.write("t", "a")
	idle.finish(true)
	r.awaitState("idle", "CompleteCommit")
	open.sendOffset(1)
	r.Exec(`UPDATE transactions SET updated_at = now() - interval '2 hours'`)
	r.producer("recent", v2)
	store, err := metadata.Open(t.Context(), r.PostgresURL)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	if err := store.Transactions.Expire(t.Context(), time.Hour, 10); err != nil {
		t.Fatal(err)
	}
	if got := r.state("idle") + "," + r.state("open") + "," + r.state("recent"); got != ",Ongoing,Empty" {
		t.Errorf("the states are %s", got)
	}
	r.refuses("an expired id", idle.writeRequest("t", "stale"), kerr.InvalidProducerIDMapping)
	again := r.producer("idle", v2)
	again.write("t", "b")
	again.finish(true)
	r.expect("t", "a", "b")
}

func TestLastEpochGivesWayToANewProducerID(t *testing.T) {
	r := newFixture(t)
	x := r.producer("x", v2)
	first := x.id
	x.epoch = math.MaxInt16 - 1
	r.Exec(`UPDATE transactions SET producer_epoch = $1`, x.epoch)
	x.write("t", "a")
	repeat := x.endRequest(true)
	x.finish(true)
	if again := r.must(repeat).(*kmsg.EndTxnResponse); x.id == first || x.epoch != 0 || again.ProducerID != x.id {
		t.Fatalf("producer %d went on as %d at epoch %d, and a repeat named %d", first, x.id, x.epoch, again.ProducerID)
	}
	x.write("t", "b")
	x.finish(true)
	r.expect("t", "a", "b")
}

func TestBadInputGetsKafkasCodeAtEachVersionAndChangesNothing(t *testing.T) {
	r := newFixture(t)
	r.create("other", nil)
	zombie := r.producer("x", classic)
	x := r.producer("x", classic)
	x.write("t", "a")
	ended := r.producer("ended", classic)
	ended.sendOffset(1)
	ended.finish(true)
	claim, long, none := initRequest("x"), initRequest("x"), initRequest("x")
	claim.ProducerID, claim.ProducerEpoch = zombie.id, zombie.epoch
	long.TransactionTimeoutMillis, none.TransactionTimeoutMillis = 900_001, 0

	const changes = `SELECT sum(version)::bigint + (SELECT count(*) FROM transaction_offsets) FROM transactions`
	before := r.Int(changes)
	for _, c := range []struct {
		what     string
		req      kmsg.Request
		from, to int16
		want     *kerr.Error
	}{
		{"fenced", claim, 3, 3, kerr.InvalidProducerEpoch},
		{"fenced", claim, 4, 5, kerr.ProducerFenced},
		{"fenced", zombie.addRequest("t"), 0, 1, kerr.InvalidProducerEpoch},
		{"fenced", zombie.addRequest("t"), 2, 3, kerr.ProducerFenced},
		{"fenced", zombie.announceRequest(), 0, 1, kerr.InvalidProducerEpoch},
		{"fenced", zombie.announceRequest(), 2, 4, kerr.ProducerFenced},
		{"fenced", zombie.endRequest(false), 0, 1, kerr.InvalidProducerEpoch},
		{"fenced", zombie.endRequest(false), 2, 5, kerr.ProducerFenced},
		{"fenced", zombie.offsetRequest(1), 0, 5, kerr.InvalidProducerEpoch},
		{"fenced", zombie.writeRequest("other", "b"), 3, 12, kerr.InvalidProducerEpoch},
		{"outside the transaction", x.writeRequest("other", "b"), 3, 10, kerr.InvalidTxnState},
		{"outside the transaction", x.writeRequest("other", "b"), 11, 11, kerr.TransactionAbortable},
		{"outside the transaction", x.offsetRequest(1), 0, 3, kerr.InvalidTxnState},
		{"outside the transaction", x.offsetRequest(1), 4, 4, kerr.TransactionAbortable},
		{"reversed", ended.endRequest(false), 0, 4, kerr.InvalidTxnState},
		{"timeout above the limit", long, 0, 5, kerr.InvalidTransactionTimeout},
		{"no timeout", none, 0, 5, kerr.InvalidTransactionTimeout},
		{"empty id", initRequest(""), 0, 5, kerr.InvalidRequest},
		{"long id", initRequest(strings.Repeat("x", transactions.MaxIDBytes+1)), 0, 5, kerr.InvalidRequest},
	} {
		for version := c.from; version <= c.to; version++ {
			c.req.SetVersion(version)
			r.refuses(c.what, c.req, c.want)
		}
	}
	if after := r.Int(changes); after != before {
		t.Errorf("the refusals made %d changes", after-before)
	}
	for ended.end = 0; ended.end < v2.end; ended.end++ {
		r.must(ended.endRequest(true))
	}
	x.finish(true)
	r.expect("t", "a")
	r.expect("other")
}

func TestLongestIDOfAnyBytesCommitsForTheLongestGroup(t *testing.T) {
	r := newFixture(t)
	noise := make([]byte, transactions.MaxIDBytes)
	_, _ = rand.Read(noise)
	x := r.producer("\x00\xff"+string(noise[2:]), v2)
	req := x.offsetRequest(1).(*kmsg.TxnOffsetCommitRequest)
	_, _ = rand.Read(noise)
	req.Group = string(noise)
	r.must(req)
	x.finish(true)
	r.awaitState(x.name, "CompleteCommit")
}

func TestAbortsHoldThroughMergingAndKeyCompaction(t *testing.T) {
	for policy, want := range map[string][]string{"delete": {"a=1", "b=1", "b=2"}, "compact": {"a=1", "b=2"}} {
		t.Run(policy, func(t *testing.T) {
			r := newFixture(t, func(c *broker.Config) {
				c.Log.CheckpointInterval, c.CompactionInterval = 10*time.Millisecond, 50*time.Millisecond
			})
			r.create("table", map[string]*string{"cleanup.policy": &policy, "min.cleanable.dirty.ratio": new("0")})
			tiered := func() {
				brokertest.Eventually(
					t,
					"all is in the bucket",
					func() bool { return r.Int(`SELECT count(*) FROM journal`) == 0 },
				)
			}
			slow, quick := r.producer("slow", classic), r.producer("quick", v2)
			for _, value := range []string{"a=1", "b=1", "b=2"} {
				quick.write("table", value)
				quick.finish(true)
				slow.write("table", "a=aborted")
				tiered()
			}
			slow.finish(false)
			r.awaitState("slow", "CompleteAbort")
			for range 8 {
				quick.write("table", "b=aborted")
				quick.finish(false)
				tiered()
			}
			r.awaitState("quick", "CompleteAbort")
			brokertest.Eventually(t, "the first segment is rewritten", func() bool {
				if policy == "delete" && r.Int(`SELECT count(*) FROM objects WHERE merge_at <= now()`) == 0 {
					r.Exec(`UPDATE segments SET written_at = written_at - interval '1 day 1 hour'`)
					r.Exec(`UPDATE objects SET merge_at = 'epoch'`)
				}
				return r.Int(`SELECT count(*) FROM segments WHERE base_offset = 0 AND end_offset > 10`) == 1 &&
					(policy == "delete" || r.Int(`SELECT count(*) FROM cleanings`) > 0)
			})
			r.crashAndRestart()
			r.expect("table", want...)
		})
	}
}
