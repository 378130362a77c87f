package integration

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// Versions that tests use where the version is not the point.
const (
	usualProduce = 9
	usualFetch   = 12
)

// topic is a topic, and a connection on which to use it.
type topic struct {
	t    *testing.T
	conn *brokertest.Conn
	name string
	id   [16]byte
}

// createTopic takes settings as names and values in turn.
func createTopic(t *testing.T, b *brokertest.Broker, name string, partitions int32, settings ...string) topic {
	t.Helper()
	wanted := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for pair := range slices.Chunk(settings, 2) {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: pair[0], Value: &pair[1]})
	}
	conn := b.Dial()
	req := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{wanted}}
	created := brokertest.Do[*kmsg.CreateTopicsResponse](conn, req).Topics[0]
	expectCode(t, "create "+name, created.ErrorCode, nil)
	return topic{t, conn, name, created.TopicID}.on(b).served(partitions)
}

// on returns the topic with a new connection, to b.
func (tp topic) on(b *brokertest.Broker) topic {
	tp.conn = b.Dial()
	return tp
}

// served waits until the first partitions have been loaded.
func (tp topic) served(partitions int32) topic {
	tp.t.Helper()
	for index := range partitions {
		brokertest.Eventually(tp.t, "the partition is served",
			func() bool { return tp.offsetAt(7, index, -1).ErrorCode == 0 })
	}
	return tp
}

func expectCode(t *testing.T, what string, got int16, want *kerr.Error) {
	t.Helper()
	if want == nil && got != 0 || want != nil && got != want.Code {
		t.Fatalf("%s: the answer is %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

// produceRequest sends batches[i] to partition i.
func (tp topic) produceRequest(version int16, batches ...[]byte) *kmsg.ProduceRequest {
	sent := kmsg.ProduceRequestTopic{Topic: tp.name, TopicID: tp.id}
	for i, batch := range batches {
		sent.Partitions = append(sent.Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: batch})
	}
	return &kmsg.ProduceRequest{
		Version:       version,
		Acks:          -1,
		TimeoutMillis: 30_000,
		Topics:        []kmsg.ProduceRequestTopic{sent},
	}
}

func (tp topic) produce(req *kmsg.ProduceRequest) []kmsg.ProduceResponseTopicPartition {
	tp.t.Helper()
	return brokertest.Do[*kmsg.ProduceResponse](tp.conn, req).Topics[0].Partitions
}

// store appends batches[i] to partition i, and returns the first one's offset.
func (tp topic) store(batches ...[]byte) int64 {
	tp.t.Helper()
	answers := tp.produce(tp.produceRequest(usualProduce, batches...))
	for _, answer := range answers {
		expectCode(tp.t, "produce", answer.ErrorCode, nil)
	}
	return answers[0].BaseOffset
}

// fetchRequest reads partition i from offsets[i], and does not wait.
func (tp topic) fetchRequest(version int16, offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID, req.MaxBytes = version, -1, 50<<20
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.name, TopicID: tp.id}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 10<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

// longPoll returns a fetch request that waits for longer than any test runs.
func (tp topic) longPoll(minBytes int32, offsets ...int64) *kmsg.FetchRequest {
	req := tp.fetchRequest(usualFetch, offsets...)
	req.MinBytes, req.MaxWaitMillis = minBytes, int32(10*brokertest.Timeout.Milliseconds())
	return req
}

func (tp topic) fetch(req *kmsg.FetchRequest) []kmsg.FetchResponseTopicPartition {
	tp.t.Helper()
	return brokertest.Do[*kmsg.FetchResponse](tp.conn, req).Topics[0].Partitions
}

func receive[Resp kmsg.Response](tp topic, req kmsg.Request) Resp {
	tp.t.Helper()
	resp, err := tp.conn.Receive(req)
	if err != nil {
		tp.t.Fatal(err)
	}
	return resp.(Resp)
}

// expect checks all of partition 0.
func (tp topic) expect(want ...string) {
	tp.t.Helper()
	var got []string
	for end := int64(1); int64(len(got)) < end; {
		answer := tp.fetch(tp.fetchRequest(usualFetch, int64(len(got))))[0]
		expectCode(tp.t, "fetch", answer.ErrorCode, nil)
		got, end = append(got, valuesOf(tp.t, answer.RecordBatches)...), answer.HighWatermark
	}
	if !slices.Equal(got, want) {
		tp.t.Fatalf("the partition holds %.20q, want %.20q", got, want)
	}
}

func valuesOf(t *testing.T, data []byte) (values []string) {
	t.Helper()
	for len(data) > 0 {
		batch, rest, err := record.Next(data)
		if err == nil {
			err = errors.Join(batch.Verify(), batch.Each(func(r record.Record) bool {
				values = append(values, string(r.Value))
				return true
			}))
		}
		if err != nil {
			t.Fatal(err)
		}
		data = rest
	}
	return values
}

func (tp topic) offsetsRequest(version int16, index int32, timestamp int64) *kmsg.ListOffsetsRequest {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp, p.MaxNumOffsets = index, timestamp, 1
	asked := kmsg.ListOffsetsRequestTopic{Topic: tp.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}
	return &kmsg.ListOffsetsRequest{Version: version, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{asked}}
}

func (tp topic) offsetAt(version int16, index int32, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	tp.t.Helper()
	req := tp.offsetsRequest(version, index, timestamp)
	return brokertest.Do[*kmsg.ListOffsetsResponse](tp.conn, req).Topics[0].Partitions[0]
}

func (tp topic) endOfEpoch(version int16, current, epoch int32) kmsg.OffsetForLeaderEpochResponseTopicPartition {
	tp.t.Helper()
	asked := kmsg.OffsetForLeaderEpochRequestTopic{
		Topic:      tp.name,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: current, LeaderEpoch: epoch}},
	}
	req := &kmsg.OffsetForLeaderEpochRequest{
		Version:   version,
		ReplicaID: -1,
		Topics:    []kmsg.OffsetForLeaderEpochRequestTopic{asked},
	}
	return brokertest.Do[*kmsg.OffsetForLeaderEpochResponse](tp.conn, req).Topics[0].Partitions[0]
}

func metadataRequest(version int16, create bool, names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Version: version, AllowAutoTopicCreation: create}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func sequenced(producer int64, epoch int16, sequence int32, value string) record.Batch {
	spec := recordtest.Spec{Idempotent: true, ProducerID: producer, Epoch: epoch, Sequence: sequence}
	return recordtest.Build(spec, recordtest.Item{Value: []byte(value)})
}

func expectClosed(t *testing.T, conn *brokertest.Conn) {
	t.Helper()
	if resp, err := conn.Receive(&kmsg.ApiVersionsRequest{}); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection is still open: %v, %v", resp, err)
	}
}
