package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/model"
)

// offsetDeleteAPI removes a group's offsets in topics that it does not consume (KIP-496).
func offsetDeleteAPI() *api {
	return ownedByGroup(newAPI(kmsg.OffsetDelete, 0, (*Server).offsetDelete),
		func(req *kmsg.OffsetDeleteRequest) string { return req.Group })
}

func (s *Server) offsetDelete(ctx context.Context, c *call, req *kmsg.OffsetDeleteRequest) (*kmsg.OffsetDeleteResponse, error) {
	resp := kmsg.NewPtrOffsetDeleteResponse()
	topics := s.offsetTopics(c.gate, false)
	var at []model.FetchedOffset
	for _, t := range req.Topics {
		out := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic, code := topics.find(ctx, t.Topic, model.TopicID{}, p.Partition)
			out.Partitions = append(out.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
			if topic != nil {
				at = append(at, model.FetchedOffset{TopicName: t.Topic, GroupOffset: model.GroupOffset{Topic: topic.ID, Partition: p.Partition}})
			}
		}
		resp.Topics = append(resp.Topics, out)
	}
	subscribed, err := s.groups.DeleteOffsets(ctx, req.Group, at)
	if err != nil {
		resp.ErrorCode, resp.Topics = groupCode(err), nil
	}
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			if p.ErrorCode == 0 && subscribed[t.Topic] {
				t.Partitions[i].ErrorCode = kerr.GroupSubscribedToTopic.Code
			}
		}
	}
	return resp, nil
}
