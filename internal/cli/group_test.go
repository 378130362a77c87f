package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/client"
)

// awaitShares waits until a group's members have so many partitions of a topic, in rising order.
func (term terminal) awaitShares(name, topic string, want ...int) (group client.Group) {
	term.t.Helper()
	brokertest.Eventually(term.t, fmt.Sprintf("shares of %v in group %s", want, name), func() bool {
		if _, err := term.try("", "group describe "+name); err != nil {
			return false
		}
		group = decoded[client.Group](term, "group describe "+name)
		var shares []int
		for _, m := range group.Members {
			shares = append(shares, len(m.Partitions[topic]))
		}
		slices.Sort(shares)
		return group.State == "Stable" && slices.Equal(shares, want)
	})
	return group
}

func TestGroupResumesAndResets(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create days -p 1")
	for day := 1; day <= 5; day++ {
		term.pipe(fmt.Sprintf(`{"value":%d,"timestamp":"2026-03-0%d"}`, day, day), "produce days --format json")
	}
	term.prints("consume days --group billing --limit 2", "1 2")
	term.prints("group list", "GROUP TYPE STATE billing classic Empty")
	term.prints("group describe billing", `
		GROUP TYPE STATE ASSIGNOR MEMBERS LAG
		billing classic Empty - 0 3
		TOPIC PARTITION COMMITTED END LAG MEMBER
		days 0 2 5 3 -`)
	term.prints("group reset-offsets billing --to start --dry-run", "TOPIC PARTITION FROM TO days 0 2 0")
	term.prints("consume days --group billing", "3 4 5")
	term.prints("consume days --group billing", "")
	for flags, want := range map[string]string{
		"--to start": "1 2 3 4 5", "--to end": "", "--offset 3 --topic days --partition 0": "4 5",
		"--to 2026-03-05": "5",
	} {
		term.do("group reset-offsets billing " + flags)
		term.prints("consume days --group billing", want)
	}

	for _, command := range []string{"describe", "delete", "reset-offsets --to start --topic days"} {
		term.fails("", "group "+command+" biling", `group "biling" does not exist; did you mean "billing"?`)
	}
	term.fails("", "group reset-offsets billing", "--to start")
	term.fails("", "group reset-offsets billing --to end --topic dais", `did you mean "days"?`)
	term.fails("", "consume days --group billing --offset 1", "reset-offsets")
	term.prints("group reset-offsets audit --create --topic days --offset -1", "TOPIC PARTITION FROM TO days 0 - 4")
	term.prints("consume days --group audit", "5")
	term.do("group delete billing audit")
	term.prints("group list --json", "[]")
}

func TestCommitsClaimNoLeaderEpoch(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create days -p 1")
	term.do("group reset-offsets billing --create --topic days --to end")
	other, err := kgo.NewClient(kgo.SeedBrokers(term.broker.Addr))
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	offsets, err := kadm.NewClient(other).FetchOffsets(t.Context(), "billing")
	if got := offsets["days"][0]; err != nil || got.LeaderEpoch != -1 {
		t.Errorf("the commit is %+v, %v", got, err)
	}
}

func TestGroupMembersShareAndTakeOver(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create work -p 2")
	first, second := term.start("consume work -g team -f"), term.start("consume work -g team -f")
	term.awaitShares("team", "work", 1, 1)
	term.fails("", "group delete team", "stop its consumers")
	term.fails("", "group reset-offsets team --to start", "stop its consumers")
	term.pipe("a", "produce work -p 0")
	term.pipe("b", "produce work -p 1")
	brokertest.Eventually(
		term.t,
		"a record each",
		func() bool { return len(first.words()) == 1 && len(second.words()) == 1 },
	)

	first.interrupt()
	term.pipe("c", "produce work -p 0")
	term.pipe("d", "produce work -p 1")
	brokertest.Eventually(term.t, "the rest", func() bool { return len(second.words()) >= 3 })
	second.interrupt()
	same(
		t,
		"records",
		slices.Sorted(slices.Values(append(first.words(), second.words()...))),
		strings.Fields("a b c d"),
	)
	same(t, "lag", decoded[client.Group](term, "group describe team").Lag, 0)
}

func TestGroupLedByTheCommandLineServesOtherClients(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create work -p 2")
	term.start("consume work -g mixed -f")
	term.awaitShares("mixed", "work", 2)
	term.broker.Client(
		kgo.ConsumerGroup("mixed"),
		kgo.ConsumeTopics("work"),
		kgo.Balancers(kgo.RangeBalancer()),
		kgo.ClientID("two\nlines"),
	)
	term.awaitShares("mixed", "work", 1, 1)
	if table := term.do("group describe mixed"); strings.Contains(table, "two\nlines") ||
		!strings.Contains(table, `"two\nlines"`) {
		t.Errorf("a client id was not quoted:\n%s", table)
	}
}

func TestGroupOfTheConsumerProtocol(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create work -p 2")
	term.pipe("a\nb\nc\n", "produce work -p 1")
	//nolint:staticcheck // This is franz-go's own key.
	optIn := context.WithValue(context.Background(), "opt_in_kafka_next_gen_balancer_beta", true)
	consumer := term.broker.Client(
		kgo.WithContext(optIn),
		kgo.ConsumerGroup("modern"),
		kgo.ConsumeTopics("work"),
		kgo.DisableAutoCommit(),
	)
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Timeout)
	defer cancel()
	if err := consumer.CommitRecords(ctx, consumer.PollRecords(ctx, 1).Records()...); err != nil {
		t.Fatal(err)
	}
	group := term.awaitShares("modern", "work", 2)
	member := group.Members[0].ID
	same(t, "type", group.Type, "consumer")
	same(t, "offsets", group.Offsets, []client.Progress{
		{Topic: "work", Partition: 0, Member: member},
		{Topic: "work", Partition: 1, Committed: new(int64(1)), End: 3, Lag: new(int64(2)), Member: member},
	})
	consumer.Close()
	term.do("group reset-offsets modern --offset -1")
	term.prints("group list", "GROUP TYPE STATE modern consumer Empty")
	term.prints("consume work --group modern", "c")
}
