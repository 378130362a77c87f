//go:build integration

package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

// firstTimestamp is recent, so that retention leaves the records alone.
var firstTimestamp = time.Now().Add(-time.Hour).Truncate(time.Second)

// ledger is a topic in which each record's contents follow from its partition and offset. It has one producer, so
// unless a record is lost, repeated or reordered, a partition's nth record is acknowledged at offset n and read back
// there.
type ledger struct {
	topic         string
	maxValueBytes int
	sent          []int64 // by partition
	acknowledged  atomic.Int64

	mu         sync.Mutex
	firstError error
}

func newLedger(broker *harness.Broker, topic string, partitions int32, maxValueBytes int) *ledger {
	broker.CreateTopic(topic, partitions)
	return &ledger{topic: topic, maxValueBytes: maxValueBytes, sent: make([]int64, partitions)}
}

func newProducer(broker *harness.Broker) *kgo.Client {
	return broker.Client(
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.MaxBufferedRecords(2000),
		kgo.StopProducerOnDataLossDetected())
}

// record returns what belongs at an offset. Timestamps are 2 ms apart, which leaves a time between any two.
func (l *ledger) record(partition int32, offset int64) *kgo.Record {
	var seed [32]byte
	copy(seed[:], binary.BigEndian.AppendUint64([]byte{byte(partition)}, uint64(offset)))
	noise := rand.NewChaCha8(seed)
	value := make([]byte, 1+noise.Uint64()%uint64(l.maxValueBytes))
	_, _ = noise.Read(value)
	return &kgo.Record{
		Topic:     l.topic,
		Partition: partition,
		Key:       fmt.Appendf(nil, "%d/%d", partition, offset),
		Value:     value,
		Timestamp: firstTimestamp.Add(time.Duration(offset) * 2 * time.Millisecond),
	}
}

// send queues a partition's next record. Only one goroutine may call it.
func (l *ledger) send(ctx context.Context, producer *kgo.Client, partition int32) {
	offset := l.sent[partition]
	l.sent[partition]++
	producer.Produce(ctx, l.record(partition, offset), func(record *kgo.Record, err error) {
		if err == nil && record.Offset != offset {
			err = fmt.Errorf("acknowledged at offset %d", record.Offset)
		}
		if err != nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.firstError == nil {
				l.firstError = fmt.Errorf("record %s: %w", record.Key, err)
			}
			return
		}
		l.acknowledged.Add(1)
	})
}

// checkAcknowledgements fails the test if a record was refused, or acknowledged at the wrong offset.
func (l *ledger) checkAcknowledgements(t *testing.T) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.firstError != nil {
		t.Fatal(l.firstError)
	}
}

func (l *ledger) flush(t *testing.T, producer *kgo.Client) {
	t.Helper()
	if err := producer.Flush(harness.Context(t)); err != nil {
		t.Fatalf("flush %s: %v", l.topic, err)
	}
	l.checkAcknowledgements(t)
}

// fill adds count records to every partition and waits for their acknowledgements.
func (l *ledger) fill(t *testing.T, broker *harness.Broker, count int) {
	t.Helper()
	ctx, producer := harness.Context(t), newProducer(broker)
	defer producer.Close()
	for i := range count * len(l.sent) {
		l.send(ctx, producer, int32(i%len(l.sent)))
	}
	l.flush(t, producer)
}

// reader consumes a ledger from its start, and never resets its position.
type reader struct {
	ledger *ledger
	client *kgo.Client
	next   []int64 // by partition
	read   int64
}

func (l *ledger) newReader(broker *harness.Broker) *reader {
	starts := map[int32]kgo.Offset{}
	for partition := range l.sent {
		starts[int32(partition)] = kgo.NewOffset().At(0)
	}
	client := broker.Client(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{l.topic: starts}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(500*time.Millisecond))
	return &reader{ledger: l, client: client, next: make([]int64, len(l.sent))}
}

// poll checks the next records that arrive.
func (r *reader) poll(ctx context.Context) error {
	fetches := r.client.PollFetches(ctx)
	for got := range fetches.RecordsAll() {
		offset := r.next[got.Partition]
		want := r.ledger.record(got.Partition, offset)
		if got.Offset != offset || !bytes.Equal(got.Key, want.Key) || !bytes.Equal(got.Value, want.Value) ||
			!got.Timestamp.Equal(want.Timestamp) {
			return fmt.Errorf("read record %s at offset %d where %s belongs, or its content differs", got.Key,
				got.Offset, want.Key)
		}
		r.next[got.Partition]++
		r.read++
	}
	return fetches.Err()
}

// readToEnd reads every acknowledged record that is left.
func (r *reader) readToEnd(t *testing.T) {
	t.Helper()
	defer r.client.Close()
	ctx := harness.Context(t)
	for r.read < r.ledger.acknowledged.Load() {
		if err := r.poll(ctx); err != nil {
			t.Fatalf("%s, at offsets %v of %v: %v", r.ledger.topic, r.next, r.ledger.sent, err)
		}
	}
}

// verify checks that the broker serves every record, and has no others.
func (l *ledger) verify(t *testing.T, broker *harness.Broker) {
	t.Helper()
	l.newReader(broker).readToEnd(t)
	ends, err := kadm.NewClient(broker.Client()).ListEndOffsets(harness.Context(t), l.topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		t.Fatal(err)
	}
	for partition, want := range l.sent {
		if got := ends[l.topic][int32(partition)].Offset; got != want {
			t.Errorf("%s/%d ends at %d, want %d", l.topic, partition, got, want)
		}
	}
}
