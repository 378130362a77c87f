package gateway

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

const maxPagePartitions = 2000

// describeTopicPartitionsAPI serves DescribeTopicPartitions (KIP-966): Metadata in
// pages, in the order of topic names, and never creating a topic.
func describeTopicPartitionsAPI() *api {
	return newAPI(kmsg.DescribeTopicPartitions, 0, (*Server).describeTopicPartitions)
}

func (s *Server) describeTopicPartitions(
	ctx context.Context, c *call, req *kmsg.DescribeTopicPartitionsRequest,
) (*kmsg.DescribeTopicPartitionsResponse, error) {
	ctx, cancel := adminContext(ctx, 0)
	defer cancel()
	view, err := s.member.Refresh(ctx)
	if err != nil {
		return nil, err // An empty page would say that there are no topics.
	}
	resp := kmsg.NewPtrDescribeTopicPartitionsResponse()
	names := slices.DeleteFunc(namesToPage(view, req.Topics), func(name string) bool { return !c.gate.sees(name) })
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
		return resp, nil
	}

	nodes := s.nodes(view, c.client)
	room := min(max(int(req.ResponsePartitionLimit), 1), maxPagePartitions)
	for _, name := range names[start:] {
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		first := 0
		if name == from.Topic {
			first = int(from.Partition)
		}
		page, more := topicPage(view, nodes, name, first, room)
		resp.Topics = append(resp.Topics, page)
		if more {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(first + room)}
			break
		}
		room -= len(page.Partitions)
	}
	return resp, nil
}

// namesToPage returns the sorted names that are asked for; none means all.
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

func topicPage(view *cluster.View, nodes []node, name string, first, room int) (page kmsg.DescribeTopicPartitionsResponseTopic, more bool) {
	page = kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, AuthorizedOperations: topicOperations}
	topic := view.Topic(name)
	if topic == nil {
		if page.ErrorCode = kerr.UnknownTopicOrPartition.Code; checkTopicName(name) != nil {
			page.ErrorCode = kerr.InvalidTopicException.Code
		}
		return page, false
	}
	page.TopicID = topic.ID
	rest := topic.Partitions[min(first, len(topic.Partitions)):]
	lists := newReplicaLists(topic, nodes)
	for _, p := range rest[:min(room, len(rest))] {
		page.Partitions = append(page.Partitions, pagedPartition(lists, p))
	}
	return page, len(rest) > room
}

func pagedPartition(lists replicaLists, p model.Partition) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	described := kmsg.DescribeTopicPartitionsResponseTopicPartition{
		Partition: p.Index, LeaderEpoch: p.Epoch,
		// Null would mean "not known", which kafka-topics.sh prints as N/A.
		EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
	}
	described.LeaderID, described.Replicas, described.ISR = lists.of(p)
	return described
}
