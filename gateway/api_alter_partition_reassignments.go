package gateway

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// alterPartitionReassignmentsAPI serves AlterPartitionReassignments (KIP-455). There
// is nothing to copy and Varve places leaders itself, so a reassignment is complete
// at once, and only sets the topic's replication factor: to its longest list.
func alterPartitionReassignmentsAPI() *api {
	return newAPI(kmsg.AlterPartitionAssignments, 1, (*Server).alterPartitionReassignments)
}

func (s *Server) alterPartitionReassignments(
	ctx context.Context, _ *call, req *kmsg.AlterPartitionAssignmentsRequest,
) (*kmsg.AlterPartitionAssignmentsResponse, error) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	resp := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	view, err := s.member.Refresh(ctx)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = adminOutcome(err)
		return resp, nil
	}

	factors := map[string]int16{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if checkReassignment(view, t.Topic, p, req.AllowReplicationFactorChange) == nil {
				factors[t.Topic] = max(factors[t.Topic], int16(len(p.Replicas)))
			}
		}
	}
	failures := s.setReplicationFactors(ctx, view, factors)
	for _, t := range req.Topics {
		result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			refusal := checkReassignment(view, t.Topic, p, req.AllowReplicationFactorChange)
			partition := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			partition.ErrorCode, partition.ErrorMessage = adminOutcome(cmp.Or(refusal, failures[t.Topic]))
			result.Partitions = append(result.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp, nil
}

func checkReassignment(
	view *cluster.View, name string, p kmsg.AlterPartitionAssignmentsRequestTopicPartition, mayChangeFactor bool,
) error {
	topic, err := topicNamed(view, name)
	switch {
	case err != nil:
		return err
	case p.Partition < 0 || int(p.Partition) >= len(topic.Partitions):
		return refuse(kerr.UnknownTopicOrPartition, "topic %q has no partition %d", name, p.Partition)
	case p.Replicas == nil:
		return refuse(kerr.NoReassignmentInProgress, "a reassignment is complete at once, so there is none to cancel")
	}
	if err := checkReplicasOfExisting(view, p.Replicas); err != nil {
		return err
	}
	if factor := int(topic.ReplicationFactor); !mayChangeFactor && len(p.Replicas) != factor {
		return refuse(kerr.InvalidReplicationFactor,
			"the replication factor would change from %d to %d, which the request forbids", factor, len(p.Replicas))
	}
	return nil
}

// setReplicationFactors takes the factors, and returns the outcomes, by topic name.
func (s *Server) setReplicationFactors(
	ctx context.Context, view *cluster.View, byName map[string]int16,
) map[string]error {
	var topics []model.TopicID
	var factors []int16
	for name, factor := range byName {
		topics, factors = append(topics, view.Topic(name).ID), append(factors, factor)
	}
	outcomes := map[string]error{}
	for i, err := range s.admin.SetReplicationFactors(ctx, topics, factors) {
		outcomes[view.TopicByID(topics[i]).Name] = err
	}
	return outcomes
}
