package integration

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestOneConsumerGetsBothPartitionsInOrder(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(_ *testing.T, w *groupFixture) {
		m := w.join("g")
		w.awaitShares([]*member{m}, 2)
		w.produce(200)
		w.awaitRecords(m, 0)
	})
}

func TestThreeConsumersOnTwoPartitionsLeaveOneIdle(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, w *groupFixture) {
		members := []*member{w.join("g"), w.join("g"), w.join("g")}
		brokertest.Eventually(t, "all three are in one generation", func() bool {
			generations := map[int32]int{}
			for _, m := range members {
				_, generation := m.client.GroupMetadata()
				generations[generation]++
			}
			return len(generations) == 1 && generations[-1]+generations[0] == 0
		})
		w.awaitShares(members, 0, 1, 1)
	})
}

func TestTwoGroupsEachGetEverything(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(_ *testing.T, w *groupFixture) {
		billing, audit := w.join("billing"), w.join("audit")
		w.awaitRecords(billing, 0)
		w.awaitRecords(audit, 0)
	})
}

func TestAStoppedConsumersPartitionsMoveToTheRest(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(_ *testing.T, w *groupFixture) {
		first := w.join("g")
		w.awaitRecords(first, 0)
		w.commit(first)
		second := w.join("g")
		w.awaitShares([]*member{first, second}, 1, 1)
		first.stop()
		w.awaitShares([]*member{second}, 2)
		w.produce(3)
		w.awaitRecords(second, 5)
	})
}

func TestAResetReplaysFromAnyOffset(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, w *groupFixture) {
		reset := func(to int64) error {
			var offsets kadm.Offsets
			for p := range int32(groupPartitions) {
				offsets.AddOffset(groupTopic, p, to, -1)
			}
			return w.admin.CommitAllOffsets(t.Context(), "g", offsets)
		}
		for _, from := range []int{3, 0, 4} {
			ok(t, reset(int64(from)))
			m := w.join("g")
			w.awaitRecords(m, from)
			w.commit(m)
			if err := reset(1); !errors.Is(err, kerr.UnknownMemberID) ||
				w.committed("g") != [groupPartitions]int64{5, 5} {
				t.Fatalf("a reset of a live group gave %v and left %v", err, w.committed("g"))
			}
			m.stop()
		}
	})
}

func TestAGroupKeepsItsOffsetsWhenItChangesProtocol(t *testing.T) {
	t.Parallel()
	w := start(t)
	from := 0
	for _, name := range []string{"eager", "uniform", "cooperative"} {
		m := w.join("g", protocols[name]...)
		w.awaitRecords(m, from)
		w.commit(m)
		described, err := w.admin.DescribeConsumerGroups(t.Context(), "g")
		if isConsumer := err == nil && described.Error() == nil; isConsumer != (name == "uniform") {
			t.Fatalf("with %s: %+v, %v", name, described, err)
		}
		m.stop()
		from = w.end
		w.produce(2)
	}
}

func TestTheBrokerMatchesPatterns(t *testing.T) {
	t.Parallel()
	w := start(t, protocols["uniform"]...)
	w.awaitRecords(w.join("g", kgo.ConsumeTopics("^ord.*s$"), kgo.ConsumeRegex()), 0)
}

func TestAStaticMemberRestartsWithoutARebalance(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, w *groupFixture) {
		steady := w.join("g", kgo.InstanceID("steady"))
		w.awaitShares([]*member{steady}, 2)
		restarting := w.join("g", kgo.InstanceID("restarting"))
		w.awaitShares([]*member{steady, restarting}, 1, 1)
		before := steady.standing()
		restarting.stop()
		w.awaitShares([]*member{steady, w.join("g", kgo.InstanceID("restarting"))}, 1, 1)
		if after := steady.standing(); after != before {
			t.Errorf("the other member went from %+v to %+v", before, after)
		}
	})
}

// standing is the state of a member that a rebalance would change.
type standing struct {
	id         string
	generation int32
	changes    int
}

func (m *member) standing() standing {
	id, generation := m.client.GroupMetadata()
	m.mu.Lock()
	defer m.mu.Unlock()
	return standing{id, generation, m.changes}
}
