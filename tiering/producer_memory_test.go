package tiering_test

import (
	"errors"
	"testing"
	"time"

	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/producers"
)

const producerBudget = 1000 * producers.TypicalBytes

func withProducerBudget(s *tiering.Settings) { s.ProducerBytes = producerBudget }

func (n *node) remembered(index int32) int {
	n.t.Helper()
	all, err := n.partition(index).Producers()
	n.must(err)
	return len(all)
}

func TestPartitionsShareOneBudgetForProducers(t *testing.T) {
	f := newFixture(t)
	n := f.lead(2, withProducerBudget)
	n.writeOnce(0, 0, 500)
	id, err := int64(500), error(nil)
	for ; err == nil && id < 2000; id++ {
		_, err = n.send(1, batchOf(id, 0))
	}
	if !errors.Is(err, tiering.ErrBacklogged) || id < 800 || id > 1100 {
		t.Fatalf("with room for about 1000 producers, number %d got %v", id, err)
	}
	brokertest.Eventually(t, "the limit is named", func() bool { return n.logged.Has("limit=producer-memory") })

	// All of them may still retry, so none goes, and they and plain producers write on.
	n.log.ForgetProducers(time.Now())
	n.expectRetry(0, batchOf(0, 0), 0)
	n.store(1, batchOf(500, 1))
	n.write(1, "plain")

	// Once they have been silent long enough, they make room for new ones.
	n.log.ForgetProducers(time.Now().Add(producers.RetryWindow + time.Minute))
	n.store(1, batchOf(5000, 0))
	n.store(0, batchOf(1, 1))
	if _, err := n.send(0, batchOf(5000, 1)); !errors.Is(err, producers.ErrOutOfOrder) {
		t.Errorf("a new producer's second batch gave %v", err)
	}
}

// silenceProducers stores producers of a partition that last wrote at the time given.
func (f *fixture) silenceProducers(index int32, count int64, at time.Time) {
	table, err := producers.Restore(nil, 0)
	f.must(err)
	for id := range count {
		batch := batchOf(id, 0)
		batch.Assign(id, 0)
		table.Committed(batch, at.UnixMilli())
	}
	f.Exec(`UPDATE partitions SET producer_state = $1 WHERE index = $2`, table.Snapshot(), index)
}

func TestTheLongestSilentProducersOfAnyPartitionGoFirst(t *testing.T) {
	f := newFixture(t)
	n := f.lead(3)
	for index, silence := range []time.Duration{time.Hour, 5 * time.Hour, 2 * time.Hour} {
		f.silenceProducers(int32(index), 300, time.Now().Add(-silence))
	}
	n = n.replace(withProducerBudget)
	n.partition(0)
	n.log.ForgetProducers(time.Now())
	if got := [...]int{n.remembered(0), n.remembered(1), n.remembered(2)}; got != [...]int{300, 0, 300} {
		t.Errorf("the partitions remember %v producers", got)
	}
}

func TestProducersOfAnIdlePartitionExpire(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1)
	f.silenceProducers(0, 10, time.Now().Add(-producers.Expiry-time.Minute))
	n = n.replace()
	brokertest.Eventually(t, "the producers are forgotten", func() bool { return n.remembered(0) == 0 })
}
