//go:build integration

package imports

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/importer"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

const (
	products      = 5
	salesPerRound = 40
)

// migration is an Apache Kafka on its way into Varve.
type migration struct {
	t     *testing.T
	kafka kafka.Node
	varve *harness.Cluster
	guide *guide
	// sales counts the input of the Java applications.
	sales int
}

// TestMigration is one long test, because each JVM is slow to start.
func TestMigration(t *testing.T) {
	m := startMigration(t)
	g := m.guide
	m.fillKafka()

	plan := g.run(g.next("--dry-run"))
	requireText(t, "the dry run", plan, "trimmed", "Would copy 7 topics", "1 ACL and 1 quota")
	copying := g.background(g.next("import start"))
	m.copyThroughKills(copying)
	requireText(t, "what it cannot bring", copying.Log(),
		"passwords", "max.decompressed.message.bytes", "request_percentage")

	onKafka := m.startShop(m.kafka.Addr)
	m.sell(m.kafkaClient())
	m.awaitShop(onKafka, m.kafka.Addr)
	m.awaitFirstCommit(onKafka, "billing")
	m.awaitCaughtUp(copying)
	requireText(t, "the status", g.run(g.next("import status")), "counter-totals-changelog", "billing")
	g.run(g.next("import verify"))
	m.requireSameRecords(filled...)
	m.requireSettings()

	// The cut-over. The last sales are left for the applications to read in Varve.
	stopShop(onKafka)
	m.sell(m.kafkaClient())
	g.run(g.next("import promote"))
	copying.Stop()
	g.run(g.next("reset-offsets"))
	onVarve := m.startShop(m.varve.Bootstrap())
	producer := m.varve.Brokers[0].Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	m.sell(producer)
	m.produce(producer, records("orders", 1, 10)...)
	m.awaitShop(onVarve, m.varve.Bootstrap(), onKafka)
	stopShop(onVarve)
	requireText(t, "the status", g.run(g.next("import status")), "promoted")

	m.requireRecovery(producer)

	g.run(g.next("way-back"))
	m.requireSameRecords("orders")
	must.Equal(t, "the guide's steps that were not run", 0, len(g.steps))
	m.requireKafkaUntouched()
}

func startMigration(t *testing.T) *migration {
	m := &migration{t: t}
	m.kafka = kafka.StartCluster(t, 1, kafka.LightJVM, map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           "User:ANONYMOUS",
		"log.retention.hours":   "2160",

		"log.cleaner.backoff.ms":           "100",
		"log.cleaner.dedupe.buffer.size":   "8388608",
		"group.initial.rebalance.delay.ms": "0",
		"offsets.topic.num.partitions":     "1",

		"transaction.state.log.num.partitions":     "1",
		"transaction.state.log.min.isr":            "1",
		"transaction.state.log.replication.factor": "1",
	}).Nodes[0]
	m.varve = harness.StartCluster(t, harness.Options{Brokers: 2, Flags: []string{
		"--checkpoint-interval", "1s", "--compaction-interval", "500ms", "--group-initial-delay", "0s",
		"--acls", "--super-user", "User:ANONYMOUS", "--default-retention", "7d",
	}})
	m.guide = openGuide(t, m.kafka.Addr, m.varve.Bootstrap())
	return m
}

// copyThroughKills kills the importer, a broker of Varve and Kafka's, each while records are on their way.
func (m *migration) copyThroughKills(copying *harness.Process) {
	stopOrdering := m.keepOrdering()
	here := kadm.NewClient(m.varve.Brokers[0].Client())
	awaitProgress := func(what string) {
		var before kadm.ListedOffsets
		copying.WaitUntil("to copy "+what, func() bool {
			ends, err := here.ListEndOffsets(m.t.Context(), "orders")
			if err != nil || ends.Error() != nil {
				return false
			} else if before == nil {
				before = ends
			}
			now, then := ends["orders"], before["orders"]
			return now[0].Offset > then[0].Offset && now[1].Offset > then[1].Offset
		})
	}
	copying.Launch()
	awaitProgress("at first")
	copying.Crash()
	copying.Launch()
	awaitProgress("after it was killed")
	m.varve.Brokers[1].Kill()
	awaitProgress("without one of Varve's brokers")
	m.varve.Brokers[1].Start()
	m.kafka.Crash()
	m.kafka.Launch()
	m.produce(m.kafkaClient(), records("orders", 0, 1)...)
	awaitProgress("after Kafka was killed")
	stopOrdering()
	m.trim() // Kafka writes its log starts down only once a minute, and has forgotten this one.
}

