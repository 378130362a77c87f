//go:build integration && linux

package compare

import (
	"context"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
	"github.com/varvelog/varve/test/perf/compare/report"
)

const putDelay, getDelay = 100 * time.Millisecond, 30 * time.Millisecond

// system is a cluster under test.
type system interface {
	seeds() []string
	processes() []*harness.Process
	// counters returns the running totals that only this kind of system has.
	counters() report.Figures
	// checkpoint returns once the brokers have no work left to do for a topic's records.
	checkpoint(topic *topic)
	// chill makes the next read of every record come from the bucket, or from Kafka's disk.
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

func pidsOf(s system) (pids []int) {
	for _, process := range s.processes() {
		pids = append(pids, process.PID())
	}
	return pids
}

func (k kafkaSystem) counters() report.Figures {
	return report.Figures{report.CompilerCPU: compilerSeconds(pidsOf(k))}
}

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

// varveSystem is new brokers on a new database and a new MinIO, so that no run inherits another's merges or garbage.
type varveSystem struct {
	t          testing.TB
	brokers    []*harness.Broker
	store      *harness.MinIO
	database   *pgx.Conn
	postmaster int
}

func startVarve(t testing.TB, b *environment, brokers int, delayed bool, flags ...string) *varveSystem {
	v := &varveSystem{t: t, store: harness.StartMinIO(t)}
	postgresURL := b.postgres.URL(t)
	parsed, err := url.Parse(postgresURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		// This also has Postgres make its checkpoint now, between runs.
		if _, err := b.admin.Exec(context.Background(), "DROP DATABASE "+parsed.Path[1:]+" WITH (FORCE)"); err != nil {
			t.Error(err)
		}
	})
	v.database = connect(t, postgresURL)
	v.postmaster = query[int](t, v.database, `SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)::int`)
	store := v.store.Addr
	if delayed {
		store = harness.StartDelay(t, store, harness.Delays{Put: putDelay, Get: getDelay}).Addr
	}
	if *profileDir != "" {
		flags = append(flags, "--pprof")
	}
	flags = slices.Concat([]string{
		"--postgres", postgresURL,
		"--bucket", harness.Driver(*driverFlag).URL(store, harness.BucketName), "--group-initial-delay", "0s",
	}, flags, strings.Fields(*varveFlags))
	for range brokers {
		v.brokers = append(v.brokers, harness.NewBroker(t, "serve", flags...))
	}
	// The first broker starts alone and migrates the database. The others would poll for that only once a second.
	v.brokers[0].Start()
	v.launch(v.brokers[1:])
	return v
}

func (v *varveSystem) launch(brokers []*harness.Broker) {
	for _, broker := range brokers {
		broker.Launch()
	}
	for _, broker := range brokers {
		broker.WaitReady()
	}
	// Placement has settled when every broker names all the others, and no broker leads more than its share.
	for _, broker := range v.brokers {
		client := broker.Client()
		broker.WaitUntil("to see an even layout", func() bool {
			layout, err := kmsg.NewPtrMetadataRequest().RequestWith(v.t.Context(), client.SeedBrokers()[0])
			return err == nil && len(layout.Brokers) == len(v.brokers) && even(layout)
		})
		client.Close()
	}
}

func even(layout *kmsg.MetadataResponse) bool {
	led, total := map[int32]int{}, 0
	for _, topic := range layout.Topics {
		for _, partition := range topic.Partitions {
			if partition.ErrorCode != 0 {
				return false
			}
			led[partition.Leader]++
			total++
		}
	}
	for _, count := range led {
		if count > (total+len(layout.Brokers)-1)/len(layout.Brokers) {
			return false
		}
	}
	return true
}

func (v *varveSystem) seeds() (addrs []string) {
	for _, broker := range v.brokers {
		addrs = append(addrs, broker.Addr)
	}
	return addrs
}

func (v *varveSystem) processes() (all []*harness.Process) {
	for _, broker := range v.brokers {
		all = append(all, broker.Process)
	}
	return all
}

func (v *varveSystem) counters() report.Figures {
	requests, all := v.store.Requests(), 0
	for _, count := range requests {
		all += count
	}
	return report.Figures{
		report.PostgresCPU: familyCPUSeconds(v.postmaster), report.MinIOCPU: cpuSeconds(v.t, v.store.PID()),
		report.Puts:               float64(requests[harness.Put]),
		report.Gets:               float64(requests[harness.Get]),
		report.RequestsOfAllKinds: float64(all),
		// Only a Postgres transaction that writes takes a transaction id, so the ids count the commits.
		report.Commits: query[float64](v.t, v.database, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::float8"),
		report.WALMiB:  query[float64](v.t, v.database, "SELECT (pg_current_wal_lsn() - '0/0')::float8") / (1 << 20),
	}
}

// checkpoint makes the next checkpoint come early, by closing the topic's segments.
func (v *varveSystem) checkpoint(topic *topic) {
	withClient(v.t, v, func(client *kgo.Client) error {
		closeNow := []kadm.AlterConfig{{Name: "segment.ms", Value: new("1")}}
		answers, err := kadm.NewClient(client).AlterTopicConfigs(harness.Context(v.t), closeNow, topic.name)
		if err != nil {
			return err
		}
		return answers[0].Err
	})
	v.awaitUpload(topic)
}

func (v *varveSystem) awaitUpload(topic *topic) {
	const uploaded = "SELECT sum(tiered_end)::bigint FROM partitions JOIN topics " +
		"ON topics.id = topic_id WHERE name = $1"
	harness.Eventually(v.t, "the last checkpoint", func() bool {
		// The pause grows with the partitions, because polling many rows often would be counted as Varve's use of
		// Postgres.
		time.Sleep(time.Duration(topic.partitions) * 20 * time.Microsecond)
		return query[int64](v.t, v.database, uploaded, topic.name) >= topic.records
	})
}

// chill restarts the brokers, which empties their disks and caches.
func (v *varveSystem) chill() {
	for _, broker := range v.brokers {
		broker.Terminate()
	}
	for _, broker := range v.brokers {
		broker.WaitStopped()
	}
	v.launch(v.brokers)
	evict(v.t, v.store.Dir)
}

func (*varveSystem) clear([]*topic) {}
