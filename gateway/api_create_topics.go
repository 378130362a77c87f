package gateway

import (
	"context"
	"errors"
	"strings"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// createTopicsAPI serves CreateTopics. Any replication factor is accepted, and
// reported as the 1 that Metadata will show.
func createTopicsAPI() *api { return newAPI(kmsg.CreateTopics, 7, (*Server).createTopics) }

func (s *Server) createTopics(ctx context.Context, c *call, req *kmsg.CreateTopicsRequest) (*kmsg.CreateTopicsResponse, error) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	topics, repeated := distinct(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	total := 0
	for _, t := range topics {
		total += s.partitionsAskedFor(t)
	}
	view, failed := s.member.Refresh(ctx)
	if total > maxPartitions {
		failed = refuse(kerr.PolicyViolation, "one request may create %d partitions, and this one asks for %d", maxPartitions, total)
	}

	resp := kmsg.NewPtrCreateTopicsResponse()
	for _, t := range topics {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic, result.Configs = t.Topic, []kmsg.CreateTopicsResponseTopicConfig{}
		err := failed
		if repeated[t.Topic] {
			err = namedTwice("topic", t.Topic)
		}
		if err == nil {
			err = s.createTopic(ctx, view, t, req.ValidateOnly, &result)
		}
		result.ErrorCode, result.ErrorMessage = adminOutcome(s.noteLimit(c, err))
		resp.Topics = append(resp.Topics, result)
	}
	return resp, nil
}

func (s *Server) createTopic(
	ctx context.Context, view *cluster.View, t kmsg.CreateTopicsRequestTopic, validateOnly bool, result *kmsg.CreateTopicsResponseTopic,
) error {
	if err := checkNameIsFree(view, t.Topic); err != nil {
		return err
	}
	overrides := map[string]string{}
	for _, c := range t.Configs {
		if c.Value == nil {
			return refuse(kerr.InvalidConfig, "topic setting %.80q has a null value", c.Name)
		}
		overrides[c.Name] = *c.Value
	}
	if err := checkOverrides(overrides); err != nil {
		return err
	}
	if err := checkTopicShape(view, t); err != nil {
		return err
	}
	partitions := s.partitionsAskedFor(t)
	if validateOnly {
		result.TopicID = uuid.New() // As in Kafka: an id that the topic might have had.
	} else {
		created, err := s.member.CreateTopic(ctx, t.Topic, partitions, overrides)
		if errors.Is(err, metadata.ErrTopicExists) {
			return topicExists(t.Topic)
		}
		if err != nil {
			return err
		}
		result.TopicID = created.ID
	}
	result.NumPartitions, result.ReplicationFactor = int32(partitions), 1
	for _, setting := range topicconfig.Settings() {
		value, overridden := overrides[setting.Name]
		if !overridden {
			value = setting.Default
		}
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: setting.Name, Value: &value, Source: int8(sourceOf(setting, overrides)),
		})
	}
	return nil
}

// partitionsAskedFor counts an illegal number as the default.
func (s *Server) partitionsAskedFor(t kmsg.CreateTopicsRequestTopic) int {
	switch {
	case len(t.ReplicaAssignment) > 0:
		return len(t.ReplicaAssignment)
	case t.NumPartitions > 0:
		return int(t.NumPartitions)
	default:
		return s.settings.DefaultPartitions
	}
}

func topicExists(name string) error {
	return refuse(kerr.TopicAlreadyExists, "topic %q already exists", name)
}

func checkNameIsFree(view *cluster.View, name string) error {
	if err := checkTopicName(name); err != nil {
		return err
	}
	if view.Topic(name) != nil {
		return topicExists(name)
	}
	// Kafka's clients name their metrics after topics, with '_' for '.'.
	if strings.ContainsAny(name, "._") {
		asMetric := strings.ReplaceAll(name, ".", "_")
		for _, other := range view.Topics() {
			if len(other.Name) == len(name) && strings.ReplaceAll(other.Name, ".", "_") == asMetric {
				return refuse(kerr.InvalidTopicException, "topic %q differs from topic %q only by '.' and '_'", name, other.Name)
			}
		}
	}
	return nil
}

func checkTopicShape(view *cluster.View, t kmsg.CreateTopicsRequestTopic) error {
	const useDefault = -1
	switch {
	case len(t.ReplicaAssignment) > 0 && (t.NumPartitions != useDefault || t.ReplicationFactor != useDefault):
		return refuse(kerr.InvalidRequest, "with a replica assignment, the partition count and replication factor must be -1")
	case t.ReplicationFactor < 1 && t.ReplicationFactor != useDefault:
		return refuse(kerr.InvalidReplicationFactor, "the replication factor must be positive, or -1 for the default")
	case t.NumPartitions < 1 && t.NumPartitions != useDefault:
		return refuse(kerr.InvalidPartitions, "the partition count must be positive, or -1 for the default")
	}
	assigned := make([]bool, len(t.ReplicaAssignment))
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(assigned) || assigned[a.Partition] {
			return refuse(kerr.InvalidReplicaAssignment, "the assignment must name each partition from 0 to %d once", len(assigned)-1)
		}
		assigned[a.Partition] = true
		if err := checkReplicas(view, a.Replicas); err != nil {
			return err
		}
	}
	return nil
}
