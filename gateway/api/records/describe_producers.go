package records

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
)

type activeProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func authorizeDescribeProducers(*auth.Checker, *kmsg.DescribeProducersRequest) api.Decision {
	return api.Decision{Topics: api.ReadTopic}
}

// describeProducers shows the producers that a partition's leader remembers (KIP-664).
func (h *Handlers) describeProducers(
	ctx context.Context, c *api.Call, req *kmsg.DescribeProducersRequest, resp *kmsg.DescribeProducersResponse,
) {
	find := h.newFinder(c)
	topics, _ := api.Distinct(req.Topics, func(t kmsg.DescribeProducersRequestTopic) string { return t.Topic })
	for _, t := range topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range api.Unique(t.Partitions) {
			active, err := activeProducers(ctx, find, t.Topic, index)
			topic.Partitions = append(topic.Partitions, kmsg.DescribeProducersResponseTopicPartition{
				Partition: index, ErrorCode: api.ErrorCode(err, kerr.NotLeaderForPartition), ActiveProducers: active,
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

func activeProducers(ctx context.Context, find *partitionFinder, topic string, index int32) ([]activeProducer, error) {
	_, partition, err := find.find(ctx, api.TopicRef{Name: topic}, index, noEpoch)
	if err != nil {
		return nil, err
	}
	producers, err := partition.Producers()
	active := make([]activeProducer, len(producers))
	for i, p := range producers {
		active[i] = activeProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: -1, LastTimestamp: p.SeenAt,
			CoordinatorEpoch: -1, CurrentTxnStartOffset: p.TransactionStart,
		}
		if p.Count > 0 {
			active[i].LastSequence = p.Recent[0].LastSequence
		}
	}
	return active, err
}
