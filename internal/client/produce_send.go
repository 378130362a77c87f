package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recordio"
)

const (
	// batchBytes fits under Kafka's default max.message.bytes.
	batchBytes = 1_000_000
	// largestBatchBytes has space for the longest line, which travels in a batch of its own.
	largestBatchBytes = 96 << 20
)

// Codecs are kgo's names for the compression codecs.
var Codecs = map[record.Codec]kgo.CompressionCodec{
	record.None:   kgo.NoCompression(),
	record.Gzip:   kgo.GzipCompression(),
	record.Snappy: kgo.SnappyCompression(),
	record.LZ4:    kgo.Lz4Compression(),
	record.Zstd:   kgo.ZstdCompression(),
}

// sender gives records to kgo's idempotent producer, one batch for each partition at a time. Left to fill its own
// batches, kgo would refuse a large record that fits the topic once compressed, could not split a batch that the topic
// finds too large, and would go on to a partition's later records after a refusal.
type sender struct {
	*target
	client *Client
	kgo    *kgo.Client
	log    retryLog
	// kgoPartitions is how many partitions kgo last believed the topic to have.
	kgoPartitions atomic.Int32
	// byKey makes the Java client's choice of a partition, from the murmur2 hash of the key.
	byKey kgo.TopicPartitioner
	// sticky is the partition that takes the records without a key, until it has a batch of them.
	sticky int
	// grownTo is how many partitions the topic has by now.
	grownTo int
	// batchBytes is halved each time that the topic refuses a batch for its size.
	batchBytes int
	// directProducers holds the producer id and next sequence of each partition that sendDirectly has written to.
	directProducers map[int32]record.Producer

	acknowledged int64
	// written is the bytes that each partition has taken, and overflowed whether one has taken more than it keeps.
	written    map[int32]int64
	overflowed bool
}

func (c *Client) newSender(t *target) *sender {
	return &sender{
		target:          t,
		client:          c,
		byKey:           kgo.StickyKeyPartitioner(nil).ForTopic(t.options.Topic),
		sticky:          rand.IntN(t.partitions),
		grownTo:         t.partitions,
		batchBytes:      batchBytes,
		directProducers: map[int32]record.Producer{},
		written:         map[int32]int64{},
	}
}

// connect replaces the kgo client, which must have no records in flight, and gets a producer id.
func (s *sender) connect(ctx context.Context) (err error) {
	s.close()
	asNamed := func(string) func(*kgo.Record, int) int {
		return func(r *kgo.Record, partitions int) int {
			s.kgoPartitions.Store(int32(partitions))
			return int(r.Partition)
		}
	}
	s.kgo, err = s.client.NewKgoClient(
		kgo.DefaultProduceTopic(s.options.Topic),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(asNamed)),
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(math.MaxInt32), // The size of a chunk is the bound.
		kgo.ProducerBatchMaxBytes(largestBatchBytes),
		kgo.ProducerBatchCompression(Codecs[s.options.Codec]),
		kgo.ProduceRequestTimeout(s.client.produceTimeout()),
		kgo.UnknownTopicRetries(-1), // A new topic takes a moment to reach every broker. flush notices a deleted one.
		kgo.StopProducerOnDataLossDetected(),
		kgo.WithLogger(&s.log),
	)
	if err != nil {
		return err
	}
	return s.client.retry(ctx, func(ctx context.Context) error {
		_, _, err := s.kgo.ProducerID(ctx)
		return err
	})
}

func (s *sender) close() {
	if s.kgo != nil {
		s.kgo.Close()
	}
}

// send returns once every record of chunk has been acknowledged, or one has been refused.
func (s *sender) send(ctx context.Context, chunk []outgoing) error {
	queues := s.splitByPartition(chunk)
	if err := s.addPartitions(ctx, queues); err != nil || ctx.Err() != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	for began := time.Now(); len(queues) > 0; {
		batches := map[int32]*batch{}
		for p, queue := range queues {
			batches[p] = s.produce(ctx, p, queue)
		}
		if err := s.flush(ctx, batches); err != nil {
			return err
		}
		var refusal error
		stale := false
		for p, b := range batches {
			queues[p] = queues[p][b.acknowledged:]
			if len(queues[p]) == 0 {
				delete(queues, p)
			}
			switch {
			case b.err == nil:
			case !b.hasGap && s.unknownToKgo(p) && time.Since(began) < s.client.timeout:
				stale = true
			case !b.hasGap && errors.Is(b.err, kerr.MessageTooLarge) && len(b.records) > 1:
				s.batchBytes = min(s.batchBytes, b.size/2)
			default:
				refusal = cmp.Or(refusal, s.blame(b))
			}
		}
		if refusal == nil && stale {
			refusal = s.connect(ctx)
		}
		if refusal != nil {
			return refusal
		}
	}
	return nil
}

// unknownToKgo reports whether kgo has asked a broker that had not yet heard of a new partition.
func (s *sender) unknownToKgo(partition int32) bool {
	known := s.kgoPartitions.Load()
	return known > 0 && partition >= known
}

