//go:build integration

package streams

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
)

const (
	partitions  = 2
	application = "wordcount"
	changelog   = application + "-totals-changelog"
	repartition = application + "-totals-repartition"
)

// testCluster is the brokers, the application's input, and readers of its output.
type testCluster struct {
	t              *testing.T
	cluster        *harness.Cluster
	classpath      string
	admin          *kadm.Client
	text           *text
	counts, quotes *harness.Follower
}

func TestWordCount(t *testing.T) {
	r := startTestCluster(t)
	stateDir := t.TempDir()
	first, second := r.instance("first", stateDir), r.instance("second", t.TempDir())

	first.Launch()
	stopWriting := r.text.write()
	r.awaitProgress(first, "the first output")
	r.killInTransaction(first)
	first.Launch()
	second.Launch()
	r.awaitMembers(second, 2)
	r.awaitProgress(first, "output after an instance's restart")

	r.cluster.Brokers[1].Kill()
	r.awaitProgress(first, "output without one broker")
	r.cluster.Brokers[1].Start()
	r.cluster.ReplaceBrokers()
	r.awaitProgress(first, "output from new brokers")

	second.Crash()
	r.awaitProgress(first, "output without the second instance")
	stopWriting()
	r.awaitExact(first)
	r.requireAbortedOutput(first)
	r.awaitPurge(first)

	first.Crash()
	if err := os.RemoveAll(stateDir); err != nil {
		t.Fatal(err)
	}
	r.rebuild(r.instance("rebuilt", stateDir))
}

// rebuild starts an instance that has no state, on brokers that have only the bucket to read.
func (r *testCluster) rebuild(instance *kafka.Process) {
	updates := len(r.counts.Records())
	r.cluster.AwaitCompacted(changelog)
	r.cluster.ReplaceBrokers()
	instance.Launch()
	// Every count must go on from its restored value, and these authors must be joined to lines in a restored window.
	for range vocabulary {
		r.text.addLine()
	}
	for _, line := range r.text.withheld {
		r.text.addAuthor(line)
	}
	r.text.flush()
	r.awaitExact(instance)

	var restored [partitions]int
	for line := range strings.Lines(instance.Log()) {
		var partition, records int
		if _, err := fmt.Sscanf(line, "restored totals %d %d", &partition, &records); err == nil {
			restored[partition] = max(restored[partition], records)
		}
	}
	total := 0
	for _, records := range restored {
		total += records
	}
	r.t.Logf("%d updates were restored from %d records", updates, total)
	if total != vocabulary || updates <= vocabulary {
		r.t.Errorf("want one record for each of the %d words, and more updates than that", vocabulary)
	}
}

func startTestCluster(t *testing.T) *testCluster {
	jars := kafka.Classpath(t, kafka.Streams, kafka.Logger)
	r := &testCluster{t: t, classpath: kafka.Compile(t, "testdata", jars)}
	r.cluster = harness.StartCluster(t, harness.Options{Brokers: 3, Flags: []string{
		"--checkpoint-interval", "2s", "--compaction-interval", "1s",
		"--group-initial-delay", "0s", "--auto-create-topics=false",
	}})
	broker := r.cluster.Brokers[0]
	for _, topic := range []string{"lines", "authors", "counts", "quotes"} {
		broker.CreateTopic(topic, partitions)
	}
	r.admin = kadm.NewClient(broker.Client())
	r.text = newText(t, broker.Client())
	r.counts, r.quotes = broker.Follow("counts"), broker.Follow("quotes")
	return r
}

func (r *testCluster) instance(name, stateDir string) *kafka.Process {
	instance := kafka.NewProcess(r.t, "the "+name+" instance", r.classpath, "WordCount", r.cluster.Bootstrap(),
		stateDir)
	// RocksDB unpacks its library there, and a killed JVM leaves it behind.
	instance.Env = append(instance.Env, "ROCKSDB_SHAREDLIB_DIR="+r.t.TempDir())
	return instance
}

// awaitProgress waits until input from after this call has reached every output partition.
func (r *testCluster) awaitProgress(instance *kafka.Process, what string) {
	r.t.Helper()
	// An output record carries the timestamp of the input line that caused it.
	since := time.Now()
	instance.Await(what, func() error {
		for _, output := range []*harness.Follower{r.counts, r.quotes} {
			fresh := map[int32]bool{}
			for _, record := range output.Records() {
				if record.Timestamp.After(since) {
					fresh[record.Partition] = true
				}
			}
			if len(fresh) < partitions {
				return errors.New("a partition has no new output")
			}
		}
		return nil
	})
}

func (r *testCluster) awaitMembers(instance *kafka.Process, want int) {
	r.t.Helper()
	instance.Await("the instances to share the work", func() error {
		groups, err := r.admin.DescribeGroups(r.t.Context(), application)
		if err != nil {
			return err
		}
		working := 0
		for _, member := range groups[application].Members {
			if assigned, ok := member.Assigned.AsConsumer(); ok && len(assigned.Topics) > 0 {
				working++
			}
		}
		if working != want {
			return fmt.Errorf("%d members have partitions, want %d", working, want)
		}
		return nil
	})
}

// killInTransaction kills the only instance at a moment when it has uncommitted counts on the brokers.
func (r *testCluster) killInTransaction(instance *kafka.Process) {
	r.t.Helper()
	instance.Await("an open transaction", func() error {
		instance.Pause()
		// Looking twice gives a commit that was already on its way the time to land.
		for range 2 {
			time.Sleep(100 * time.Millisecond)
			if !r.hasUncommittedCounts() {
				instance.Resume()
				return errors.New("all counts are committed")
			}
		}
		return nil
	})
	instance.Crash()
}

func (r *testCluster) hasUncommittedCounts() bool {
	ends, endsErr := r.admin.ListEndOffsets(r.t.Context(), "counts")
	stable, stableErr := r.admin.ListCommittedOffsets(r.t.Context(), "counts")
	if errors.Join(endsErr, ends.Error(), stableErr, stable.Error()) != nil {
		return false
	}
	for partition, end := range ends["counts"] {
		if stable["counts"][partition].Offset < end.Offset {
			return true
		}
	}
	return false
}

func (r *testCluster) awaitExact(instance *kafka.Process) {
	r.t.Helper()
	instance.Await("exact output", func() error { return r.text.compare(r.counts.Records(), r.quotes.Records()) })
}

// requireAbortedOutput shows that the kills did leave work to be undone.
func (r *testCluster) requireAbortedOutput(instance *kafka.Process) {
	r.t.Helper()
	all := r.cluster.Brokers[0].Follow("counts", kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	instance.Await("aborted counts at read_uncommitted", func() error {
		if n := len(all.Records()); n <= len(r.counts.Records()) {
			return fmt.Errorf("%d records, no more than are committed", n)
		}
		return nil
	})
}

// awaitPurge waits for the DeleteRecords that Streams sends for what it has consumed.
func (r *testCluster) awaitPurge(instance *kafka.Process) {
	r.t.Helper()
	instance.Await("a purge of the repartition topic", func() error {
		starts, err := r.admin.ListStartOffsets(r.t.Context(), repartition)
		if start := starts[repartition][0]; start.Offset <= 0 {
			return errors.Join(errors.New("it starts at offset 0"), err, start.Err)
		}
		return nil
	})
}
