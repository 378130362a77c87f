//go:build integration

package connect

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

const (
	orders          = "orders"
	orderPartitions = 2
	ordersPerBatch  = 100
	orderRetention  = "1234567890"

	// This topic has no retention of its own, and takes the 90 days of Kafka's brokers.
	clicks         = "clicks"
	clickRetention = "7776000000"
)

// migration is a topic in Apache Kafka on its way into Varve.
type migration struct {
	t            *testing.T
	mirror       *kafka.Process
	producer     *kgo.Client
	kafka, varve *kadm.Client
	original     []*kgo.Record // the committed ones
	copy         *harness.Follower
}

func TestMirrorMakerMigrates(t *testing.T) {
	t.Parallel()
	old := kafka.Start(t, map[string]string{"log.retention.hours": "2160"})
	cluster := startVarve(t, 1)
	broker := cluster.Brokers[0]
	producer := broker.Client(kgo.SeedBrokers(old.Addr()), kgo.TransactionalID("shop"),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	m := &migration{
		t:        t,
		producer: producer,
		kafka:    kadm.NewClient(producer),
		varve:    kadm.NewClient(broker.Client()),
		copy:     broker.Follow(orders),
		mirror: newProgram(t, "MirrorMaker", kafka.Classpath(t, kafka.MirrorMaker, kafka.Logger),
			"org.apache.kafka.connect.mirror.MirrorMaker", documentedProperties(t, old.Addr(), cluster.Bootstrap())),
	}
	retention := map[string]*string{"retention.ms": new(orderRetention)}
	if _, err := m.kafka.CreateTopic(harness.Context(t), orderPartitions, 1, retention, orders); err != nil {
		t.Fatal(err)
	}
	// Varve does not take this setting, which must not stop the copy.
	refused := map[string]*string{"max.decompressed.message.bytes": new("1000000")}
	if _, err := m.kafka.CreateTopic(harness.Context(t), 1, 1, refused, clicks); err != nil {
		t.Fatal(err)
	}
	m.transact(kgo.TryAbort)
	m.transact(kgo.TryCommit)
	m.mirror.Launch()
	m.awaitCopy("the copy")

	m.mirror.Crash()
	m.transact(kgo.TryAbort)
	m.transact(kgo.TryCommit)
	perPartition := len(m.original) / orderPartitions
	read := map[string]int{"caught-up": perPartition, "behind": perPartition * 3 / 4}
	for group, records := range read {
		m.commit(group, records)
	}
	m.mirror.Launch()
	m.awaitCopy("the copy after MirrorMaker was killed")
	m.awaitGroup("caught-up", perPartition, perPartition)
	// MirrorMaker may have no translation for a group that is behind, but must not move it ahead.
	m.awaitGroup("behind", 0, read["behind"])

	for topic, retention := range map[string]string{orders: orderRetention, clicks: clickRetention} {
		configs, err := m.varve.DescribeTopicConfigs(harness.Context(t), topic)
		if err != nil || !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool {
			return c.Key == "retention.ms" && c.MaybeValue() == retention
		}) {
			t.Errorf("the copy of %s lacks retention.ms=%s: %v", topic, retention, err)
		}
	}
	topics, err := m.kafka.ListTopics(harness.Context(t))
	if err != nil || !slices.Equal(topics.Names(), []string{clicks, orders}) {
		t.Errorf("Kafka has the topics %v, %v; want no new one", topics.Names(), err)
	}
}

// documentedProperties returns the manual's configuration, with only the two addresses changed.
func documentedProperties(t *testing.T, kafkaAddr, varveAddr string) string {
	page, err := os.ReadFile(filepath.Join(harness.Checkout(t), "docs", "how-to", "migrating.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(page), "```properties\n")
	properties, _, _ := strings.Cut(rest, "```")
	addresses := map[string]string{"kafka.example.com:9092": kafkaAddr, "varve.example.com:9092": varveAddr}
	for example, addr := range addresses {
		if !strings.Contains(properties, example) {
			t.Fatalf("the properties in docs/how-to/migrating.md lack %s", example)
		}
		properties = strings.ReplaceAll(properties, example, addr)
	}
	return properties
}

// transact writes a batch of orders to Kafka. Aborted ones make the offsets of the two clusters differ.
func (m *migration) transact(outcome kgo.TransactionEndTry) {
	var records []*kgo.Record
	for i := range ordersPerBatch {
		n := len(m.original) + i
		record := &kgo.Record{
			Topic: orders, Partition: int32(i % orderPartitions), Timestamp: time.Now().Add(-time.Hour),
			Key: fmt.Appendf(nil, "order-%d", n), Value: fmt.Appendf(nil, "\x00\xff committed: %t", outcome),
			Headers: []kgo.RecordHeader{{Key: "number", Value: fmt.Append(nil, n)}},
		}
		if i%10 == 0 {
			record.Value = nil
		}
		records = append(records, record)
	}
	ctx := harness.Context(m.t)
	began := m.producer.BeginTransaction()
	produced := m.producer.ProduceSync(ctx, records...).FirstErr()
	if err := errors.Join(began, produced, m.producer.EndTransaction(ctx, outcome)); err != nil {
		m.t.Fatal(err)
	}
	if outcome == kgo.TryCommit {
		m.original = append(m.original, records...)
	}
}

// commit stores, in Kafka, that a group has read so many records of each partition.
func (m *migration) commit(group string, records int) {
	var offsets kadm.Offsets
	for partition := range int32(orderPartitions) {
		offsets.AddOffset(orders, partition, inPartition(m.original, partition)[records-1].Offset+1, -1)
	}
	if err := m.kafka.CommitAllOffsets(harness.Context(m.t), group, offsets); err != nil {
		m.t.Fatal(err)
	}
}

func (m *migration) awaitCopy(what string) {
	m.t.Helper()
	m.mirror.Await(what, func() error {
		var missing error
		for partition := range int32(orderPartitions) {
			got, want := inPartition(m.copy.Records(), partition), inPartition(m.original, partition)
			missing = errors.Join(missing,
				compare(m.t, fmt.Sprint("partition ", partition), describe(got), describe(want)))
		}
		return missing
	})
}

// awaitGroup waits until a group in Varve would resume after at least the given number of records of each partition. It
// fails if the group would resume after more than most, because it would then skip records.
func (m *migration) awaitGroup(group string, least, most int) {
	m.t.Helper()
	m.mirror.Await("the offsets of "+group, func() error {
		offsets, err := m.varve.FetchOffsets(m.t.Context(), group)
		if err != nil {
			return err
		}
		for partition := range int32(orderPartitions) {
			at := offsets[orders][partition].At
			passed := len(
				slices.DeleteFunc(inPartition(m.copy.Records(), partition),
					func(r *kgo.Record) bool { return r.Offset >= at }),
			)
			if passed > most {
				m.t.Fatalf("%s resumes partition %d after %d records, but had read %d", group, partition, passed, most)
			}
			if passed < least {
				return fmt.Errorf("it resumes partition %d at offset %d, after %d records, want %d", partition, at,
					passed, least)
			}
		}
		return nil
	})
}

func inPartition(records []*kgo.Record, partition int32) []*kgo.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r *kgo.Record) bool { return r.Partition != partition })
}

func describe(records []*kgo.Record) []string {
	var texts []string
	for _, r := range records {
		texts = append(texts,
			fmt.Sprintf("%q=%q null=%t %q at %d", r.Key, r.Value, r.Value == nil, r.Headers, r.Timestamp.UnixMilli()))
	}
	return texts
}
