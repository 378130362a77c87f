package cli

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/client"
)

func TestTopicLifecycle(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.prints("topic list --json", "[]")
	term.do("topic create orders --partitions 2 --config retention.ms=7d --config cleanup.policy=compact,delete")
	term.fails("", "topic create orders", "already exists", "--if-not-exists")
	term.do("topic create orders --if-not-exists -p 5")
	term.prints("topic list", "TOPIC PARTITIONS orders 2")
	term.pipe("a\nb\n", "produce orders --key k --partition 1")

	topic := decoded[client.Topic](term, "topic describe orders")
	cluster := decoded[client.Cluster](term, "cluster describe")
	leader := int32(cluster.Brokers[0].ID)
	same(
		t,
		"partitions",
		topic.Partitions,
		[]client.Partition{{ID: 0, Leader: leader}, {ID: 1, Leader: leader, End: 2}},
	)
	same(t, "brokers", cluster.Brokers, []client.Broker{{ID: int(leader), Address: term.broker.Addr, Leads: 2}})
	same(t, "settings", slices.DeleteFunc(topic.Settings, func(s client.Setting) bool { return s.Default }),
		[]client.Setting{{Name: "cleanup.policy", Value: "compact,delete"}, {Name: "retention.ms", Value: "604800000"}})
	if plain, all := term.do("topic describe orders"), term.do("topic describe orders --defaults"); strings.Contains(
		plain,
		"segment.ms",
	) ||
		!strings.Contains(all, "segment.ms") {
		t.Errorf("only --defaults should show segment.ms:\n%s\n%s", plain, all)
	}

	term.fails("", "topic delete orders prices", `"prices" does not exist`)
	term.do("topic delete orders")
	term.prints("topic list --json", "[]")
}

func TestTopicCreatePassesOnAReplicationFactor(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.fails("", "topic create orders --replication-factor 65539", "cannot have a replication factor")
	term.do("topic create orders --replication-factor 3")
	topics := must.Get(kadm.NewClient(term.broker.Client()).ListTopics(t.Context(), "orders"))(t)
	same(t, "replicas", topics["orders"].Partitions.NumReplicas(), 3)
}

func TestTopicDescribeShowsADefaultRetentionThatExpiresRecords(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create kept")
	if got := term.do("topic describe kept"); strings.Contains(got, "retention.ms") {
		t.Errorf("a topic that keeps everything shows a retention:\n%s", got)
	}
	limited := terminal{t, brokertest.Start(t, func(c *broker.Config) { c.Gateway.DefaultRetentionMs = 3_600_000 })}
	limited.fails(aged(2*time.Hour), "produce brief --create --format json", "retention of 1h", "retention.ms=-1")
	mentions(t, limited.do("topic describe brief"), "retention.ms 3600000 default")
}

func TestTopicAlter(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create orders -p 2 --config retention.ms=1000")
	term.fails("", "topic alter orders", "nothing to change")
	term.fails("", "topic alter orders -p 1 --config segment.ms=1h", "can only be added")
	term.fails("", "topic alter orders -p 4 --config retention.hours=1", "retention.hours")
	term.fails("", "topic alter orders --unset retention.sm", "retention.sm")
	term.prints("topic list", "TOPIC PARTITIONS orders 2")

	term.do("topic alter orders -p 3 --config retention.bytes=1GiB --unset retention.ms")
	topic := decoded[client.Topic](term, "topic describe orders")
	same(t, "partitions", len(topic.Partitions), 3)
	same(t, "settings", slices.DeleteFunc(topic.Settings, func(s client.Setting) bool { return s.Default }),
		[]client.Setting{{Name: "retention.bytes", Value: "1073741824"}})
}

func TestTopicMistakesCreateNothing(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create orders -p 1")
	for _, command := range []string{
		"produce", "consume", "consume --group g", "topic describe", "topic delete", "topic alter -p 2",
	} {
		term.fails("a\n", command+" ordres", `topic "ordres" does not exist; did you mean "orders"?`)
	}
	term.fails("", "consume prices", "varve topic create prices")
	term.fails("", "topic create a/b", "a/b")
	term.fails("", "topic create x -p 0", "cannot have 0 partitions")
	term.fails("", "topic create x -p 4294967297", "cannot have")
	term.fails("", "topic create x --config retention.ms", "NAME=VALUE")
	term.fails("", "topic create x --config retention.ms=1M", "minutes or months")
	term.fails("", "topic create x --config cleanup.policy=shred", "cleanup.policy")
	term.fails("", "produce x no-such-file --create", "no-such-file")
	term.prints("topic list", "TOPIC PARTITIONS orders 1")
}
