package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
)

// batchBytes fits under Kafka's default max.message.bytes.
const batchBytes = 1_000_000

// sender is an idempotent producer with one batch in flight for each partition.
// kafka-go's Writer has no sequence numbers, so its retries can duplicate records.
type sender struct {
	client   *Client
	target   *target
	topic    string
	producer record.Producer

	mu           sync.Mutex
	sequences    map[int32]int32
	batchBytes   int // halved each time that the topic refuses a batch for its size
	acknowledged int64
	// written is the bytes that each partition has taken, and overflowed whether one has taken more than it keeps.
	written    map[int32]int64
	overflowed bool
}

// flight is the head of a partition's queue, encoded once so that a retry sends the same bytes.
type flight struct {
	batch   record.Batch
	records []outgoing
	size    int
}

func (c *Client) newSender(ctx context.Context, t *target) (*sender, error) {
	s := &sender{
		client: c, target: t, topic: t.options.Topic,
		sequences: map[int32]int32{}, written: map[int32]int64{}, batchBytes: batchBytes,
	}
	err := c.retry(ctx, func(ctx context.Context) error {
		// kafka-go's own call would look for a transaction coordinator first.
		request := kmsg.NewPtrInitProducerIDRequest()
		request.Version, request.TransactionTimeoutMillis = 1, -1
		response, err := askBroker[*kmsg.InitProducerIDResponse](ctx, c, anyBroker, request)
		if err != nil {
			return err
		}
		s.producer = record.Producer{ID: response.ProducerID, Epoch: response.ProducerEpoch}
		return errorOf(response.ErrorCode, nil)
	})
	return s, err
}

// send empties the queues.
func (s *sender) send(ctx context.Context, queues map[int32][]outgoing) error {
	for len(queues) > 0 {
		flights := make(map[int32]flight, len(queues))
		for p, queue := range queues {
			var err error
			if flights[p], err = s.cut(p, queue); err != nil {
				return err
			}
		}
		err := s.client.retry(ctx, func(ctx context.Context) error {
			return s.client.perLeader(ctx, s.topic, sortedKeys(flights), func(leader int32, led []int32) error {
				return s.exchange(ctx, leader, led, flights, queues)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) cut(partition int32, queue []outgoing) (f flight, err error) {
	var entries []record.Entry
	for _, r := range queue {
		if len(entries) > 0 && f.size+r.size > s.batchBytes {
			break
		}
		entries, f.size = append(entries, r.Entry), f.size+r.size
	}
	producer := s.producer
	producer.Sequence = s.sequences[partition]
	f.records = queue[:len(entries)]
	f.batch, err = record.Build(s.target.options.Codec, producer, entries...)
	return f, err
}

// exchange sends one leader its flights, and removes those that need no retry.
func (s *sender) exchange(ctx context.Context, leader int32, led []int32, flights map[int32]flight, queues map[int32][]outgoing) error {
	request := kmsg.NewPtrProduceRequest()
	request.Version, request.Acks = 8, -1
	request.TimeoutMillis = int32(min(s.client.timeout.Milliseconds()/2, math.MaxInt32))
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: s.topic}}
	s.mu.Lock()
	for _, p := range led {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: p, Records: flights[p].batch})
	}
	s.mu.Unlock()

	response, err := askBroker[*kmsg.ProduceResponse](ctx, s.client, leader, request)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range response.Topics {
		for _, answer := range t.Partitions {
			p := answer.Partition
			f, sent := flights[p]
			if !sent {
				continue
			}
			switch refused := errorOf(answer.ErrorCode, answer.ErrorMessage); {
			case refused == nil:
				s.count(p, f)
				s.sequences[p] = (f.batch.LastSequence() + 1) & math.MaxInt32
				if queues[p] = queues[p][len(f.records):]; len(queues[p]) == 0 {
					delete(queues, p)
				}
				delete(flights, p)
			case errors.Is(refused, kafka.MessageSizeTooLarge) && len(f.records) > 1:
				s.batchBytes = min(s.batchBytes, f.size/2)
				delete(flights, p)
			default:
				err = cmp.Or(err, s.blame(f, refused))
			}
		}
	}
	return err
}

// count notes an acknowledged flight. An input that could not be measured beforehand, such as a pipe, may be
// meant to run past retention.bytes, so that is only pointed out.
func (s *sender) count(partition int32, f flight) {
	s.acknowledged += int64(len(f.records))
	if s.written[partition] += int64(len(f.batch)); s.written[partition] > s.target.retentionBytes && !s.overflowed {
		s.overflowed = true
		s.client.notifyf("Warning: %s.", s.target.overflow())
	}
}

// blame says which input a refusal is about.
func (s *sender) blame(f flight, err error) error {
	first, last := s.target.place(f.records[0].place), s.target.place(f.records[len(f.records)-1].place)
	switch {
	case errors.Is(err, kafka.MessageSizeTooLarge):
		return fmt.Errorf("%s: %w", first, tooLarge(f.batch))
	case first == last:
		return fmt.Errorf("%s: %w", first, err)
	default:
		return fmt.Errorf("a batch from %s to %s: %w", first, last, err)
	}
}
