package cluster

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

const maxPagePartitions = 2000

// authorizeDescribeTopicPartitions has the handler page through the visible topics only, and then adds an error for
// each hidden one that the request names.
func authorizeDescribeTopicPartitions(acl *auth.Checker, req *kmsg.DescribeTopicPartitionsRequest) api.Decision {
	decision := api.EditResponse(func(resp *kmsg.DescribeTopicPartitionsResponse) {
		for i, t := range resp.Topics {
			if t.ErrorCode == kerr.InvalidRequest.Code {
				return
			}
			acl.MaskOperations(&resp.Topics[i].AuthorizedOperations, access.Topic, *t.Topic)
		}
		asked, _ := api.Distinct(req.Topics, func(t kmsg.DescribeTopicPartitionsRequestTopic) string { return t.Topic })
		for _, t := range asked {
			if !acl.Allows(access.Describe, access.Topic, t.Topic) {
				resp.Topics = append(resp.Topics, kmsg.DescribeTopicPartitionsResponseTopic{
					Topic: &t.Topic, ErrorCode: api.TopicDenied, AuthorizedOperations: auth.OperationsNotAsked,
				})
			}
		}
	})
	decision.Topics = func(acl *auth.Checker, ref api.TopicRef, _ *model.Topic) *kerr.Error {
		if acl.Sees(ref.Name) {
			return nil
		}
		return kerr.TopicAuthorizationFailed
	}
	return decision
}

// describeTopicPartitions is Metadata in pages, in the order of topic names (KIP-966). It never creates a topic.
func (h *Handlers) describeTopicPartitions(
	ctx context.Context, c *api.Call,
	req *kmsg.DescribeTopicPartitionsRequest, resp *kmsg.DescribeTopicPartitionsResponse,
) {
	view, err := h.Member.Refresh(ctx)
	if err != nil {
		c.Abort(err) // An empty page would say that there are no topics.
		return
	}
	names := slices.DeleteFunc(namesToPage(view, req.Topics), func(name string) bool {
		return c.CheckTopic(api.TopicRef{Name: name}, view.Topic(name)) != nil
	})
	var from kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		from = *req.Cursor
	}
	start, found := slices.BinarySearch(names, from.Topic)
	if from.Partition < 0 || req.Cursor != nil && len(req.Topics) > 0 && !found {
		for _, t := range req.Topics {
			result := kmsg.NewDescribeTopicPartitionsResponseTopic()
			result.Topic, result.ErrorCode = &t.Topic, kerr.InvalidRequest.Code
			resp.Topics = append(resp.Topics, result)
		}
		return
	}

	lists := brokers.NewReplicaLists(h.Brokers.Nodes(view, c.Client), false)
	left := min(max(int(req.ResponsePartitionLimit), 1), maxPagePartitions)
	for _, name := range names[start:] {
		if left == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		first := 0
		if name == from.Topic {
			first = int(from.Partition)
		}
		page, more := topicPage(view, lists, name, first, left)
		resp.Topics = append(resp.Topics, page)
		if more {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{
				Topic: name, Partition: int32(first + left),
			}
			break
		}
		left -= len(page.Partitions)
	}
}

// namesToPage returns the names that are asked for, sorted. Asking for none means all.
func namesToPage(view *cluster.View, asked []kmsg.DescribeTopicPartitionsRequestTopic) []string {
	var names []string
	for _, t := range asked {
		names = append(names, t.Topic)
	}
	if len(asked) == 0 {
		for _, t := range view.Topics() {
			names = append(names, t.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func topicPage(
	view *cluster.View, lists brokers.ReplicaLists, name string, first, most int,
) (page kmsg.DescribeTopicPartitionsResponseTopic, more bool) {
	page = kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, AuthorizedOperations: topicOperations}
	topic := view.Topic(name)
	if topic == nil {
		if page.ErrorCode = kerr.UnknownTopicOrPartition.Code; topicconfig.ValidateName(name) != nil {
			page.ErrorCode = kerr.InvalidTopicException.Code
		}
		return page, false
	}
	page.TopicID = topic.ID
	rest := topic.Partitions[min(first, len(topic.Partitions)):]
	for _, p := range rest[:min(most, len(rest))] {
		page.Partitions = append(page.Partitions, pagedPartition(lists, topic, p))
	}
	return page, len(rest) > most
}

func pagedPartition(
	lists brokers.ReplicaLists, topic *model.Topic, p model.Partition,
) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	described := kmsg.DescribeTopicPartitionsResponseTopicPartition{
		Partition: p.Index, LeaderEpoch: p.Epoch,
		// Null would mean "not known", which kafka-topics.sh prints as N/A.
		EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
	}
	described.LeaderID, described.Replicas, described.ISR = lists.Of(topic, p)
	return described
}
