package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// describeProducersAPI shows what a partition's leader remembers (KIP-664).
func describeProducersAPI() *api {
	return ownedBy(newAPI(kmsg.DescribeProducers, 0, (*Server).describeProducers),
		func(view *cluster.View, req *kmsg.DescribeProducersRequest) model.SessionID {
			for _, t := range req.Topics {
				for _, index := range t.Partitions {
					if leader := (topicRef{name: t.Topic}).leaderIn(view, index); view.Broker(leader) != nil {
						return leader
					}
				}
			}
			return model.SessionID{}
		})
}

type activeProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func (s *Server) describeProducers(ctx context.Context, c *call, req *kmsg.DescribeProducersRequest) (*kmsg.DescribeProducersResponse, error) {
	resp := kmsg.NewPtrDescribeProducersResponse()
	find := s.newFinder(c)
	topics, _ := distinct(req.Topics, func(t kmsg.DescribeProducersRequestTopic) string { return t.Topic })
	for _, t := range topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		indexes, _ := distinct(t.Partitions, func(index int32) int32 { return index })
		for _, index := range indexes {
			active, err := activeProducers(ctx, find, t.Topic, index)
			topic.Partitions = append(topic.Partitions, kmsg.DescribeProducersResponseTopicPartition{
				Partition: index, ErrorCode: errorCode(err, kerr.NotLeaderForPartition), ActiveProducers: active,
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp, nil
}

func activeProducers(ctx context.Context, find *finder, topic string, index int32) ([]activeProducer, error) {
	_, partition, err := find.find(ctx, topicRef{name: topic}, index, noEpoch)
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
