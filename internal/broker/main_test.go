package broker_test

import (
	"math"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

func rarelyCheckpoint(c *broker.Config) { c.Log.CheckpointInterval = time.Hour }

func checkpointAtOnce(c *broker.Config) { c.Log.CheckpointInterval = 20 * time.Millisecond }

// sum adds up a metric over the brokers.
func sum(t *testing.T, brokers []*brokertest.Broker, name string, labels ...string) (total float64) {
	t.Helper()
	for _, b := range brokers {
		total += metricstest.Scrape(t, b.HTTPAddr).Sum(name, labels...)
	}
	return total
}

func value(t *testing.T, b *brokertest.Broker, name string, labels ...string) float64 {
	t.Helper()
	return metricstest.Scrape(t, b.HTTPAddr).Sum(name, labels...)
}

// expect requires that a metric is there, with that value.
func expect(t *testing.T, b *brokertest.Broker, want int, name string, labels ...string) {
	t.Helper()
	if found := metricstest.Scrape(t, b.HTTPAddr).Select(name, labels...); len(found) == 0 ||
		found.Sum(name) != float64(want) {
		t.Errorf("%s%v is %v, want %d", name, labels, found, want)
	}
}

func await(t *testing.T, b *brokertest.Broker, want int, name string, labels ...string) {
	t.Helper()
	awaitBetween(t, b, float64(want), float64(want), name, labels...)
}

func awaitSome(t *testing.T, b *brokertest.Broker, name string, labels ...string) {
	t.Helper()
	awaitBetween(t, b, math.SmallestNonzeroFloat64, math.MaxFloat64, name, labels...)
}

func awaitBetween(t *testing.T, b *brokertest.Broker, least, most float64, name string, labels ...string) {
	t.Helper()
	for deadline := time.Now().Add(brokertest.Timeout); ; time.Sleep(20 * time.Millisecond) {
		found := metricstest.Scrape(t, b.HTTPAddr).Select(name, labels...)
		if got := found.Sum(name); len(found) > 0 && got >= least && got <= most {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s%v stays %v, want %g to %g", name, labels, found, least, most)
		}
	}
}

func createTopic(t *testing.T, b *brokertest.Broker, name string, partitions int32) {
	t.Helper()
	resp := brokertest.Do[*kmsg.CreateTopicsResponse](b.Dial(), &kmsg.CreateTopicsRequest{
		Version: 4, TimeoutMillis: 30_000,
		Topics: []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}},
	})
	if code := resp.Topics[0].ErrorCode; code != 0 {
		t.Fatalf("create %s: error %d", name, code)
	}
}

func deleteTopic(t *testing.T, b *brokertest.Broker, name string) {
	t.Helper()
	if _, err := kadm.NewClient(b.Client()).DeleteTopic(t.Context(), name); err != nil {
		t.Fatal(err)
	}
}

func tryProduce(conn *brokertest.Conn, topic string, partition int32, batch record.Batch) int16 {
	return brokertest.Do[*kmsg.ProduceResponse](conn, &kmsg.ProduceRequest{
		Version: 9, Acks: -1, TimeoutMillis: 30_000,
		Topics: []kmsg.ProduceRequestTopic{{
			Topic:      topic,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
		}},
	}).Topics[0].Partitions[0].ErrorCode
}

func produce(t *testing.T, conn *brokertest.Conn, topic string, partition int32, batch record.Batch) {
	t.Helper()
	if code := tryProduce(conn, topic, partition, batch); code != 0 {
		t.Fatalf("produce to %s-%d: error %d", topic, partition, code)
	}
}

func fetch(conn *brokertest.Conn, topic string, partition int32, offset int64) kmsg.FetchResponseTopicPartition {
	return brokertest.Do[*kmsg.FetchResponse](conn, &kmsg.FetchRequest{
		Version: 11, ReplicaID: -1, SessionEpoch: -1, MaxBytes: 1 << 20,
		Topics: []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{
			{Partition: partition, CurrentLeaderEpoch: -1, FetchOffset: offset, PartitionMaxBytes: 1 << 20},
		}}},
	}).Topics[0].Partitions[0]
}