func (m *migration) status() (status importer.Status) {
	output := m.guide.run("varve import status --json --over 0s --from " + m.kafka.Addr)
	must.Succeed(m.t, json.Unmarshal([]byte(output), &status))
	return status
}

// awaitFirstCommit waits until a group has offsets in Kafka. A Java consumer commits seconds after it has read, and
// until then the import has nothing to say of its group.
func (m *migration) awaitFirstCommit(shop *kafka.Process, group string) {
	admin := kadm.NewClient(m.kafkaClient())
	shop.WaitUntil("to commit for "+group, func() bool {
		offsets, err := admin.FetchOffsets(m.t.Context(), group)
		return err == nil && len(offsets) > 0
	})
}

func (m *migration) awaitCaughtUp(copying *harness.Process) {
	copying.WaitUntil("to catch up", func() bool {
		return !slices.ContainsFunc(m.status().Topics, func(topic importer.TopicStatus) bool {
			if topic.State == importer.Stopped {
				m.t.Fatalf("%s is stopped: %q", topic.Name, topic.Problems)
			}
			return topic.State != importer.Importing || topic.Lag > 0
		})
	})
}

// consume returns a topic's records as sorted lines of JSON, with their partitions, offsets, times and headers.
func (m *migration) consume(command string) ([]string, error) {
	output, err := m.guide.try("varve " + command + " --json")
	return slices.Sorted(strings.Lines(output)), err
}

// requireSameRecords compares what a consumer sees on both sides, at both isolation levels.
func (m *migration) requireSameRecords(topics ...string) {
	m.t.Helper()
	var all errgroup.Group
	all.SetLimit(4)
	for _, topic := range topics {
		for _, isolation := range []string{"", " --uncommitted"} {
			all.Go(func() error {
				command := "consume " + topic + isolation
				here, err := m.consume(command)
				if err != nil {
					return err
				}
				there, err := m.consume(command + " --brokers " + m.kafka.Addr)
				// Kafka may compact more of a topic than it had when the copy was made.
				if topic == "prices" {
					here = slices.DeleteFunc(here, func(line string) bool { return !slices.Contains(there, line) })
				}
				if err == nil && (len(there) == 0 || !slices.Equal(here, there)) {
					err = fmt.Errorf("%s gives %d records in Kafka, and %d others in Varve",
						command, len(there), len(here))
				}
				return err
			})
		}
	}
	must.Succeed(m.t, all.Wait())
}

func (m *migration) requireSettings() {
	t, g := m.t, m.guide
	requireText(t, "a retention that Kafka's brokers give", g.run("varve topic describe orders"), "7776000000")
	must.Equal(t, "the ACLs", g.run("varve acl list --brokers "+m.kafka.Addr), g.run("varve acl list"))
	admin := kadm.NewClient(m.varve.Brokers[0].Client())
	quotas := must.Get(admin.DescribeClientQuotas(harness.Context(t), false, nil))(t)
	requireText(t, "the quotas", fmt.Sprint(quotas), "user=billing", "client-id=<default>", "consumer_byte_rate=1000")
	starts := must.Get(admin.ListStartOffsets(harness.Context(t), "trimmed"))(t)
	must.Equal(t, "the log start", 25, starts["trimmed"][0].Offset)
}

