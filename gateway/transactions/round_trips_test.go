package transactions_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

const (
	markerPoll = "WHERE tp.commits IS NOT NULL"
	saving     = "UPDATE transactions t"
)

// periodic has a part of each statement that brokers send whether or not there are transactions.
var periodic = []string{
	markerPoll, "timeout_ms * interval", "SET lease_expires", "SELECT layout_version", "INSERT INTO usage", "-- ping",
}

// waitedFor returns the round trips that are not periodic.
func waitedFor(roundTrips []string) []string {
	return slices.DeleteFunc(roundTrips, func(sql string) bool {
		return slices.ContainsFunc(periodic, func(part string) bool { return strings.Contains(sql, part) })
	})
}

// Every round trip of both brokers is counted, in series or not, and no request is repeated. The transactions follow
// each other without a pause, so none has had to wait for the last.
func TestATransactionOfOneRecordTakesFourRoundTrips(t *testing.T) {
	for _, brokers := range []int{1, 2} {
		t.Run(fmt.Sprint(brokers, " brokers"), func(t *testing.T) {
			r := newFixture(t)
			leader, topic := r, "t"
			if brokers == 2 {
				leader = r.joinedBy(r.Start(func(c *broker.Config) { c.PostgresURL = r.postgres.URL }))
				topic = r.topicLedBy(leader)
			}
			for name, p := range map[string]protocol{"classic": classic, "v2": v2} {
				x := r.producer(name, p)
				x.leader = leader
				x.awaitNotices(topic)

				// The polls are not counted, so they must not help.
				polls := r.postgres.HoldStatement(markerPoll)
				polls.Await()
				// Other work, such as saving the catalog, can only add round trips. A run with none of it is exact.
				var roundTrips []string
				const inRun = 3
				for attempt := 0; attempt < 20 && len(roundTrips) != 4*inRun; attempt++ {
					r.postgres.Record()
					for range inRun {
						x.commitWithoutRetries(topic)
					}
					roundTrips = waitedFor(r.postgres.RoundTrips())
				}
				polls.Release()
				if len(roundTrips) != 4*inRun {
					t.Errorf("%s: %d took %d round trips:\n%.80q", name, inRun, len(roundTrips), roundTrips)
				}
			}
		})
	}
}

// commitWithoutRetries commits one record, and returns once a read_committed consumer has it.
func (p *producer) commitWithoutRetries(topic string) {
	p.t.Helper()
	if p.protocol == classic && p.code(p.addRequest(topic)) != 0 {
		p.t.Fatal("the partition was not added")
	}
	written := brokertest.Do[*kmsg.ProduceResponse](p.leader.conn, p.writeRequest(topic, "v")).Topics[0].Partitions[0]
	ended := brokertest.Do[*kmsg.EndTxnResponse](p.conn, p.endRequest(true))
	if written.ErrorCode != 0 || ended.ErrorCode != 0 {
		p.t.Fatalf("the batch got code %d, and the commit %d", written.ErrorCode, ended.ErrorCode)
	}
	if p.sequences[topic]++; p.protocol == v2 {
		p.epoch = ended.ProducerEpoch
		clear(p.sequences)
	}
	brokertest.Eventually(p.t, "the record can be read", func() bool {
		return len(p.leader.fetch(topic, written.BaseOffset, 1).RecordBatches) > 0
	})
}

// There are more producers than the shared pool has connections.
func TestStalledTransactionsDelayNoOffsetCommit(t *testing.T) {
	r := newFixture(t)
	var producers []*producer
	for i := range 20 {
		producers = append(producers, r.producer(fmt.Sprint(i), v2))
	}
	stall := r.postgres.HoldStatement(saving)
	var writes []func() int16
	for _, x := range producers {
		writes = append(writes, r.later(x.writeRequest("t", x.name)))
	}
	stall.Await()
	commit := &kmsg.OffsetCommitRequest{Version: 7, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 5}}},
	}}
	brokertest.Do[kmsg.Response](r.conn, commit)
	r.expectOffset(true, 5, nil)
	stall.Release()
	for _, outcome := range writes {
		if code := outcome(); code != 0 {
			t.Errorf("a stalled batch got code %d", code)
		}
	}
}
