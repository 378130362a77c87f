package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
)

// electLeadersAPI serves ElectLeaders. A leader is always listed as the preferred
// replica, and placement fills an empty seat unasked, so this reports and moves nothing.
func electLeadersAPI() *api { return newAPI(kmsg.ElectLeaders, 2, (*Server).electLeaders) }

func (s *Server) electLeaders(ctx context.Context, _ *call, req *kmsg.ElectLeadersRequest) (*kmsg.ElectLeadersResponse, error) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	view, err := s.member.Refresh(ctx)
	if err != nil {
		return nil, err // Version 0 has no place for an error of the whole request.
	}
	resp := kmsg.NewPtrElectLeadersResponse()
	report := func(result *kmsg.ElectLeadersResponseTopic, index int32) {
		partition := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
		partition.ErrorCode, partition.ErrorMessage = adminOutcome(whyNoElection(view, result.Topic, index))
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
		return resp, nil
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
	return resp, nil
}

func whyNoElection(view *cluster.View, name string, index int32) error {
	topic := view.Topic(name)
	switch {
	case topic == nil || index < 0 || int(index) >= len(topic.Partitions):
		return refuse(kerr.UnknownTopicOrPartition, "no such partition")
	case view.Broker(topic.Partitions[index].Leader) == nil:
		return refuse(kerr.EligibleLeadersNotAvailable, "the partition is between leaders")
	default:
		return refuse(kerr.ElectionNotNeeded, "the partition has its leader")
	}
}
