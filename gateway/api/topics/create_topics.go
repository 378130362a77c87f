package topics

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/google/uuid"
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

// authorizeCreateTopics also hides the new topic's settings from a client that may not describe them, and the name of
// any other topic that the new name collides with.
func authorizeCreateTopics(acl *auth.Checker, req *kmsg.CreateTopicsRequest) api.Decision {
	denied := api.Filter(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) bool { return acl.AllowsCreating(t.Topic) })
	denied, _ = api.Distinct(denied, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	bare := func(name string) kmsg.CreateTopicsResponseTopic {
		return kmsg.CreateTopicsResponseTopic{
			Topic: name, NumPartitions: -1, ReplicationFactor: -1, Configs: []kmsg.CreateTopicsResponseTopicConfig{},
		}
	}
	return api.EditResponse(func(resp *kmsg.CreateTopicsResponse) {
		for i, t := range resp.Topics {
			switch {
			case t.ErrorCode == 0 && !acl.Has(access.DescribeConfigs, access.Topic, t.Topic):
				resp.Topics[i] = bare(t.Topic)
				resp.Topics[i].TopicID, resp.Topics[i].ConfigErrorCode = t.TopicID, api.TopicDenied
			case t.ErrorCode == kerr.InvalidTopicException.Code && checkTopicName(t.Topic) == nil:
				resp.Topics[i].ErrorMessage = new("the name differs from another topic's only by '.' and '_'")
			}
		}
		for _, t := range denied {
			result := bare(t.Topic)
			result.ErrorCode, result.ErrorMessage = api.TopicDenied, api.DeniedMessage()
			resp.Topics = append(resp.Topics, result)
		}
	})
}

// createTopics creates all of a request's topics in one transaction. A replication factor may exceed the brokers.
func (h *Handlers) createTopics(
	ctx context.Context, c *api.Call, req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse,
) {
	topics, repeated := api.Distinct(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	total := 0
	for _, t := range topics {
		total += h.partitionsAskedFor(t)
	}
	view, failed := h.Member.Refresh(ctx)
	if total > maxPartitions {
		failed = api.Errorf(kerr.PolicyViolation, "one request may create %d partitions, and this one asks for %d",
			maxPartitions, total)
	}

	var creations itemChanges[cluster.TopicSpec]
	specs, names := make([]cluster.TopicSpec, len(topics)), takenNames{view: view}
	for i, t := range topics {
		err := failed
		if repeated[t.Topic] {
			err = api.NamedTwice("topic", t.Topic)
		}
		if err == nil {
			err = names.checkIsFree(t.Topic)
		}
		if err == nil {
			specs[i], err = h.topicSpec(view, t)
		}
		if creations.add(specs[i], err); err == nil {
			names.add(t.Topic)
		}
	}
	if !req.ValidateOnly {
		creations.finish(h.Admin.CreateTopics(ctx, creations.changes))
	}

	for i, err := range creations.outcomes {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic, result.Configs = topics[i].Topic, []kmsg.CreateTopicsResponseTopicConfig{}
		if err == nil {
			h.describeCreated(specs[i], &result)
		} else if errors.Is(err, model.ErrTopicExists) {
			err = topicExists(result.Topic)
		}
		result.ErrorCode, result.ErrorMessage = api.AdminOutcome(c.NoteLimit(err))
		resp.Topics = append(resp.Topics, result)
	}
}

// topicSpec checks everything that is asked of a topic except its name.
func (h *Handlers) topicSpec(view *cluster.View, t kmsg.CreateTopicsRequestTopic) (cluster.TopicSpec, error) {
	overrides := map[string]string{}
	for _, c := range t.Configs {
		if c.Value == nil {
			return cluster.TopicSpec{}, api.Errorf(kerr.InvalidConfig, "topic setting %.80q has a null value", c.Name)
		}
		overrides[c.Name] = *c.Value
	}
	if err := cmp.Or(checkOverrides(overrides), checkTopicShape(view, t)); err != nil {
		return cluster.TopicSpec{}, err
	}
	spec := h.newTopicSpec(t.Topic, h.partitionsAskedFor(t), overrides)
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
func (h *Handlers) newTopicSpec(name string, partitions int, overrides map[string]string) cluster.TopicSpec {
	return cluster.TopicSpec{Partitions: partitions, NewTopic: model.NewTopic{
		ID: uuid.New(), Name: name, Settings: topicconfig.Store(overrides, h.DefaultRetentionMs),
		ReplicationFactor: int16(brokers.HealthyReplicaCount(topicconfig.Resolve(overrides).MinInSyncReplicas)),
	}}
}

// describeCreated fills in the result for a new topic. As in Kafka, a request that only validates gets one too.
func (h *Handlers) describeCreated(spec cluster.TopicSpec, result *kmsg.CreateTopicsResponseTopic) {
	result.TopicID = spec.ID
	result.NumPartitions, result.ReplicationFactor = int32(spec.Partitions), spec.ReplicationFactor
	overrides := spec.Settings.Overrides()
	for _, setting := range topicconfig.Settings(h.DefaultRetentionMs) {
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
func (h *Handlers) partitionsAskedFor(t kmsg.CreateTopicsRequestTopic) int {
	switch {
	case len(t.ReplicaAssignment) > 0:
		return len(t.ReplicaAssignment)
	case t.NumPartitions > 0:
		return int(t.NumPartitions)
	default:
		return h.DefaultPartitions
	}
}

func topicExists(name string) error {
	return api.Errorf(kerr.TopicAlreadyExists, "topic %q already exists", name)
}

// takenNames are the names of a view's topics, and of those that a request has added so far.
type takenNames struct {
	view *cluster.View
	// byMetricName has the names that contain '.' or '_'. It is made when first needed.
	byMetricName map[string]string
}

// metricName returns a topic's name as Kafka's clients write it in their metrics, and whether another topic's name
// could be written in the same way.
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
		return api.Errorf(kerr.InvalidTopicException, "topic %q differs from topic %q only by '.' and '_'",
			topic, other)
	}
	return nil
}

// add records a name that has passed checkIsFree.
func (n *takenNames) add(topic string) {
	if name, ambiguous := metricName(topic); ambiguous {
		n.byMetricName[name] = topic
	}
}

func checkTopicShape(view *cluster.View, t kmsg.CreateTopicsRequestTopic) error {
	const useDefault = -1
	switch {
	case len(t.ReplicaAssignment) > 0 && (t.NumPartitions != useDefault || t.ReplicationFactor != useDefault):
		return api.Errorf(kerr.InvalidRequest,
			"with a replica assignment, the partition count and replication factor must be -1")
	case t.ReplicationFactor < 1 && t.ReplicationFactor != useDefault,
		t.ReplicationFactor > brokers.MaxReplicationFactor:
		return api.Errorf(kerr.InvalidReplicationFactor,
			"the replication factor must be from 1 to %d, or -1 for the default", brokers.MaxReplicationFactor)
	case t.NumPartitions < 1 && t.NumPartitions != useDefault:
		return api.Errorf(kerr.InvalidPartitions, "the partition count must be positive, or -1 for the default")
	}
	assigned := make([]bool, len(t.ReplicaAssignment))
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(assigned) || assigned[a.Partition] {
			return api.Errorf(kerr.InvalidReplicaAssignment,
				"the assignment must name each partition from 0 to %d once", len(assigned)-1)
		}
		assigned[a.Partition] = true
		if err := checkReplicas(view, a.Replicas); err != nil {
			return err
		}
	}
	return nil
}
