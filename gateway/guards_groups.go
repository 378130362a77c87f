package gateway

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
)

// The guards of the APIs of consumer groups.

var groupDenied = kerr.GroupAuthorizationFailed.Code

func (g *gate) withholdGroups(op access.Operation, ids *[]string) []string {
	return distinctGroups(withhold(ids, func(id string) bool { return g.allows(op, access.Group, id) }))
}

func guardFindCoordinator(g *gate, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	resource := access.Group
	if req.CoordinatorType == transactionKey {
		resource = access.TransactionalID
	}
	code := denials[resource].Code
	if req.Version < 4 && !g.allows(access.Describe, resource, req.CoordinatorKey) {
		return &kmsg.FindCoordinatorResponse{Version: req.Version, ErrorCode: code, ErrorMessage: deniedMessage(), NodeID: -1, Port: -1}
	}
	return amendWith(g, func(resp *kmsg.FindCoordinatorResponse) {
		for i, found := range resp.Coordinators {
			if !g.allows(access.Describe, resource, found.Key) {
				resp.Coordinators[i] = kmsg.FindCoordinatorResponseCoordinator{Key: found.Key, ErrorCode: code, NodeID: -1, Port: -1}
			}
		}
	})
}

// guardConsumerGroupHeartbeat keeps from a member the hidden topics that its pattern matches.
func guardConsumerGroupHeartbeat(g *gate, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	denial := g.demand(access.Read, access.Group, req.Group)
	for _, name := range req.SubscribedTopicNames {
		if denial == nil {
			denial = g.demand(access.Describe, access.Topic, name)
		}
	}
	amendWith(g, func(resp *kmsg.ConsumerGroupHeartbeatResponse) {
		if resp.Assignment != nil {
			withhold(&resp.Assignment.Topics, func(t kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) bool {
				topic := g.server.member.View().TopicByID(t.TopicID)
				return topic != nil && g.sees(topic.Name)
			})
		}
	})
	return refusedWith(req, denial)
}

func guardConsumerGroupDescribe(g *gate, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	denied := g.withholdGroups(access.Describe, &req.Groups)
	holdsHidden := func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(m.SubscribedTopics, func(name string) bool { return !g.sees(name) }) ||
			slices.ContainsFunc(slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions),
				func(t kmsg.AssignmentTopicPartition) bool { return !g.sees(t.Topic) })
	}
	return amendWith(g, func(resp *kmsg.ConsumerGroupDescribeResponse) {
		for i, described := range resp.Groups {
			if g.narrow(&resp.Groups[i].AuthorizedOperations, access.Group, described.Group); slices.ContainsFunc(described.Members, holdsHidden) {
				resp.Groups[i] = kmsg.ConsumerGroupDescribeResponseGroup{
					Group: described.Group, ErrorCode: topicDenied, AuthorizedOperations: notAsked,
					ErrorMessage: new("The group consumes a topic that the principal may not describe."),
				}
			}
		}
		for _, id := range denied {
			resp.Groups = append(resp.Groups, kmsg.ConsumerGroupDescribeResponseGroup{Group: id, ErrorCode: groupDenied, AuthorizedOperations: notAsked})
		}
	})
}

func guardDescribeGroups(g *gate, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	denied := g.withholdGroups(access.Describe, &req.Groups)
	return amendWith(g, func(resp *kmsg.DescribeGroupsResponse) {
		for i, described := range resp.Groups {
			g.narrow(&resp.Groups[i].AuthorizedOperations, access.Group, described.Group)
		}
		for _, id := range denied {
			resp.Groups = append(resp.Groups, kmsg.DescribeGroupsResponseGroup{Group: id, ErrorCode: groupDenied, AuthorizedOperations: notAsked})
		}
	})
}

func guardDeleteGroups(g *gate, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	denied := g.withholdGroups(access.Delete, &req.Groups)
	return amendWith(g, func(resp *kmsg.DeleteGroupsResponse) {
		for _, id := range denied {
			resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: groupDenied})
		}
	})
}

func guardListGroups(g *gate, _ kmsg.Request) kmsg.Response {
	if g.hasOnCluster(access.Describe) {
		return nil
	}
	return amendWith(g, func(resp *kmsg.ListGroupsResponse) {
		withhold(&resp.Groups, func(listed kmsg.ListGroupsResponseGroup) bool {
			return g.has(access.Describe, access.Group, listed.Group)
		})
	})
}

func guardOffsetCommit(g *gate, req *kmsg.OffsetCommitRequest) kmsg.Response {
	g.topicOperation, g.refusal = access.Read, g.demand(access.Read, access.Group, req.Group)
	return nil
}

func guardOffsetDelete(g *gate, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	g.topicOperation = access.Read
	return refusedWith(req, g.demand(access.Delete, access.Group, req.Group))
}

func guardOffsetFetch(g *gate, req *kmsg.OffsetFetchRequest) kmsg.Response {
	if req.Version < 8 {
		return guardOffsetFetchOneGroup(g, req)
	}
	idOf := func(asked kmsg.OffsetFetchRequestGroup) string { return asked.Group }
	req.Groups, _ = distinct(req.Groups, idOf)
	denied := withhold(&req.Groups, func(asked kmsg.OffsetFetchRequestGroup) bool {
		return g.allows(access.Describe, access.Group, asked.Group)
	})
	return amendWith(g, func(resp *kmsg.OffsetFetchResponse) {
		for i := range resp.Groups {
			if req.Groups[i].Topics == nil {
				withhold(&resp.Groups[i].Topics, func(t topicOffsets) bool { return g.sees(t.Topic) })
			}
			for _, t := range resp.Groups[i].Topics {
				unknownID := req.Version >= 10 && t.Topic == ""
				if !unknownID && !g.allows(access.Describe, access.Topic, t.Topic) {
					for j, p := range t.Partitions {
						t.Partitions[j] = noOffset(p.Partition, topicDenied)
					}
				}
			}
		}
		for _, asked := range denied {
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: groupDenied})
		}
	})
}

func guardOffsetFetchOneGroup(g *gate, req *kmsg.OffsetFetchRequest) kmsg.Response {
	denial := g.demand(access.Describe, access.Group, req.Group)
	if denial != nil && req.Version >= 2 {
		return refusedWith(req, denial)
	}
	// Older versions have a place for an error only in each partition.
	code := topicDenied
	if denial != nil {
		code = denial.Code
	}
	denied := withhold(&req.Topics, func(t kmsg.OffsetFetchRequestTopic) bool {
		return denial == nil && g.allows(access.Describe, access.Topic, t.Topic)
	})
	return amendWith(g, func(resp *kmsg.OffsetFetchResponse) {
		withhold(&resp.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return g.sees(t.Topic) })
		for _, t := range denied {
			refused := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				refused.Partitions = append(refused.Partitions, kmsg.OffsetFetchResponseTopicPartition(noOffset(index, code)))
			}
			resp.Topics = append(resp.Topics, refused)
		}
	})
}
