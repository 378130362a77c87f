// Package monitoring_test checks the dashboard, the alert rules and their manual against what running brokers serve.
// The tests with the integration build tag also need promtool and prometheus.
package monitoring_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

type brokers []*brokertest.Broker

// startBusy returns two brokers that share one address. Some series appear only after their first event, so it causes
// one of each: traffic, a forwarded request, an error, a limit and consumer lag.
func startBusy(t *testing.T) brokers {
	t.Helper()
	journal := []string{"file://" + t.TempDir()}
	cluster := brokertest.NewCluster(t, func(c *broker.Config) { c.Log.JournalBuckets = journal })
	first := cluster.Start()
	admin := kadm.NewClient(first.Client())
	if _, err := admin.CreateTopic(t.Context(), 2, -1, nil, "orders"); err != nil {
		t.Fatal(err)
	}
	offsets := kadm.Offsets{}
	offsets.AddOffset("orders", 0, 0, -1)
	if err := admin.CommitAllOffsets(t.Context(), "billing", offsets); err != nil {
		t.Fatal(err)
	}
	admin.Close()
	first.Stop()

	// From here on only bare connections are used, so nothing dials this address.
	oneAddress := func(c *broker.Config) { c.Advertise = []string{"localhost:9092"} }
	all := brokers{cluster.Start(oneAddress), cluster.Start(oneAddress)}
	conn := all[0].Dial()
	brokertest.Eventually(t, "each broker has taken and served a record", func() bool {
		for partition := range int32(2) {
			produce(conn, "orders", partition)
			fetch(conn, "orders", partition)
		}
		return !slices.ContainsFunc(all, func(b *brokertest.Broker) bool {
			samples := metricstest.Scrape(t, b.HTTPAddr)
			return samples.Sum("varve_produced_bytes_total") == 0 || samples.Sum("varve_fetched_bytes_total") == 0
		})
	})
	produce(conn, "missing", 0)
	tooLargeFrame := []byte{0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0}
	if _, err := all[0].Dial().Write(tooLargeFrame); err != nil {
		t.Fatal(err)
	}
	brokertest.Eventually(t, "the limit is counted and the statistics are read", func() bool {
		samples := all.scrape(t)
		return samples.Sum("varve_limit_hits_total") > 0 && samples.Sum("varve_consumer_lag_offsets") > 0
	})
	return all
}

func produce(conn *brokertest.Conn, topic string, partition int32) {
	brokertest.Do[kmsg.Response](conn, &kmsg.ProduceRequest{
		Version: 9, Acks: -1, TimeoutMillis: 30_000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{
			{Partition: partition, Records: recordtest.Values("v")},
		}}},
	})
}

func fetch(conn *brokertest.Conn, topic string, partition int32) {
	brokertest.Do[kmsg.Response](conn, &kmsg.FetchRequest{
		Version: 11, ReplicaID: -1, SessionEpoch: -1, MaxBytes: 1 << 20,
		Topics: []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{
			{Partition: partition, CurrentLeaderEpoch: -1, PartitionMaxBytes: 1 << 20},
		}}},
	})
}

func (all brokers) scrape(t *testing.T) (samples metricstest.Samples) {
	t.Helper()
	for _, b := range all {
		samples = append(samples, metricstest.Scrape(t, b.HTTPAddr)...)
	}
	return samples
}

// shape is what a release promises of a metric.
type shape struct {
	Type   string
	Labels []string // sorted
}

// shapes returns each metric that some broker serves.
func (all brokers) shapes(t *testing.T) map[string]shape {
	t.Helper()
	shapes := map[string]shape{}
	for _, b := range all {
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, err := parser.TextToMetricFamilies(bytes.NewReader(exposition(t, b)))
		if err != nil {
			t.Fatal(err)
		}
		for name, family := range families {
			labels := shapes[name].Labels
			for _, series := range family.GetMetric() {
				for _, label := range series.GetLabel() {
					labels = append(labels, label.GetName())
				}
			}
			slices.Sort(labels)
			shapes[name] = shape{strings.ToLower(family.GetType().String()), slices.Compact(labels)}
		}
	}
	return shapes
}

func exposition(t *testing.T, b *brokertest.Broker) []byte {
	t.Helper()
	return get(t, "http://"+b.HTTPAddr+"/metrics")
}

func get(t *testing.T, url string) []byte {
	t.Helper()
	client := http.Client{Timeout: brokertest.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("%s answers %s, %v: %s", url, resp.Status, err, body)
	}
	return body
}
