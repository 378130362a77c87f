package gateway

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// alterConfigsAPI serves AlterConfigs, which replaces all of a topic's overrides.
func alterConfigsAPI() *api { return newAPI(kmsg.AlterConfigs, 2, (*Server).alterConfigs) }

func (s *Server) alterConfigs(ctx context.Context, _ *call, req *kmsg.AlterConfigsRequest) (*kmsg.AlterConfigsResponse, error) {
	changes := make([]configChange, len(req.Resources))
	for i, r := range req.Resources {
		changes[i] = configChange{configResource: configResource{r.ResourceType, r.ResourceName}, replace: true}
		for _, c := range r.Configs {
			changes[i].edits = append(changes[i].edits, configEdit{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value})
		}
	}
	resp := kmsg.NewPtrAlterConfigsResponse()
	resp.Resources = s.changeConfigs(ctx, changes, req.ValidateOnly)
	return resp, nil
}

type configResource struct {
	kind kmsg.ConfigResourceType
	name string
}

// configChange is what either form of AlterConfigs asks of one resource.
type configChange struct {
	configResource
	replace bool // The edits start from nothing, not from the stored overrides.
	edits   []configEdit
}

func (s *Server) changeConfigs(ctx context.Context, changes []configChange, validateOnly bool) []kmsg.AlterConfigsResponseResource {
	ctx, cancel := adminContext(ctx, 0)
	defer cancel()
	changes, repeated := distinct(changes, func(c configChange) configResource { return c.configResource })
	view, failed := s.member.Refresh(ctx)

	var alterations itemChanges[model.SettingsChange]
	for _, change := range changes {
		err := failed
		if repeated[change.configResource] {
			err = namedTwice("resource", change.name)
		}
		if err != nil || change.onlyClearsBrokerSettings() {
			alterations.settle(err)
		} else {
			alterations.add(change.ofTopic(view, validateOnly))
		}
	}
	if !validateOnly {
		alterations.finish(s.admin.AlterTopics(ctx, alterations.changes, s.settings.DefaultRetentionMs))
	}

	results := make([]kmsg.AlterConfigsResponseResource, len(changes))
	for i, change := range changes {
		results[i].ResourceType, results[i].ResourceName = change.kind, change.name
		results[i].ErrorCode, results[i].ErrorMessage = adminOutcome(alterations.outcomes[i])
	}
	return results
}

// onlyClearsBrokerSettings reports a change that has nothing to do, since a broker
// has no settings to delete. Kafka's tool clears throttles so after a reassignment.
func (c configChange) onlyClearsBrokerSettings() bool {
	sets := func(e configEdit) bool { return e.Op != kmsg.IncrementalAlterConfigOpDelete }
	return c.kind == kmsg.ConfigResourceTypeBroker && !c.replace && !slices.ContainsFunc(c.edits, sets)
}

// ofTopic returns the change to store. If it will not be stored, its values are
// checked against the view instead.
func (c configChange) ofTopic(view *cluster.View, validateOnly bool) (model.SettingsChange, error) {
	if err := c.check(); err != nil {
		return model.SettingsChange{}, err
	}
	topic, err := topicNamed(view, c.name)
	if err != nil {
		// As in Kafka, a bad value is reported before a missing topic.
		_, invalid := c.apply(nil)
		return model.SettingsChange{}, cmp.Or(invalid, err)
	}
	if validateOnly {
		_, err = c.apply(topic.Overrides)
	}
	return model.SettingsChange{Topic: topic.ID, Edit: c.apply}, err
}

// check refuses a change that is malformed whatever is stored.
func (c configChange) check() error {
	switch {
	case c.kind != kmsg.ConfigResourceTypeTopic:
		return refuse(kerr.InvalidRequest, "only a topic's settings can be changed; Varve's brokers are configured by flags")
	case c.name == "":
		return refuse(kerr.InvalidRequest, "the topic name is empty")
	}
	_, repeated := distinct(c.edits, func(e configEdit) string { return e.Name })
	for _, e := range c.edits {
		if repeated[e.Name] {
			return namedTwice("setting", e.Name)
		}
		if e.Value == nil && e.Op != kmsg.IncrementalAlterConfigOpDelete {
			return refuse(kerr.InvalidRequest, "topic setting %.80q has a null value", e.Name)
		}
	}
	return checkTopicName(c.name)
}

// apply returns the overrides after the change, and leaves stored as it is.
func (c configChange) apply(stored map[string]string) (map[string]string, error) {
	overrides := map[string]string{}
	if !c.replace {
		maps.Copy(overrides, stored)
	}
	for _, edit := range c.edits {
		if err := applyEdit(overrides, edit); err != nil {
			return nil, err
		}
	}
	return overrides, checkOverrides(overrides)
}
