package gateway

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// createTopicsAPI serves CreateTopics, for all of a request's topics in one
// transaction. The replication factor may exceed the number of brokers.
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

	var creations itemChanges[cluster.TopicSpec]
	specs, names := make([]cluster.TopicSpec, len(topics)), takenNames{view: view}
	for i, t := range topics {
		err := failed
		if repeated[t.Topic] {
			err = namedTwice("topic", t.Topic)
		}
		if err == nil {
			err = names.checkIsFree(t.Topic)
		}
		if err == nil {
			specs[i], err = s.topicSpec(view, t)
		}
		if creations.add(specs[i], err); err == nil {
			names.add(t.Topic)
		}
	}
	if !req.ValidateOnly {
		creations.finish(s.admin.CreateTopics(ctx, creations.changes))
	}

	resp := kmsg.NewPtrCreateTopicsResponse()
	for i, err := range creations.outcomes {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic, result.Configs = topics[i].Topic, []kmsg.CreateTopicsResponseTopicConfig{}
		if err == nil {
			s.describeCreated(specs[i], &result)
		} else if errors.Is(err, model.ErrTopicExists) {
			err = topicExists(result.Topic)
		}
		result.ErrorCode, result.ErrorMessage = adminOutcome(s.noteLimit(c, err))
		resp.Topics = append(resp.Topics, result)
	}
	return resp, nil
}

// topicSpec checks what is asked of a topic, its name apart.
func (s *Server) topicSpec(view *cluster.View, t kmsg.CreateTopicsRequestTopic) (cluster.TopicSpec, error) {
	overrides := map[string]string{}
	for _, c := range t.Configs {
		if c.Value == nil {
			return cluster.TopicSpec{}, refuse(kerr.InvalidConfig, "topic setting %.80q has a null value", c.Name)
		}
		overrides[c.Name] = *c.Value
	}
	if err := cmp.Or(checkOverrides(overrides), checkTopicShape(view, t)); err != nil {
		return cluster.TopicSpec{}, err
	}
	spec := s.newTopicSpec(t.Topic, s.partitionsAskedFor(t), overrides)
	asked := t.ReplicationFactor
	for _, a := range t.ReplicaAssignment {
		asked = max(asked, int16(len(a.Replicas)))
	}
	if asked > 0 {
		spec.ReplicationFactor = asked
	}
	return spec, nil
}

// newTopicSpec gives a topic its id, and the defaults that it keeps from then on.
func (s *Server) newTopicSpec(name string, partitions int, overrides map[string]string) cluster.TopicSpec {
	return cluster.TopicSpec{Partitions: partitions, NewTopic: model.NewTopic{
		ID: uuid.New(), Name: name, Settings: topicconfig.Store(overrides, s.settings.DefaultRetentionMs),
		ReplicationFactor: int16(healthyCount(topicconfig.Resolve(overrides).MinInSyncReplicas)),
	}}
}

// describeCreated also answers a request that only validates. As in Kafka, that
// gets an id that the topic might have had.
func (s *Server) describeCreated(spec cluster.TopicSpec, result *kmsg.CreateTopicsResponseTopic) {
	result.TopicID = spec.ID
	result.NumPartitions, result.ReplicationFactor = int32(spec.Partitions), spec.ReplicationFactor
	overrides := spec.Settings.Overrides()
	for _, setting := range topicconfig.Settings(s.settings.DefaultRetentionMs) {
		value, overridden := overrides[setting.Name]
		if !overridden {
			value = setting.Default
		}
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: setting.Name, Value: &value, Source: int8(sourceOf(setting, overrides)),
		})
	}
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

// takenNames are the names of a view's topics, and of those that a request has
// added so far.
type takenNames struct {
	view *cluster.View
	// byMetricName has the names that contain '.' or '_'. It is made when first needed.
	byMetricName map[string]string
}

// metricName returns a topic's name as Kafka's clients write it in their metrics,
// and whether another topic could be written in the same way.
func metricName(topic string) (name string, ambiguous bool) {
	return strings.ReplaceAll(topic, ".", "_"), strings.ContainsAny(topic, "._")
}

func (n *takenNames) checkIsFree(topic string) error {
	if err := checkTopicName(topic); err != nil {
		return err
	}
	if n.view.Topic(topic) != nil {
		return topicExists(topic)
	}
	name, ambiguous := metricName(topic)
	if ambiguous && n.byMetricName == nil {
		n.byMetricName = map[string]string{}
		for _, t := range n.view.Topics() {
			n.add(t.Name)
		}
	}
	if other, taken := n.byMetricName[name]; taken {
		return refuse(kerr.InvalidTopicException, "topic %q differs from topic %q only by '.' and '_'", topic, other)
	}
	return nil
}

// add takes a name that checkIsFree has passed.
func (n *takenNames) add(topic string) {
	if name, ambiguous := metricName(topic); ambiguous {
		n.byMetricName[name] = topic
	}
}

func checkTopicShape(view *cluster.View, t kmsg.CreateTopicsRequestTopic) error {
	const useDefault = -1
	switch {
	case len(t.ReplicaAssignment) > 0 && (t.NumPartitions != useDefault || t.ReplicationFactor != useDefault):
		return refuse(kerr.InvalidRequest, "with a replica assignment, the partition count and replication factor must be -1")
	case t.ReplicationFactor < 1 && t.ReplicationFactor != useDefault || t.ReplicationFactor > maxReplicationFactor:
		return refuse(kerr.InvalidReplicationFactor,
			"the replication factor must be from 1 to %d, or -1 for the default", maxReplicationFactor)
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
