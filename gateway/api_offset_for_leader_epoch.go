package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// offsetForLeaderEpochAPI is how a client checks for truncation (KIP-320). An
// epoch reaches the high watermark, unless a restore has cut the log since.
func offsetForLeaderEpochAPI() *api {
	return ownedBy(newAPI(kmsg.OffsetForLeaderEpoch, 4, (*Server).offsetForLeaderEpoch),
		func(view *cluster.View, req *kmsg.OffsetForLeaderEpochRequest) model.SessionID {
			for _, t := range req.Topics {
				for _, p := range t.Partitions {
					if leader := (topicRef{name: t.Topic}).leaderIn(view, p.Partition); view.Broker(leader) != nil {
						return leader
					}
				}
			}
			return model.SessionID{}
		})
}

func (s *Server) offsetForLeaderEpoch(
	ctx context.Context, c *call, req *kmsg.OffsetForLeaderEpochRequest,
) (*kmsg.OffsetForLeaderEpochResponse, error) {
	confirmErr := s.confirm(ctx)
	find := s.newFinder(c)
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, t := range req.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: -1, EndOffset: -1}
			err := confirmErr
			if err == nil {
				err = endOfEpoch(ctx, find, t.Topic, p, &answer)
			}
			answer.ErrorCode = readErrorCode(err)
			topic.Partitions = append(topic.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp, nil
}

func endOfEpoch(
	ctx context.Context, find *finder, topic string,
	asked kmsg.OffsetForLeaderEpochRequestTopicPartition, answer *kmsg.OffsetForLeaderEpochResponseTopicPartition,
) error {
	_, partition, err := find.find(ctx, topicRef{name: topic}, asked.Partition, asked.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	end, err := partition.EndOfEpoch(asked.LeaderEpoch)
	if err == nil && asked.LeaderEpoch >= 0 && asked.LeaderEpoch <= partition.Epoch() {
		answer.LeaderEpoch, answer.EndOffset = asked.LeaderEpoch, end
	}
	return err
}