func (s *sender) splitByPartition(chunk []outgoing) map[int32][]outgoing {
	queues := map[int32][]outgoing{}
	var keyed kgo.Record
	stickyBytes := batchBytes
	for _, r := range chunk {
		p := int(r.Partition)
		switch {
		case p != recordio.NoPartition:
		case r.Key != nil:
			keyed.Key = r.Key
			p = s.byKey.Partition(&keyed, s.partitions)
		default:
			if stickyBytes += r.size; stickyBytes > batchBytes {
				s.sticky = (s.sticky + 1) % s.partitions
				stickyBytes = r.size
			}
			p = s.sticky
		}
		queues[int32(p)] = append(queues[int32(p)], r)
	}
	return queues
}

// addPartitions grows the topic until it has a partition for each queue.
func (s *sender) addPartitions(ctx context.Context, queues map[int32][]outgoing) error {
	needed := s.grownTo
	for p := range queues {
		needed = max(needed, int(p)+1)
	}
	if needed == s.grownTo {
		return nil
	}
	if err := s.client.grow(ctx, s.options.Topic, min(needed, math.MaxInt32), false); err != nil {
		return fmt.Errorf("cannot add partition %d, which the input names: %w", needed-1, err)
	}
	s.grownTo = needed
	return s.connect(ctx)
}

// batch is the records at the head of a partition's queue that kgo has been given, and its answers so far.
type batch struct {
	records []outgoing
	size    int

	mu           sync.Mutex
	acknowledged int
	err          error
	// hasGap means that a record was stored after an earlier one had failed, so that resending would change the order.
	hasGap bool
}

func (b *batch) answer(_ *kgo.Record, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		b.acknowledged++
		b.hasGap = b.err != nil
	} else if b.err == nil {
		b.err = reword(err)
	}
}

// produce gives kgo as much of a partition's queue as makes one batch.
func (s *sender) produce(ctx context.Context, partition int32, queue []outgoing) *batch {
	b := &batch{}
	for i, r := range queue {
		if i > 0 && b.size+r.size > s.batchBytes {
			break
		}
		b.records = queue[:i+1]
		b.size += r.size
	}
	if slices.ContainsFunc(b.records, tooLateForKgo) {
		if b.err = s.sendDirectly(ctx, partition, b.records); b.err == nil {
			b.acknowledged = len(b.records)
		}
		return b
	}
	records := make([]kgo.Record, len(b.records))
	answer := b.answer
	for i, r := range b.records {
		records[i] = kgo.Record{Partition: partition, Key: r.Key, Value: r.Value}
		records[i].Timestamp = time.UnixMilli(r.Timestamp)
		for _, h := range r.Headers {
			records[i].Headers = append(records[i].Headers, kgo.RecordHeader(h))
		}
		s.kgo.Produce(context.Background(), &records[i], answer)
	}
	return b
}

// flush sends the batches and waits for their answers, for at most the client's timeout. kgo itself retries for ever,
// since it cannot know whether a batch without an answer was stored.
func (s *sender) flush(ctx context.Context, batches map[int32]*batch) error {
	defer s.count(batches)
	s.log.cause.Store(&errNoAcknowledgement)
	deadline := time.Now().Add(s.client.timeout)
	for attempt := 1; ; attempt++ {
		limited, cancel := context.WithTimeout(ctx, min(announceAfter, time.Until(deadline)))
		err := s.kgo.Flush(limited)
		cancel()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		limited, cancel = context.WithTimeout(ctx, time.Second)
		_, err = s.client.leaders(limited, s.options.Topic)
		cancel()
		if errors.Is(err, errNotFound) {
			return err
		}
		if time.Now().After(deadline) {
			return s.client.gaveUp(*s.log.cause.Load())
		}
		if attempt == 2 {
			s.client.stillTrying(*s.log.cause.Load())
		}
	}
}

var errNoAcknowledgement = errors.New("the brokers have not acknowledged the records")

// count adds up what has been acknowledged. An input that could not be measured beforehand, such as a pipe, may be
// meant to run past retention.bytes, so that gets only a warning.
func (s *sender) count(batches map[int32]*batch) {
	for p, b := range batches {
		b.mu.Lock()
		stored := b.records[:b.acknowledged]
		b.mu.Unlock()
		s.acknowledged += int64(len(stored))
		if s.retentionBytes == unlimited || s.overflowed {
			continue
		}
		s.written[p] += s.encodedSize(stored...)
		if s.overflowed = s.written[p] > s.retentionBytes; s.overflowed {
			s.client.notifyf("Warning: %s.", s.overflow())
		}
	}
}

// blame says which input a refusal is about.
func (s *sender) blame(b *batch) error {
	first, last := b.records[0].Place, b.records[len(b.records)-1].Place
	switch {
	case errors.Is(b.err, kerr.PolicyViolation):
		// kgo does not pass the broker's own words on.
		return fmt.Errorf("%w; a topic that is being imported takes no records until 'varve import promote'", b.err)
	case first != last:
		return fmt.Errorf("a batch from %v to %v: %w", first, last, b.err)
	case errors.Is(b.err, kerr.MessageTooLarge):
		return fmt.Errorf("%v: %w", first, tooLarge(s.encodedSize(b.records...)))
	default:
		return fmt.Errorf("%v: %w", first, b.err)
	}
}
