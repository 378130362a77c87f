package client

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
)

// tooLateForKgo reports whether kgo, which counts in nanoseconds, would change the record's timestamp. That is so after
// the year 2262, as in a copy of a topic whose producer gave microseconds.
func tooLateForKgo(r outgoing) bool { return r.Timestamp > math.MaxInt64/int64(time.Millisecond) }

// sendDirectly encodes and sends a batch without kgo's producer, and waits for its answer. It is idempotent too, under
// a producer id of its own for each partition.
func (s *sender) sendDirectly(ctx context.Context, partition int32, records []outgoing) error {
	producer, known := s.directProducers[partition]
	if !known {
		request := kmsg.NewPtrInitProducerIDRequest()
		err := ask(ctx, s.client, request, func(response *kmsg.InitProducerIDResponse) error {
			producer = record.Producer{ID: response.ProducerID, Epoch: response.ProducerEpoch}
			return errorOf(response.ErrorCode, nil)
		})
		if err != nil {
			return err
		}
	}
	encoded, err := record.Build(s.options.Codec, producer, entriesOf(records)...)
	if err != nil {
		return err
	}
	topic := kmsg.ProduceRequestTopic{Topic: s.options.Topic}
	topic.Partitions = []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: encoded}}
	request := &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{topic}}
	request.TimeoutMillis = int32(s.client.produceTimeout().Milliseconds())
	err = s.client.retry(ctx, func(ctx context.Context) error {
		return s.client.perLeader(ctx, topic.Topic, []int32{partition}, func(leader int32, _ []int32) error {
			response, err := request.RequestWith(ctx, s.client.requests.Broker(int(leader)))
			if err != nil || len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
				return cmp.Or(err, errNoAcknowledgement)
			}
			answer := response.Topics[0].Partitions[0]
			return errorOf(answer.ErrorCode, answer.ErrorMessage)
		})
	})
	if err == nil {
		producer.Sequence = (encoded.LastSequence() + 1) & math.MaxInt32
	}
	s.directProducers[partition] = producer
	return err
}