// requireRecovery has the imported topics compacted, checked, replayed, and restored into a new database.
func (m *migration) requireRecovery(producer *kgo.Client) {
	t, g := m.t, m.guide
	// The transaction that was open in Kafka is aborted here, so the committed ones after it can be read.
	payments := must.Get(m.consume("consume payments"))(t)
	must.Equal(t, "the committed payments", 30, len(payments))
	m.produce(producer, records("prices", 0, 7)...)
	m.varve.AwaitCompacted("prices")
	before := map[string][]string{}
	for _, topic := range filled {
		before[topic] = must.Get(m.consume("consume " + topic))(t)
	}
	must.Equal(t, "the prices after compaction", 7, len(before["prices"]))

	for _, broker := range m.varve.Brokers {
		broker.Stop()
	}
	bucket := " --bucket '" + m.varve.BucketURL + "'"
	g.run("varve check --deep --postgres '" + m.varve.PostgresURL + "'" + bucket)
	for _, topic := range filled {
		must.Equal(t, "the replay of "+topic, before[topic], must.Get(m.consume("replay "+topic+bucket))(t))
	}
	restored := m.varve.Postgres.URL(t)
	g.run("varve restore --postgres '" + restored + "'" + bucket)
	broker := m.varve.Brokers[0]
	broker.Args = append(broker.Args, "--postgres", restored)
	broker.Start()
	for _, topic := range filled {
		must.Equal(t, topic+" after the restore", before[topic], must.Get(m.consume("consume "+topic))(t))
	}
	g.run("varve import verify --from " + m.kafka.Addr)
}

func (m *migration) requireKafkaUntouched() {
	admin := kadm.NewClient(m.kafkaClient())
	topics := must.Get(admin.ListTopics(harness.Context(m.t)))(m.t).Names()
	want := append([]string{"sales", "counts", "counter-totals-changelog", "counter-totals-repartition"}, filled...)
	must.Equal(m.t, "Kafka's topics", slices.Sorted(slices.Values(want)), topics)
	groups := must.Get(admin.ListGroups(harness.Context(m.t)))(m.t).Groups()
	must.Equal(m.t, "Kafka's groups", []string{"billing", "counter"}, groups)
}

func (m *migration) startShop(brokers string) *kafka.Process {
	classpath := kafka.Compile(m.t, "testdata", kafka.Classpath(m.t, kafka.Streams, kafka.Logger))
	shop := kafka.NewProcess(m.t, "the applications on "+brokers, classpath, "Shop", brokers, m.t.TempDir())
	shop.Launch()
	return shop
}

func stopShop(shop *kafka.Process) {
	shop.Signal(syscall.SIGTERM)
	shop.Wait()
}

func (m *migration) sell(producer *kgo.Client) {
	var sales []*kgo.Record
	for range salesPerRound {
		sales = append(sales, &kgo.Record{
			Topic: "sales", Partition: int32(m.sales % 2),
			Key: []byte(strconv.Itoa(m.sales)), Value: fmt.Append(nil, "product-", m.sales%products),
		})
		m.sales++
	}
	m.produce(producer, sales...)
}

// awaitShop waits until the applications have worked on every sale, in this run or an earlier one. It fails if they
// have worked on one twice.
func (m *migration) awaitShop(shop *kafka.Process, brokers string, earlier ...*kafka.Process) {
	counts := m.varve.Brokers[0].Follow("counts", kgo.SeedBrokers(strings.Split(brokers, ",")...))
	shop.Await("every sale to be billed and counted", func() error {
		billed, reached := map[string]bool{}, map[string]int{}
		for _, run := range append(earlier, shop) {
			for line := range strings.Lines(run.Log()) {
				if sale, found := strings.CutPrefix(line, "billed "); found && strings.HasSuffix(line, "\n") {
					if billed[sale] {
						m.t.Fatalf("the group has read this sale twice: %s", sale)
					}
					billed[sale] = true
				}
			}
		}
		steps := counts.Records()
		for _, step := range steps {
			product := string(step.Key)
			reached[product]++
			if string(step.Value) != strconv.Itoa(reached[product]) || reached[product] > m.sales/products {
				m.t.Fatalf("step %d of %s says %s, after %d sales", reached[product], product, step.Value, m.sales)
			}
		}
		if len(billed) < m.sales || len(steps) < m.sales {
			return fmt.Errorf("of %d sales, %d are billed and %d counted", m.sales, len(billed), len(steps))
		}
		return nil
	})
}

func requireText(t *testing.T, what, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Fatalf("%s lacks %q:\n%s", what, part, got)
		}
	}
}
