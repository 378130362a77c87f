//go:build integration && linux

package limits

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/test/harness"
)

const memoryCap = 1 << 30

// TestABrokerOutlivesBadClientsWithinItsMemory keeps each kind of client connected while the next arrives.
func TestABrokerOutlivesBadClientsWithinItsMemory(t *testing.T) {
	b := harness.StartDev(t, "--lease", "30s")
	// The kernel refuses the broker any writable memory beyond this.
	if err := unix.Prlimit(b.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap, Max: memoryCap}, nil); err != nil {
		t.Fatal(err)
	}
	b.CreateTopic("healthy", 1)
	b.CreateTopic("bombs", 1)
	client := b.Client(kgo.DefaultProduceTopic("healthy"), kgo.ConsumeTopics("healthy"))
	roundTrip(t, client, 20)

	for _, phase := range []struct {
		name  string
		run   func(*testing.T, *harness.Broker)
		limit string
	}{
		{"stalled connections", func(_ *testing.T, b *harness.Broker) { b.Stall(2000) }, "frame-memory"},
		{"huge arrays", sendHugeArrays, "request-elements"},
		{"parked fetches", parkWideFetches, "request-memory"},
		{"consumers that never read", fetchWithoutReading, "response-memory"},
		{"compression bombs", sendBombs, "batch-size"},
	} {
		phase.run(t, b)
		b.WaitUntil("to name the limit "+phase.limit,
			func() bool { return strings.Contains(b.Log(), "limit="+phase.limit) })
		roundTrip(t, client, 3)
		t.Logf("after %s the peak is %d MiB", phase.name, b.PeakRSS()>>20)
	}
	if peak := b.PeakRSS(); peak > memoryCap*3/4 {
		t.Errorf("the broker held %d MiB", peak>>20)
	}
	if lines := strings.Count(b.Log(), "\n"); lines > 300 {
		t.Errorf("the log has %d lines", lines)
	}
}

// roundTrip writes records that are large enough to need the shared memory pool, and reads them back.
func roundTrip(t *testing.T, client *kgo.Client, records int) {
	t.Helper()
	ctx, value := harness.Context(t), make([]byte, 900<<10)
	for range records {
		_, _ = rand.Read(value)
		if err := client.ProduceSync(ctx, &kgo.Record{Value: value}).FirstErr(); err != nil {
			t.Fatal(err)
		}
		if got := client.PollRecords(ctx, 1); got.NumRecords() != 1 || !bytes.Equal(got.Records()[0].Value, value) {
			t.Fatalf("a healthy client read %d records, not its own: %v", got.NumRecords(), got.Err())
		}
	}
}

func requireClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if n, err := conn.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection is open: read %d bytes, %v", n, err)
	}
}

func receive(t *testing.T, conn net.Conn, resp kmsg.Response) {
	t.Helper()
	var size int32
	err := binary.Read(conn, binary.BigEndian, &size)
	frame := make([]byte, max(4, size))
	if err == nil {
		_, err = io.ReadFull(conn, frame)
	}
	if err = errors.Join(err, resp.ReadFrom(frame[4:])); err != nil {
		t.Fatal(err)
	}
}

func sendHugeArrays(t *testing.T, b *harness.Broker) {
	// Each topic has an empty name and one unknown tag, which kmsg would decode into 400 bytes.
	const topics = 1_000_000
	metadata := harness.Frame(&kmsg.MetadataRequest{Version: 9})
	metadata = slices.Concat(binary.AppendUvarint(metadata[:len(metadata)-5], topics+1),
		bytes.Repeat([]byte{1, 1, 9, 0}, topics), make([]byte, 4))
	produce := harness.Frame(&kmsg.ProduceRequest{Version: 9})
	produce = append(binary.AppendUvarint(produce[:len(produce)-2], 8*topics), make([]byte, 8*topics)...)
	for _, frame := range [][]byte{metadata, produce} {
		binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
		for range 5 {
			requireClosed(t, b.SendBare(frame))
		}
	}
}

func fetchOf(topic string, partitions int, maxBytes int32) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.PartitionMaxBytes = maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxWaitMillis = 4, 1, 1<<30
	req.Topics = []kmsg.FetchRequestTopic{
		{Topic: topic, Partitions: slices.Repeat([]kmsg.FetchRequestTopicPartition{p}, partitions)},
	}
	return req
}

func parkWideFetches(_ *testing.T, b *harness.Broker) {
	frame := harness.Frame(fetchOf("bombs", 90_000, 1))
	for range 4 {
		b.SendBare(frame)
	}
}

// fetchWithoutReading asks for gigabytes, half of them in requests that claim to want one byte.
func fetchWithoutReading(_ *testing.T, b *harness.Broker) {
	for range 100 {
		b.SendBare(bytes.Repeat(harness.Frame(fetchOf("healthy", 1, 16<<20)), 20))
		b.SendBare(bytes.Repeat(harness.Frame(fetchOf("healthy", 1, 1)), 20))
	}
}

func produceOf(batch []byte) []byte {
	return harness.Frame(&kmsg.ProduceRequest{Version: 8, Acks: -1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "bombs", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
	}})
}

// rawSnappy returns a batch of one Snappy block, which expands to 20 times its size and holds no valid records.
func rawSnappy() []byte {
	batch := kmsg.RecordBatch{
		Magic:      2,
		Attributes: int16(record.Snappy),
		ProducerID: -1,
		NumRecords: 1,
		Records:    snappy.Encode(nil, make([]byte, 20<<20)),
	}
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func sendBombs(t *testing.T, b *harness.Broker) {
	allowLarge := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "bombs",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "max.message.bytes", Value: new("33554432")},
		},
	}}}
	receive(t, b.SendBare(harness.Frame(allowLarge)), allowLarge.ResponseKind())
	refusal := func(conn net.Conn) error {
		resp := &kmsg.ProduceResponse{Version: 8}
		receive(t, conn, resp)
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	}
	zeros := recordtest.Item{Value: make([]byte, 257<<20)}
	for _, codec := range []record.Codec{record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
		bomb := recordtest.Build(recordtest.Spec{Codec: codec}, zeros)
		if err := refusal(b.SendBare(produceOf(bomb))); !errors.Is(err, kerr.MessageTooLarge) {
			t.Errorf("a bomb in %v got %v", codec, err)
		}
	}
	// Decompressed all at once, these would take 1.2 GiB.
	frame, conns := produceOf(rawSnappy()), []net.Conn{}
	for range 60 {
		conns = append(conns, b.SendBare(frame))
	}
	for _, conn := range conns {
		if err := refusal(conn); err == nil {
			t.Error("a block of raw snappy that holds no records was stored")
		}
	}
}
