package topics

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

func authorizeAlterConfigs(acl *auth.Checker, req *kmsg.AlterConfigsRequest) api.Decision {
	denied := filterConfigResources(acl, access.AlterConfigs, &req.Resources,
		func(r kmsg.AlterConfigsRequestResource) configResource {
			return configResource{r.ResourceType, r.ResourceName}
		})
	return api.EditResponse(func(resp *kmsg.AlterConfigsResponse) {
		resp.Resources = append(resp.Resources, denied...)
	})
}

// alterConfigs replaces all of a topic's overrides. The rest of this file also serves IncrementalAlterConfigs.
func (h *Handlers) alterConfigs(
	ctx context.Context, _ *api.Call, req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse,
) {
	changes := make([]configChange, len(req.Resources))
	for i, r := range req.Resources {
		changes[i] = configChange{configResource: configResource{r.ResourceType, r.ResourceName}, replace: true}
		for _, c := range r.Configs {
			changes[i].edits = append(changes[i].edits, configEdit{
				Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value,
			})
		}
	}
	resp.Resources = h.changeConfigs(ctx, changes, req.ValidateOnly)
}

type configResource struct {
	kind kmsg.ConfigResourceType
	name string
}

// filterConfigResources takes the resources on which op is denied out of a request, and returns their results.
func filterConfigResources[T any](
	acl *auth.Checker, op access.Operation, items *[]T, resourceOf func(T) configResource,
) (denied []kmsg.AlterConfigsResponseResource) {
	*items = slices.DeleteFunc(*items, func(item T) bool {
		r := resourceOf(item)
		var denial *kerr.Error
		switch r.kind {
		case kmsg.ConfigResourceTypeTopic:
			denial = acl.Require(op, access.Topic, r.name)
		case kmsg.ConfigResourceTypeGroupConfig:
			denial = acl.Require(op, access.Group, r.name)
		default:
			denial = acl.RequireOnCluster(op)
		}
		if denial != nil {
			denied = append(denied, kmsg.AlterConfigsResponseResource{
				ErrorCode: denial.Code, ErrorMessage: api.DeniedMessage(), ResourceType: r.kind, ResourceName: r.name,
			})
		}
		return denial != nil
	})
	return denied
}

// configChange is what either form of AlterConfigs asks of one resource.
type configChange struct {
	configResource
	replace bool // The edits start from nothing, not from the stored overrides.
	edits   []configEdit
}

func (h *Handlers) changeConfigs(
	ctx context.Context, changes []configChange, validateOnly bool,
) []kmsg.AlterConfigsResponseResource {
	changes, repeated := api.Distinct(changes, func(c configChange) configResource { return c.configResource })
	view, failed := h.Member.Refresh(ctx)

	var alterations itemChanges[model.SettingsChange]
	for _, change := range changes {
		err := failed
		if repeated[change.configResource] {
			err = api.NamedTwice("resource", change.name)
		}
		if err != nil || change.onlyClearsBrokerSettings() {
			alterations.skip(err)
		} else {
			alterations.add(change.ofTopic(view, validateOnly))
		}
	}
	if !validateOnly {
		alterations.finish(h.Admin.AlterTopics(ctx, alterations.changes, h.DefaultRetentionMs))
	}

	results := make([]kmsg.AlterConfigsResponseResource, len(changes))
	for i, change := range changes {
		results[i].ResourceType, results[i].ResourceName = change.kind, change.name
		results[i].ErrorCode, results[i].ErrorMessage = api.AdminOutcome(alterations.outcomes[i])
	}
	return results
}

// onlyClearsBrokerSettings reports whether a change only deletes settings of a broker, which has none. Kafka's tool
// sends such a change to clear the throttles after a reassignment, so it succeeds.
func (c configChange) onlyClearsBrokerSettings() bool {
	sets := func(e configEdit) bool { return e.Op != kmsg.IncrementalAlterConfigOpDelete }
	return c.kind == kmsg.ConfigResourceTypeBroker && !c.replace && !slices.ContainsFunc(c.edits, sets)
}

// ofTopic returns the change to store. If it is only to be validated, its values are checked against the view.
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
		return api.Errorf(kerr.InvalidRequest,
			"only a topic's settings can be changed; Varve's brokers are configured by flags")
	case c.name == "":
		return api.Errorf(kerr.InvalidRequest, "the topic name is empty")
	}
	_, repeated := api.Distinct(c.edits, func(e configEdit) string { return e.Name })
	for _, e := range c.edits {
		if repeated[e.Name] {
			return api.NamedTwice("setting", e.Name)
		}
		if e.Value == nil && e.Op != kmsg.IncrementalAlterConfigOpDelete {
			return api.Errorf(kerr.InvalidRequest, "topic setting %.80q has a null value", e.Name)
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
