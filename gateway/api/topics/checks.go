package topics

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// maxPartitions bounds the partitions of a topic, and those that one request may create.
const maxPartitions = 10_000

func topicNamed(view *cluster.View, name string) (*model.Topic, error) {
	if topic := view.Topic(name); topic != nil {
		return topic, nil
	}
	return nil, api.Errorf(kerr.UnknownTopicOrPartition, "topic %.250q does not exist", name)
}

func checkTopicName(name string) error {
	if err := topicconfig.ValidateName(name); err != nil {
		return api.Errorf(kerr.InvalidTopicException, "%v", err)
	}
	return nil
}

func checkOverrides(overrides map[string]string) error {
	if err := topicconfig.Validate(overrides); err != nil {
		return api.Errorf(kerr.InvalidConfig, "%v", err)
	}
	return nil
}

// checkReplicas applies Kafka's rules to a manual replica assignment, although placement does not follow it.
func checkReplicas(view *cluster.View, nodes []int32) error {
	if err := checkReplicaNodes(view, nodes); err != nil {
		return err
	}
	for i, node := range nodes {
		if slices.Contains(nodes[:i], node) {
			return api.Errorf(kerr.InvalidReplicaAssignment, "a partition is assigned to broker %d twice", node)
		}
	}
	return nil
}

// checkReplicasOfExisting is checkReplicas for a topic that exists. Tools edit the lists that Metadata gave them, so a
// list that is longer than the number of brokers may repeat some.
func checkReplicasOfExisting(view *cluster.View, nodes []int32) error {
	if len(nodes) > len(view.Brokers) {
		return checkReplicaNodes(view, nodes)
	}
	return checkReplicas(view, nodes)
}

func checkReplicaNodes(view *cluster.View, nodes []int32) error {
	if len(nodes) == 0 || len(nodes) > brokers.MaxReplicationFactor {
		return api.Errorf(kerr.InvalidReplicaAssignment, "a partition must have 1 to %d replicas",
			brokers.MaxReplicationFactor)
	}
	for _, node := range nodes {
		if brokers.WithID(view, node) == nil {
			return api.Errorf(kerr.InvalidReplicaAssignment, "there is no broker %d", node)
		}
	}
	return nil
}
