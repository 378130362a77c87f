//go:build integration

package clients

import (
	"flag"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
	"github.com/varvelog/varve/tiering/segment"
)

// A setup is what the clients talk to.
const (
	oneBroker    = "one-broker"
	threeBrokers = "three-brokers" // Each has an address of its own, so the client must find the right one.
	haproxy      = "haproxy"       // Three brokers share one address, and forward what is meant for another.
	apacheKafka  = "kafka"
)

var setupFlag = flag.String("setup", "", `run every test in this setup, or with "all" in each of Varve's`)

var setups = map[string]func(*testing.T) cluster{
	oneBroker:    func(t *testing.T) cluster { return startVarve(t, harness.Options{}) },
	threeBrokers: func(t *testing.T) cluster { return startVarve(t, harness.Options{Brokers: 3}) },
	haproxy:      func(t *testing.T) cluster { return startVarve(t, harness.Options{Brokers: 3, OneAddress: true}) },
	apacheKafka:  startKafka,
}

// cluster is a running setup.
type cluster struct {
	addr    string
	brokers []string
	// firstSegment returns the stored bytes of a topic's first partition. No other partition may hold records.
	firstSegment func(*testing.T, *observer) []byte
}

// inSetups runs test on a new cluster of each named setup, unless the -setup flag names others. Every test in every
// setup would take three times as long, so a test names those that are likeliest to show its faults.
//
// Only the clients run in parallel. Clusters run one at a time, since even an idle one takes processor time.
func inSetups(t *testing.T, test func(*testing.T, cluster), names ...string) {
	if *setupFlag == "all" {
		names = []string{oneBroker, threeBrokers, haproxy}
	} else if *setupFlag != "" {
		names = []string{*setupFlag}
	}
	for _, name := range names {
		start := setups[name]
		if start == nil {
			t.Fatalf(`-setup is %q, want "all" or one of %q`, name, slices.Sorted(maps.Keys(setups)))
		}
		t.Run(name, func(t *testing.T) { test(t, start(t)) })
	}
}

func startVarve(t *testing.T, options harness.Options) cluster {
	// The intervals are short, so that checkpoints and compaction happen while the clients work.
	options.Flags = append([]string{"--checkpoint-interval", "2s", "--compaction-interval", "1s"}, options.Flags...)
	varve := harness.StartCluster(t, options)
	var brokers []string
	for _, broker := range varve.Brokers {
		brokers = append(brokers, broker.Addr)
	}
	return cluster{addr: varve.Seeds()[0], brokers: brokers, firstSegment: func(t *testing.T, _ *observer) []byte {
		return firstObject(t, varve.MinIO)
	}}
}

// firstObject waits for a segment that has an object of its own, and returns it.
func firstObject(t *testing.T, store *harness.MinIO) []byte {
	var keys []string
	harness.Eventually(t, "a segment in the bucket", func() bool {
		keys = slices.DeleteFunc(store.Keys(segment.SegmentsFolder),
			func(key string) bool { return path.Ext(key) != ".log" })
		return len(keys) > 0
	})
	object, err := store.Client.GetObject(t.Context(), harness.BucketName, keys[0], minio.GetObjectOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer object.Close()
	data, err := io.ReadAll(object)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// startKafka starts Apache Kafka as a control. A test that fails there too shows a fault of the suite or of a client.
func startKafka(t *testing.T) cluster {
	dir := t.TempDir()
	server := kafka.Start(t, map[string]string{"log.dirs": dir, "log.cleaner.backoff.ms": "200"})
	return cluster{
		addr:    server.Addr(),
		brokers: []string{server.Addr()},
		firstSegment: func(t *testing.T, o *observer) []byte {
			data, err := os.ReadFile(filepath.Join(dir, o.topic+"-0", firstSegmentName))
			if err != nil {
				t.Fatal(err)
			}
			return data
		},
	}
}
