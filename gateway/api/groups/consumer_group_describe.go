package groups

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
)

const consumerMemberType = 1

// authorizeConsumerGroupDescribe also denies a whole group if a member has a topic that the client may not describe.
func authorizeConsumerGroupDescribe(acl *auth.Checker, req *kmsg.ConsumerGroupDescribeRequest) api.Decision {
	denied := filterGroups(acl, access.Describe, &req.Groups)
	holdsHidden := func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(m.SubscribedTopics, func(name string) bool { return !acl.Sees(name) }) ||
			slices.ContainsFunc(slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions),
				func(t kmsg.AssignmentTopicPartition) bool { return !acl.Sees(t.Topic) })
	}
	return api.EditResponse(func(resp *kmsg.ConsumerGroupDescribeResponse) {
		for i, described := range resp.Groups {
			acl.MaskOperations(&resp.Groups[i].AuthorizedOperations, access.Group, described.Group)
			if slices.ContainsFunc(described.Members, holdsHidden) {
				resp.Groups[i] = kmsg.ConsumerGroupDescribeResponseGroup{
					Group: described.Group, ErrorCode: api.TopicDenied, AuthorizedOperations: auth.OperationsNotAsked,
					ErrorMessage: new("The group consumes a topic that the principal may not describe."),
				}
			}
		}
		for _, id := range denied {
			resp.Groups = append(resp.Groups, kmsg.ConsumerGroupDescribeResponseGroup{
				Group: id, ErrorCode: api.GroupDenied, AuthorizedOperations: auth.OperationsNotAsked,
			})
		}
	})
}

// consumerGroupDescribe describes groups of the consumer protocol, whichever broker coordinates them. A classic group
// is reported as not found, which sends clients to DescribeGroups.
func (h *Handlers) consumerGroupDescribe(
	ctx context.Context, _ *api.Call, req *kmsg.ConsumerGroupDescribeRequest, resp *kmsg.ConsumerGroupDescribeResponse,
) {
	for _, id := range api.Unique(req.Groups) {
		out := kmsg.NewConsumerGroupDescribeResponseGroup()
		d, err := h.describeConsumerGroup(ctx, id)
		out.Group = id
		if out.ErrorCode, out.ErrorMessage = api.CoordinatorCode(err), api.ErrorMessage(err); err == nil {
			out.State, out.AssignorName = string(d.State), d.Assignor
			out.Epoch, out.AssignmentEpoch = d.Epoch, d.TargetEpoch
			for _, m := range d.Members {
				out.Members = append(out.Members, describedConsumer(h.Member.View(), m))
			}
			if req.IncludeAuthorizedOperations {
				out.AuthorizedOperations = groupOperations
			}
		}
		resp.Groups = append(resp.Groups, out)
	}
}

func (h *Handlers) describeConsumerGroup(ctx context.Context, id string) (*consumer.Description, error) {
	if id == "" {
		return nil, group.ErrInvalidID
	}
	d, err := h.Groups.Describe(ctx, id)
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
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{
				TopicID: t.Topic, Topic: topic.Name, Partitions: t.Indexes,
			})
		}
	}
	return a
}
