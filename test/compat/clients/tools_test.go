//go:build integration

package clients

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	consoleConsumer = "consumer.ConsoleConsumer"
	consumerGroups  = "consumer.group.ConsumerGroupCommand"

	firstSegmentName = "00000000000000000000.log"
)

// TestTools runs the tools that Kafka ships as bin/kafka-*.sh.
func TestTools(t *testing.T) { inSetups(t, testTools, haproxy) }

func testTools(t *testing.T, c cluster) {
	for name, test := range map[string]func(*testing.T, cluster){
		"topics":          testTopics,
		"replicas":        testReplicas,
		"configs":         testConfigs,
		"quotas":          testQuotas,
		"console":         testConsole,
		"consumer-groups": testConsumerGroups,
		"get-offsets":     testGetOffsets,
		"transactions":    testTransactionsTool,
		"log-dirs":        testLogDirs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

// run runs a tool against the cluster. No argument holds a space.
func (c cluster) run(t *testing.T, class, args string) []string {
	t.Helper()
	return RunTool(t, class, c.toolArgs(args)...)
}

func (c cluster) toolArgs(args string) []string {
	return append([]string{"--bootstrap-server", c.addr}, strings.Fields(args)...)
}

// requireLines checks that exactly n lines match the pattern, in which a space stands for any run of blanks.
func requireLines(t *testing.T, lines []string, n int, pattern string) {
	t.Helper()
	re := regexp.MustCompile(strings.ReplaceAll(pattern, " ", `\s+`))
	matches := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !re.MatchString(line) })
	if len(matches) != n {
		t.Fatalf("%d lines match %q, want %d:\n%s", len(matches), pattern, n, strings.Join(lines, "\n"))
	}
}

// hourly makes a topic whose first partition holds ten records, an hour apart and in one batch, and returns the time of
// the first.
func hourly(t *testing.T, c cluster, topic string) (*observer, time.Time) {
	t.Helper()
	o := observe(t, c.addr, topic, nil)
	first := time.Now().Add(-24 * time.Hour).Truncate(time.Second).UTC()
	var records []*kgo.Record
	for i := range 10 {
		records = append(records, &kgo.Record{
			Topic: topic, Key: fmt.Appendf(nil, "key-%d", i), Value: fmt.Appendf(nil, "value-%d", i),
			Timestamp: first.Add(time.Duration(i) * time.Hour),
		})
	}
	if err := o.client.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	return o, first
}

func testTopics(t *testing.T, c cluster) {
	const create = "--create --topic managed --partitions 2 --config retention.ms=86400000"
	requireLines(t, c.run(t, "TopicCommand", create), 1, "^Created topic managed")
	again := StartTool(t, "TopicCommand", c.toolArgs(create)...)
	if err := again.finish(t); err == nil || !strings.Contains(again.stdout.String(), "already exists") {
		t.Fatalf("creating a topic twice: %v, having printed %q", err, again.stdout.String())
	}
	c.run(t, "TopicCommand", "--alter --topic managed --partitions 3")
	requireLines(t, c.run(t, "TopicCommand", "--list"), 1, "^managed$")

	described := c.run(t, "TopicCommand", "--describe --topic managed")
	requireLines(t, described, 1, `Topic: managed TopicId: \S{22} PartitionCount: 3 .*retention.ms=86400000`)
	requireLines(t, described, 3, `Partition: [012] Leader: \d+ Replicas: \d+ Isr: \d+`)

	c.run(t, "TopicCommand", "--delete --topic managed")
	requireLines(t, c.run(t, "TopicCommand", "--list"), 0, "^managed$")
}

// testReplicas asks for more replicas than there are brokers.
func testReplicas(t *testing.T, c cluster) {
	const topic = " --topic replicated"
	c.run(t, "TopicCommand", "--create --partitions 1 --replication-factor 5 --config min.insync.replicas=2"+topic)
	described := c.run(t, "TopicCommand", "--describe"+topic)
	requireLines(t, described, 1, "ReplicationFactor: 5 Configs: min.insync.replicas=2$")
	const sick = "--describe --under-min-isr-partitions --at-min-isr-partitions " +
		"--under-replicated-partitions --unavailable-partitions"
	requireLines(t, c.run(t, "TopicCommand", sick+topic), 0, "Partition:")

	plan := filepath.Join(t.TempDir(), "plan.json")
	const toOneBroker = `{"version": 1, "partitions": [{"topic": "replicated", "partition": 0, "replicas": [1]}]}`
	if err := os.WriteFile(plan, []byte(toOneBroker), 0o600); err != nil {
		t.Fatal(err)
	}
	const reassign = "reassign.ReassignPartitionsCommand"
	requireLines(t, c.run(t, reassign, "--execute --reassignment-json-file "+plan), 1, "^Successfully started")
	requireLines(t, c.run(t, reassign, "--verify --reassignment-json-file "+plan), 1, "^Clearing broker-level")
	requireLines(t, c.run(t, "TopicCommand", "--describe"+topic), 1, "ReplicationFactor: 1 ")
	requireLines(t, c.run(t, "TopicCommand", sick+topic), 0, "Partition:")
}

