package topics

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
)

// authorizeElectLeaders, unlike Kafka, also hides the topics that the client may not describe.
func authorizeElectLeaders(acl *auth.Checker, req *kmsg.ElectLeadersRequest) api.Decision {
	refuseTopics := func(resp *kmsg.ElectLeadersResponse, topics []kmsg.ElectLeadersRequestTopic, code int16) {
		for _, t := range topics {
			result := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				result.Partitions = append(result.Partitions, kmsg.ElectLeadersResponseTopicPartition{
					Partition: index, ErrorCode: code, ErrorMessage: api.DeniedMessage(),
				})
			}
			resp.Topics = append(resp.Topics, result)
		}
	}
	if acl.RequireOnCluster(access.Alter) != nil {
		resp := &kmsg.ElectLeadersResponse{Version: req.Version, ErrorCode: api.ClusterDenied}
		refuseTopics(resp, req.Topics, api.ClusterDenied)
		return api.Decision{Refusal: resp}
	}
	denied := api.Filter(&req.Topics, func(t kmsg.ElectLeadersRequestTopic) bool {
		return acl.Allows(access.Describe, access.Topic, t.Topic)
	})
	return api.EditResponse(func(resp *kmsg.ElectLeadersResponse) {
		api.Filter(&resp.Topics, func(t kmsg.ElectLeadersResponseTopic) bool { return acl.Sees(t.Topic) })
		refuseTopics(resp, denied, api.TopicDenied)
	})
}

// electLeaders only reports, and moves nothing: a leader is always listed as the preferred replica, and placement gives
// a partition without a leader a new one unasked.
func (h *Handlers) electLeaders(
	ctx context.Context, c *api.Call, req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse,
) {
	view, err := h.Member.Refresh(ctx)
	if err != nil {
		c.Abort(err) // Version 0 has no place for an error of the whole request.
		return
	}
	report := func(result *kmsg.ElectLeadersResponseTopic, index int32) {
		partition := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
		partition.ErrorCode, partition.ErrorMessage = api.AdminOutcome(whyNoElection(view, result.Topic, index))
		result.Partitions = append(result.Partitions, partition)
	}
	for _, t := range req.Topics {
		result := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			report(&result, index)
		}
		resp.Topics = append(resp.Topics, result)
	}
	if req.Topics != nil {
		return
	}
	// Asked about every partition, Kafka leaves out those that need nothing.
	for _, t := range view.Topics() {
		result := kmsg.ElectLeadersResponseTopic{Topic: t.Name}
		for _, p := range t.Partitions {
			if view.Broker(p.Leader) == nil {
				report(&result, p.Index)
			}
		}
		resp.Topics = append(resp.Topics, result)
	}
}

func whyNoElection(view *cluster.View, name string, index int32) error {
	topic := view.Topic(name)
	switch {
	case !api.HasPartition(topic, index):
		return api.Errorf(kerr.UnknownTopicOrPartition, "no such partition")
	case view.Broker(topic.Partitions[index].Leader) == nil:
		return api.Errorf(kerr.EligibleLeadersNotAvailable, "the partition is between leaders")
	default:
		return api.Errorf(kerr.ElectionNotNeeded, "the partition has its leader")
	}
}
