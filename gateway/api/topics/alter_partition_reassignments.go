package topics

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// authorizeAlterPartitionReassignments, unlike Kafka, also denies the topics that the client may not describe.
func authorizeAlterPartitionReassignments(acl *auth.Checker, req *kmsg.AlterPartitionAssignmentsRequest) api.Decision {
	if acl.RequireOnCluster(access.Alter) != nil {
		return api.Decision{Refusal: &kmsg.AlterPartitionAssignmentsResponse{
			Version: req.Version, AllowReplicationFactorChange: true,
			ErrorCode: api.ClusterDenied, ErrorMessage: api.DeniedMessage(),
		}}
	}
	denied := api.Filter(&req.Topics, func(t kmsg.AlterPartitionAssignmentsRequestTopic) bool {
		return acl.Allows(access.Describe, access.Topic, t.Topic)
	})
	return api.EditResponse(func(resp *kmsg.AlterPartitionAssignmentsResponse) {
		for _, t := range denied {
			result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				result.Partitions = append(result.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
					Partition: p.Partition, ErrorCode: api.TopicDenied, ErrorMessage: api.DeniedMessage(),
				})
			}
			resp.Topics = append(resp.Topics, result)
		}
	})
}

// alterPartitionReassignments completes a reassignment at once (KIP-455), because there is nothing to copy and Varve
// places leaders itself. Its only effect is to set the topic's replication factor to the length of the longest list.
func (h *Handlers) alterPartitionReassignments(
	ctx context.Context, _ *api.Call,
	req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse,
) {
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	view, err := h.Member.Refresh(ctx)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = api.AdminOutcome(err)
		return
	}

	factors := map[string]int16{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if checkReassignment(view, t.Topic, p, req.AllowReplicationFactorChange) == nil {
				factors[t.Topic] = max(factors[t.Topic], int16(len(p.Replicas)))
			}
		}
	}
	failures := h.setReplicationFactors(ctx, view, factors)
	for _, t := range req.Topics {
		result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			refusal := checkReassignment(view, t.Topic, p, req.AllowReplicationFactorChange)
			partition := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			partition.ErrorCode, partition.ErrorMessage = api.AdminOutcome(cmp.Or(refusal, failures[t.Topic]))
			result.Partitions = append(result.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, result)
	}
}

func checkReassignment(
	view *cluster.View, name string, p kmsg.AlterPartitionAssignmentsRequestTopicPartition, mayChangeFactor bool,
) error {
	topic, err := topicNamed(view, name)
	switch {
	case err != nil:
		return err
	case !api.HasPartition(topic, p.Partition):
		return api.Errorf(kerr.UnknownTopicOrPartition, "topic %q has no partition %d", name, p.Partition)
	case p.Replicas == nil:
		return api.Errorf(kerr.NoReassignmentInProgress,
			"a reassignment is complete at once, so there is none to cancel")
	}
	if err := checkReplicasOfExisting(view, p.Replicas); err != nil {
		return err
	}
	if factor := int(topic.ReplicationFactor); !mayChangeFactor && len(p.Replicas) != factor {
		return api.Errorf(kerr.InvalidReplicationFactor,
			"the replication factor would change from %d to %d, which the request forbids", factor, len(p.Replicas))
	}
	return nil
}

// setReplicationFactors stores the factors and returns the outcomes. Both are keyed by topic name.
func (h *Handlers) setReplicationFactors(
	ctx context.Context, view *cluster.View, byName map[string]int16,
) map[string]error {
	var topics []model.TopicID
	var factors []int16
	for name, factor := range byName {
		topics, factors = append(topics, view.Topic(name).ID), append(factors, factor)
	}
	outcomes := map[string]error{}
	for i, err := range h.Admin.SetReplicationFactors(ctx, topics, factors) {
		outcomes[view.TopicByID(topics[i]).Name] = err
	}
	return outcomes
}
