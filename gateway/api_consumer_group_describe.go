package gateway

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata/cluster"
)

// consumerGroupDescribeAPI describes KIP-848 groups, wherever their coordinator
// is. A classic group is "not found", which sends clients to DescribeGroups.
func consumerGroupDescribeAPI() *api {
	return newAPI(kmsg.ConsumerGroupDescribe, 1, (*Server).consumerGroupDescribe)
}

const consumerMemberType = 1

func (s *Server) consumerGroupDescribe(ctx context.Context, _ *call, req *kmsg.ConsumerGroupDescribeRequest) (*kmsg.ConsumerGroupDescribeResponse, error) {
	resp := kmsg.NewPtrConsumerGroupDescribeResponse()
	for _, id := range distinctGroups(req.Groups) {
		out := kmsg.NewConsumerGroupDescribeResponseGroup()
		d, err := s.describeConsumerGroup(ctx, id)
		if out.Group, out.ErrorCode, out.ErrorMessage = id, groupCode(err), errorMessage(err); err == nil {
			out.State, out.Epoch, out.AssignmentEpoch, out.AssignorName = string(d.State), d.Epoch, d.TargetEpoch, d.Assignor
			for _, m := range d.Members {
				out.Members = append(out.Members, describedConsumer(s.member.View(), m))
			}
			if req.IncludeAuthorizedOperations {
				out.AuthorizedOperations = groupOperations
			}
		}
		resp.Groups = append(resp.Groups, out)
	}
	return resp, nil
}

func (s *Server) describeConsumerGroup(ctx context.Context, id string) (*consumer.Description, error) {
	if id == "" {
		return nil, group.ErrInvalidID
	}
	d, err := s.groups.Describe(ctx, id)
	if err == nil && d.Consumer == nil {
		err = fmt.Errorf("%w of the consumer protocol: it is a classic group", group.ErrNotFound)
	}
	return d.Consumer, err
}

func describedConsumer(view *cluster.View, m consumer.Member) kmsg.ConsumerGroupDescribeResponseGroupMember {
	return kmsg.ConsumerGroupDescribeResponseGroupMember{
		MemberID:             m.MemberID,
		InstanceID:           nullIfEmpty(m.InstanceID),
		RackID:               nullIfEmpty(m.Rack),
		MemberEpoch:          m.Epoch,
		ClientID:             m.Client.ID,
		ClientHost:           m.Client.Host,
		SubscribedTopics:     m.TopicNames,
		SubscribedTopicRegex: &m.Pattern,
		Assignment:           describedAssignment(view, m.Assigned),
		TargetAssignment:     describedAssignment(view, m.Target),
		MemberType:           consumerMemberType,
	}
}

// describedAssignment leaves out the partitions of deleted topics.
func describedAssignment(view *cluster.View, partitions []group.Partition) kmsg.Assignment {
	var a kmsg.Assignment
	for _, t := range group.ByTopic(partitions) {
		if topic := view.TopicByID(t.Topic); topic != nil {
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: t.Topic, Topic: topic.Name, Partitions: t.Indexes})
		}
	}
	return a
}
