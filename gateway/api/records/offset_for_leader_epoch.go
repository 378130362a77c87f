package records

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
)

func authorizeOffsetForLeaderEpoch(*auth.Checker, *kmsg.OffsetForLeaderEpochRequest) api.Decision {
	return api.Decision{Topics: api.DescribeTopic}
}

// offsetForLeaderEpoch is how a client checks whether the log was truncated (KIP-320). Every epoch ends at the high
// watermark, unless a restore has truncated the log since.
func (h *Handlers) offsetForLeaderEpoch(
	ctx context.Context, c *api.Call, req *kmsg.OffsetForLeaderEpochRequest, resp *kmsg.OffsetForLeaderEpochResponse,
) {
	confirmErr := h.confirmLeadership(ctx)
	find := h.newFinder(c)
	for _, t := range req.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer := kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: p.Partition, LeaderEpoch: -1, EndOffset: -1,
			}
			err := confirmErr
			if err == nil {
				err = endOfEpoch(ctx, find, t.Topic, p, &answer)
			}
			answer.ErrorCode = readErrorCode(err)
			topic.Partitions = append(topic.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

func endOfEpoch(
	ctx context.Context, find *partitionFinder, topic string,
	asked kmsg.OffsetForLeaderEpochRequestTopicPartition, answer *kmsg.OffsetForLeaderEpochResponseTopicPartition,
) error {
	_, partition, err := find.find(ctx, api.TopicRef{Name: topic}, asked.Partition, asked.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	end, err := partition.EndOfEpoch(asked.LeaderEpoch)
	if err == nil && asked.LeaderEpoch >= 0 && asked.LeaderEpoch <= partition.Epoch() {
		answer.LeaderEpoch, answer.EndOffset = asked.LeaderEpoch, end
	}
	return err
}
