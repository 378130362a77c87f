package gateway

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/consumer"
)

// consumerGroupHeartbeatAPI is the whole of KIP-848's membership. In v1 the
// client chooses its member id, and may subscribe by pattern.
func consumerGroupHeartbeatAPI() *api {
	return ownedByGroup(newAPI(kmsg.ConsumerGroupHeartbeat, 1, (*Server).consumerGroupHeartbeat),
		func(req *kmsg.ConsumerGroupHeartbeatRequest) string { return req.Group })
}

func (s *Server) consumerGroupHeartbeat(ctx context.Context, c *call, req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	var result consumer.Result
	beat, err := readConsumerHeartbeat(c, req)
	if err == nil {
		result, err = s.groups.ConsumerHeartbeat(ctx, req.Group, beat)
	}
	resp := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	if resp.ErrorCode, resp.ErrorMessage = groupCode(s.noteLimit(c, err)), errorMessage(err); err != nil {
		return resp, nil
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
	return resp, nil
}

func readConsumerHeartbeat(c *call, req *kmsg.ConsumerGroupHeartbeatRequest) (consumer.Heartbeat, error) {
	beat := consumer.Heartbeat{
		Identity:         identity(req.MemberID, req.InstanceID),
		Epoch:            req.MemberEpoch,
		Client:           groupClient(c),
		Rack:             req.RackID,
		RebalanceTimeout: fromMillis(req.RebalanceTimeoutMillis),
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
