//go:build integration && linux

package compare

import (
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
	"github.com/varvelog/varve/test/perf/compare/report"
)

// system is a cluster under test.
type system interface {
	seeds() []string
	// counters returns the running totals of what the system has used.
	counters() report.Figures
	// peakBytes is the most memory that one broker has held since resetPeak.
	peakBytes() int64
	resetPeak()
	// checkpoint returns once a topic's records are in segments in the bucket.
	checkpoint(topic *topic)
	// chill makes the next read of every record come from the delayed bucket, or from Kafka's disk.
	chill()
	// clear removes whatever the run's cleanups would leave behind.
	clear(topics []*topic)
}

// withClient calls a function with a new client, which has no stale metadata, and closes the client afterwards.
func withClient(t testing.TB, s system, use func(*kgo.Client) error) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(s.seeds()...))
	if err == nil {
		defer client.Close()
		err = use(client)
	}
	if err != nil {
		t.Fatal(err)
	}
}

type kafkaSystem struct {
	t       testing.TB
	cluster *kafka.Cluster
}

func (k kafkaSystem) seeds() []string { return k.cluster.Seeds() }

func (k kafkaSystem) processes() (all []*harness.Process) {
	for _, node := range k.cluster.Nodes {
		all = append(all, node.Process)
	}
	return all
}

func pidsOf(processes []*harness.Process) (pids []int) {
	for _, process := range processes {
		pids = append(pids, process.PID())
	}
	return pids
}

func peakOf(processes []*harness.Process) (peak int64) {
	for _, process := range processes {
		peak = max(peak, process.PeakRSS())
	}
	return peak
}

func (k kafkaSystem) counters() report.Figures {
	pids := pidsOf(k.processes())
	return report.Figures{report.BrokerCPU: cpuSeconds(k.t, pids...), report.CompilerCPU: compilerSeconds(pids)}
}

func (k kafkaSystem) peakBytes() int64 { return peakOf(k.processes()) }

func (k kafkaSystem) resetPeak() { resetPeakRSS(k.t, pidsOf(k.processes())...) }

// checkpoint has nothing to wait for: Kafka leaves the writing of its files to the kernel.
func (kafkaSystem) checkpoint(*topic) {}

func (k kafkaSystem) chill() {
	for _, node := range k.cluster.Nodes {
		evict(k.t, node.DataDir)
	}
}

func (k kafkaSystem) clear(topics []*topic) {
	for _, topic := range topics {
		withClient(k.t, k, func(client *kgo.Client) error {
			_, err := kadm.NewClient(client).DeleteTopic(harness.Context(k.t), topic.name)
			return err
		})
	}
	for _, node := range k.cluster.Nodes {
		node.WaitUntil("to delete its topics", func() bool {
			left, err := filepath.Glob(filepath.Join(node.DataDir, topicPrefix+"*"))
			return err == nil && len(left) == 0
		})
	}
}
