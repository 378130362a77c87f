package groups

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

var routeOffsetDelete = api.RouteToGroup(func(req *kmsg.OffsetDeleteRequest) string { return req.Group })

func authorizeOffsetDelete(acl *auth.Checker, req *kmsg.OffsetDeleteRequest) api.Decision {
	decision := api.RefuseIf(req, acl.Require(access.Delete, access.Group, req.Group))
	decision.Topics = api.ReadTopic
	return decision
}

// offsetDelete removes a group's offsets in topics that it does not consume (KIP-496).
func (h *Handlers) offsetDelete(
	ctx context.Context, c *api.Call, req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse,
) {
	topics := api.NewTopicFinder(h.Member, c)
	var at []model.FetchedOffset
	for _, t := range req.Topics {
		out := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic, err := topics.Find(ctx, api.TopicRef{Name: t.Topic}, p.Partition)
			out.Partitions = append(out.Partitions, kmsg.OffsetDeleteResponseTopicPartition{
				Partition: p.Partition, ErrorCode: api.CoordinatorCode(err),
			})
			if topic != nil {
				offset := model.GroupOffset{Topic: topic.ID, Partition: p.Partition}
				at = append(at, model.FetchedOffset{TopicName: t.Topic, GroupOffset: offset})
			}
		}
		resp.Topics = append(resp.Topics, out)
	}
	subscribed, err := h.Groups.DeleteOffsets(ctx, req.Group, at)
	if err != nil {
		resp.ErrorCode, resp.Topics = api.CoordinatorCode(err), nil
	}
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			if p.ErrorCode == 0 && subscribed[t.Topic] {
				t.Partitions[i].ErrorCode = kerr.GroupSubscribedToTopic.Code
			}
		}
	}
}