func testConfigs(t *testing.T, c cluster) {
	observe(t, c.addr, "tuned", map[string]*string{"retention.bytes": new("1000000")})
	c.run(t, "ConfigCommand", "--topic tuned --alter --add-config retention.ms=60000,cleanup.policy=[compact,delete]")
	c.run(t, "ConfigCommand", "--topic tuned --alter --delete-config retention.ms")

	own := c.run(t, "ConfigCommand", "--topic tuned --describe")
	requireLines(t, own, 1, "^ cleanup.policy=compact,delete ")
	requireLines(t, own, 1, "^ retention.bytes=1000000 ")
	requireLines(t, own, 0, "^ retention.ms=")
	requireLines(t, c.run(t, "ConfigCommand", "--topic tuned --describe --all"), 1, "^ retention.ms=-1 ")

	brokers := c.run(t, "ConfigCommand", "--entity-type brokers --describe --all")
	requireLines(t, brokers, len(c.brokers), `^ num.partitions=\d+ `)
}

// testConsole follows Kafka's quick start, less the step that creates the topic.
func testConsole(t *testing.T, c cluster) {
	producer := StartTool(t, "ConsoleProducer", c.toolArgs("--topic typed --reader-property parse.key=true")...)
	typed := []string{"k\tfirst event", "k\tsecond event", "k\tthird event"}
	producer.write(t, typed...)
	producer.Stop(t)

	const consume = "--topic typed --from-beginning --group console --formatter-property print.key=true --max-messages "
	requireEqual(t, "the first run", typed[:2], c.run(t, consoleConsumer, consume+"2"))
	requireEqual(t, "the second run", typed[2:], c.run(t, consoleConsumer, consume+"1"))
}

func testConsumerGroups(t *testing.T, c cluster) {
	o, first := hourly(t, c, "audited")
	consumer := StartTool(t, consoleConsumer, c.toolArgs("--topic audited --group auditors")...)
	o.awaitMembers(t, Client{Members: 1}, "auditors", consumer)
	requireLines(t, c.run(t, consumerGroups, "--list --state"), 1, "^auditors Stable")
	requireLines(t, c.run(t, consumerGroups, "--describe --group auditors --members"), 1,
		`^auditors \S+ \S+ console-consumer 4\b`)
	// The console consumer leaves its group on a signal, and reports that as its status.
	consumer.stopsOnSignal = true
	_ = consumer.finish(t)

	for _, reset := range []struct {
		to   string
		want int64
	}{
		{"--to-earliest", 0},
		{"--to-latest", 10},
		{"--to-datetime " + first.Add(210*time.Minute).Format("2006-01-02T15:04:05.000"), 4},
		{"--shift-by 3", 7},
	} {
		printed := c.run(t, consumerGroups, "--group auditors --topic audited --execute --reset-offsets "+reset.to)
		requireLines(t, printed, 1, fmt.Sprintf(`^auditors audited 0 %d\b`, reset.want))
		requireEqual(t, "offset after "+reset.to, reset.want, o.committed(t, "auditors")[0])
	}
	requireLines(t, c.run(t, consumerGroups, "--describe --group auditors"), 1, "^auditors audited 0 7 10 3 ")

	c.run(t, consumerGroups, "--delete-offsets --group auditors --topic audited:0")
	requireEqual(t, "offsets after their deletion", map[int32]int64{}, o.committed(t, "auditors"))
	requireLines(t, c.run(t, consumerGroups, "--delete --group auditors"), 1, "was successful")
	requireLines(t, c.run(t, consumerGroups, "--list"), 0, "^auditors$")
}

func testGetOffsets(t *testing.T, c cluster) {
	_, first := hourly(t, c, "measured")
	for when, want := range map[string]string{
		"earliest":      "measured:0:0",
		"latest":        "measured:0:10",
		"max-timestamp": "measured:0:9",
		strconv.FormatInt(first.Add(90*time.Minute).UnixMilli(), 10): "measured:0:2",
	} {
		requireEqual(t, "offset at "+when, []string{want},
			c.run(t, "GetOffsetShell", "--topic-partitions measured:0 --time "+when))
	}
}

func testLogDirs(t *testing.T, c cluster) {
	hourly(t, c, "weighed")
	printed := c.run(t, "LogDirsCommand", "--describe --topic-list weighed")
	var report struct {
		Brokers []struct {
			LogDirs []struct {
				Partitions []struct {
					Partition string
					Size      int64
				}
			}
		}
	}
	if err := json.Unmarshal([]byte(printed[len(printed)-1]), &report); err != nil {
		t.Fatalf("%v in %q", err, printed)
	}
	holdsBytes := map[string]bool{}
	for _, broker := range report.Brokers {
		for _, dir := range broker.LogDirs {
			for _, partition := range dir.Partitions {
				holdsBytes[partition.Partition] = partition.Size > 0
			}
		}
	}
	want := map[string]bool{"weighed-0": true, "weighed-1": false, "weighed-2": false, "weighed-3": false}
	requireEqual(t, "partitions that hold bytes", want, holdsBytes)
}

// TestDumpLog has a cluster to itself, so that its segment shares an object with no other.
func TestDumpLog(t *testing.T) { inSetups(t, testDumpLog, oneBroker) }

func testDumpLog(t *testing.T, c cluster) {
	o, _ := hourly(t, c, "dumped")
	// The tool takes the base offset from the file's name.
	file := filepath.Join(t.TempDir(), firstSegmentName)
	if err := os.WriteFile(file, c.firstSegment(t, o), 0o600); err != nil {
		t.Fatal(err)
	}
	dump := RunTool(t, "DumpLogSegments", "--files", file, "--print-data-log")
	requireLines(t, dump, 0, "(?i)isvalid: false|invalid bytes|non-consecutive")
	for i := range 10 {
		requireLines(t, dump, 1, fmt.Sprintf(`^\| offset: %d .* key: key-%[1]d payload: value-%[1]d$`, i))
	}
}
