package broker_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
)

func TestTrafficLeavesOutDuplicatesAndRefusals(t *testing.T) {
	b := brokertest.Start(t)
	createTopic(t, b, "orders", 1)
	createTopic(t, b, "idle", 1)
	conn := b.Dial()
	item := recordtest.Item{Value: []byte("v"), Timestamp: time.Now().UnixMilli()}
	id := brokertest.Do[*kmsg.InitProducerIDResponse](conn, &kmsg.InitProducerIDRequest{Version: 1}).ProducerID
	batch := recordtest.Build(recordtest.Spec{Idempotent: true, ProducerID: id}, item, item, item)
	damaged := slices.Clone(batch)
	damaged[len(damaged)-1]++

	produce(t, conn, "orders", 0, batch)
	produce(t, conn, "orders", 0, batch)
	tryProduce(conn, "orders", 0, damaged)
	tryProduce(conn, "missing", 0, batch)
	for _, offset := range []int64{0, 0, 3, 99} {
		fetch(conn, "orders", 0, offset)
	}

	expect(t, b, len(batch), "varve_produced_bytes_total")
	expect(t, b, len(batch), "varve_topic_produced_bytes_total", "topic", "orders")
	expect(t, b, 3, "varve_produced_records_total")
	expect(t, b, 3, "varve_topic_produced_records_total", "topic", "orders")
	expect(t, b, 2*len(batch), "varve_fetched_bytes_total")
	expect(t, b, 2*len(batch), "varve_topic_fetched_bytes_total", "topic", "orders")
	for _, api := range []string{"Produce", "Fetch"} {
		expect(t, b, 4, "varve_requests_total", "api", api)
		expect(t, b, 4, "varve_request_duration_seconds_count", "api", api)
	}
	expect(t, b, 3, "varve_request_errors_total")
	expect(t, b, 1, "varve_request_errors_total", "api", "Produce", "error", "CORRUPT_MESSAGE")
	expect(t, b, 1, "varve_request_errors_total", "api", "Produce", "error", "UNKNOWN_TOPIC_OR_PARTITION")
	expect(t, b, 1, "varve_request_errors_total", "api", "Fetch", "error", "OFFSET_OUT_OF_RANGE")
	if series := metricstest.Scrape(t, b.HTTPAddr).Select("varve_topic_produced_bytes_total"); len(series) != 1 {
		t.Errorf("a topic without traffic has a series: %v", series)
	}
}

func TestErrorsAreFoundAtAnyDepth(t *testing.T) {
	b := brokertest.Start(t)
	createTopic(t, b, "orders", 1)
	conn := b.Dial()
	brokertest.Do[kmsg.Response](conn, &kmsg.HeartbeatRequest{Group: "nobody", MemberID: "m"})
	brokertest.Do[kmsg.Response](
		conn,
		&kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{
				Topic: "orders",
				Partitions: []kmsg.ListOffsetsRequestTopicPartition{
					{Partition: 0, Timestamp: -1},
					{Partition: 7, Timestamp: -1},
				},
			},
		}},
	)
	conn.Send(&kmsg.ProduceRequest{Version: 9, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "missing", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: recordtest.Values("v")}}},
	}})

	await(t, b, 1, "varve_request_errors_total", "api", "Produce", "error", "CLOSED")
	expect(t, b, 1, "varve_request_errors_total", "api", "Heartbeat", "error", "UNKNOWN_MEMBER_ID")
	expect(t, b, 1, "varve_request_errors_total", "api", "ListOffsets", "error", "UNKNOWN_TOPIC_OR_PARTITION")
	expect(t, b, 3, "varve_request_errors_total")
}

func TestAWrongLeaderIsCountedByKafkasName(t *testing.T) {
	b := brokertest.Start(t)
	b.Start()
	await(t, b, 2, "varve_brokers")
	createTopic(t, b, "orders", 2)
	for partition := range int32(2) {
		tryProduce(b.Dial(), "orders", partition, recordtest.Values("v"))
	}
	expect(t, b, 1, "varve_request_errors_total", "api", "Produce", "error", "NOT_LEADER_OR_FOLLOWER")
}

func TestAForwardedRequestCountsOnce(t *testing.T) {
	cluster := brokertest.NewCluster(t, func(c *broker.Config) { c.Advertise = []string{"localhost:9092"} })
	front, back := cluster.Start(), cluster.Start()
	await(t, front, 2, "varve_brokers")
	createTopic(t, front, "orders", 2)
	conn, batch := front.Dial(), recordtest.Values("a", "b")
	for partition := range int32(2) {
		produce(t, conn, "orders", partition, batch)
		fetch(conn, "orders", partition, 0)
	}

	for _, b := range []*brokertest.Broker{front, back} {
		expect(t, b, len(batch), "varve_produced_bytes_total")
		expect(t, b, len(batch), "varve_fetched_bytes_total")
		expect(t, b, 1, "varve_requests_total", "api", "Produce")
		expect(t, b, 1, "varve_requests_total", "api", "Fetch")
	}
	expect(t, front, 2, "varve_forwarded_requests_total")
	// One carries the client's requests, and the other is the standing connection.
	await(t, back, 2, "varve_connections", "kind", "peer")
	expect(t, back, 0, "varve_connections", "kind", "client")
}

func TestADeletedTopicLosesItsSeriesAndStaysInTheTotals(t *testing.T) {
	b := brokertest.Start(t)
	createTopic(t, b, "orders", 1)
	batch := recordtest.Values("v")
	produce(t, b.Dial(), "orders", 0, batch)
	expect(t, b, len(batch), "varve_topic_produced_bytes_total")

	deleteTopic(t, b, "orders")
	brokertest.Eventually(t, "the series is gone", func() bool {
		return len(metricstest.Scrape(t, b.HTTPAddr).Select("varve_topic_produced_bytes_total")) == 0
	})
	expect(t, b, len(batch), "varve_produced_bytes_total")
}

func TestConnectionsAndLimits(t *testing.T) {
	b := brokertest.Start(t, func(c *broker.Config) { c.Admission.MaxConnections = 2 })
	first := b.Dial()
	b.Dial()
	await(t, b, 2, "varve_connections", "kind", "client")
	expect(t, b, 2, "varve_max_connections")
	// The log has a line for only the first of these.
	for range 3 {
		b.Dial()
	}
	await(t, b, 3, "varve_limit_hits_total", "limit", "connections")
	first.Close()
	await(t, b, 1, "varve_connections", "kind", "client")
}

func TestFailedLoginsAndDenials(t *testing.T) {
	authority := certtest.NewAuthority(t)
	b := brokertest.Start(t, brokertest.Secured("SASL_SSL", authority.Issue(t, "localhost")))
	trust := authority.Trust()
	trust.ServerName = "localhost"
	users, err := rights.CreateUsers("alice")
	if err != nil {
		t.Fatal(err)
	}
	brokertest.Do[kmsg.Response](b.Dial().Encrypt(trust).Login(brokertest.Admin), users)

	b.Dial().Encrypt(trust).TryLogin("alice", "wrong")
	tryProduce(b.Dial().Encrypt(trust).Login("alice"), "orders", 0, recordtest.Values("v"))
	b.Dial().Send(&kmsg.ApiVersionsRequest{})

	await(t, b, 1, "varve_tls_handshake_failures_total")
	expect(t, b, 1, "varve_login_failures_total")
	expect(t, b, 1, "varve_acl_denials_total")
	expect(t, b, 1, "varve_request_errors_total", "api", "Produce", "error", "TOPIC_AUTHORIZATION_FAILED")
}
