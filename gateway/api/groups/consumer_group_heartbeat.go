package groups

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata/access"
)

var routeConsumerGroupHeartbeat = api.RouteToGroup(func(req *kmsg.ConsumerGroupHeartbeatRequest) string {
	return req.Group
})

// authorizeConsumerGroupHeartbeat also removes from an assignment the hidden topics that the member's pattern matches.
func (h *Handlers) authorizeConsumerGroupHeartbeat(
	acl *auth.Checker, req *kmsg.ConsumerGroupHeartbeatRequest,
) api.Decision {
	denial := acl.Require(access.Read, access.Group, req.Group)
	for _, name := range req.SubscribedTopicNames {
		if denial == nil {
			denial = acl.Require(access.Describe, access.Topic, name)
		}
	}
	if denial != nil {
		return api.RefuseIf(req, denial)
	}
	return api.EditResponse(func(resp *kmsg.ConsumerGroupHeartbeatResponse) {
		if resp.Assignment != nil {
			api.Filter(&resp.Assignment.Topics, func(t kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) bool {
				topic := h.Member.View().TopicByID(t.TopicID)
				return topic != nil && acl.Sees(topic.Name)
			})
		}
	})
}

// consumerGroupHeartbeat is how members of the consumer protocol join, stay and leave (KIP-848). In v1 the client
// chooses its member id, and may subscribe by pattern.
func (h *Handlers) consumerGroupHeartbeat(
	ctx context.Context, c *api.Call,
	req *kmsg.ConsumerGroupHeartbeatRequest, resp *kmsg.ConsumerGroupHeartbeatResponse,
) {
	var result consumer.Result
	beat, err := readConsumerHeartbeat(c, req)
	if err == nil {
		result, err = h.Groups.ConsumerHeartbeat(ctx, req.Group, beat)
	}
	if resp.ErrorCode, resp.ErrorMessage = api.CoordinatorCode(c.NoteLimit(err)), api.ErrorMessage(err); err != nil {
		return
	}
	resp.MemberID, resp.MemberEpoch = &beat.MemberID, result.Epoch
	resp.HeartbeatIntervalMillis = int32(result.Interval.Milliseconds())
	if result.Assignment != nil {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, t := range group.ByTopic(result.Assignment) {
			resp.Assignment.Topics = append(resp.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.Topic, Partitions: t.Indexes})
		}
	}
}

func readConsumerHeartbeat(c *api.Call, req *kmsg.ConsumerGroupHeartbeatRequest) (consumer.Heartbeat, error) {
	beat := consumer.Heartbeat{
		Identity:         Identity(req.MemberID, req.InstanceID),
		Epoch:            req.MemberEpoch,
		Client:           groupClient(c),
		Rack:             req.RackID,
		RebalanceTimeout: api.FromMillis(req.RebalanceTimeoutMillis),
		TopicNames:       req.SubscribedTopicNames,
		Pattern:          req.SubscribedTopicRegex,
		Assignor:         req.ServerAssignor,
	}
	if req.Version == 0 && beat.Epoch == consumer.JoinEpoch && beat.MemberID == "" {
		beat.MemberID = uuid.NewString()
	}
	for _, id := range []*string{&req.Group, &beat.MemberID, req.InstanceID, req.RackID} {
		if id != nil && strings.TrimSpace(*id) == "" {
			return beat, fmt.Errorf("%w: a group id, member id, instance id or rack is blank", group.ErrInvalidRequest)
		}
	}
	if req.Topics != nil {
		beat.Owned = []group.Partition{}
	}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			beat.Owned = append(beat.Owned, group.Partition{Topic: t.TopicID, Index: index})
		}
	}
	return beat, nil
}
