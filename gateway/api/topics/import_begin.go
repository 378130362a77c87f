package topics

import (
	"context"
	"errors"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

const maxClusterIDBytes = 255

// importBegin takes the topics through one step after another. A step passes over a topic that has failed or does not
// need it, so a request that changes nothing writes nothing, and one that is repeated goes on where the last stopped.
func (h *Handlers) importBegin(
	ctx context.Context, c *api.Call, req *importapi.BeginRequest, resp *importapi.TopicsResponse,
) {
	view := viewForImport(ctx, h, req.Topics, func(t importapi.BeginTopic) string { return t.Topic }, resp)
	if view == nil {
		return
	}
	b := &importBeginning{Handlers: h, topics: req.Topics, outcomes: make([]error, len(req.Topics))}
	var isNew []int
	for i, t := range req.Topics {
		existing := view.Topic(t.Topic)
		b.outcomes[i] = checkImport(existing, t)
		if b.outcomes[i] == nil && (existing == nil || existing.Import == nil) {
			isNew = append(isNew, i)
		}
	}
	if len(isNew) > 0 {
		err := h.Admin.ExcludeFirstRelease(ctx)
		for _, i := range isNew {
			b.outcomes[i] = err
		}
	}
	for _, step := range []func(context.Context){b.create, b.begin, b.await, b.alter, b.grow} {
		step(ctx)
	}
	for i, t := range req.Topics {
		resp.Topics = append(resp.Topics, h.describeImport(t.Topic, c.NoteLimit(b.outcomes[i])))
	}
}

// checkImport checks what is asked of a topic. existing is nil if there is none of that name.
func checkImport(existing *model.Topic, t importapi.BeginTopic) error {
	switch id := t.Source.ClusterID; {
	case len(id) > maxClusterIDBytes || !utf8.ValidString(id) || strings.ContainsRune(id, 0):
		return api.Errorf(kerr.InvalidRequest, "%.80q is not a cluster id", id)
	case t.LeaderEpoch > model.MaxSourceEpoch:
		return api.Errorf(kerr.InvalidRequest, "leader epoch %d is too high to be raised", t.LeaderEpoch)
	case t.Partitions < 1 || t.Partitions > maxPartitions:
		return api.Errorf(kerr.InvalidPartitions, "a topic has 1 to %d partitions", maxPartitions)
	case existing != nil && existing.Import != nil:
		// A source that has fewer partitions than before has made the topic anew, which is the better reason to give.
		if _, err := existing.Import.Resume(sourceOfImport(t), t.LeaderEpoch); err != nil {
			return err
		}
	}
	if existing != nil && !existing.Import.Is(model.Promoted) && len(existing.Partitions) > int(t.Partitions) {
		return api.Errorf(kerr.InvalidPartitions, "topic %q has %d partitions here, and only %d at the source",
			t.Topic, len(existing.Partitions), t.Partitions)
	}
	return checkOverrides(overridesOfImport(t))
}

func sourceOfImport(t importapi.BeginTopic) model.ImportSource {
	return model.ImportSource{Cluster: t.Source.ClusterID, Topic: t.Source.TopicID}
}

func overridesOfImport(t importapi.BeginTopic) map[string]string {
	overrides := make(map[string]string, len(t.Configs))
	for _, c := range t.Configs {
		overrides[c.Name] = c.Value
	}
	return overrides
}

// importBeginning is the topics of one request, and the outcome of each so far.
type importBeginning struct {
	*Handlers
	topics   []importapi.BeginTopic
	outcomes []error
}

// changeEach makes one step. For each topic that has not failed, plan returns the change to make, and false if there is
// none. Its existing is nil if the view has no such topic.
func changeEach[Change any](
	b *importBeginning, apply func([]Change) []error,
	plan func(existing *model.Topic, t importapi.BeginTopic) (Change, bool, error),
) {
	view := b.Member.View()
	var step itemChanges[Change]
	for i, t := range b.topics {
		if b.outcomes[i] != nil {
			step.skip(b.outcomes[i])
		} else if change, needed, err := plan(view.Topic(t.Topic), t); needed {
			step.add(change, err)
		} else {
			step.skip(err)
		}
	}
	step.finish(apply(step.changes))
	b.outcomes = step.outcomes
}

// create makes the topics that do not exist. They are importing from their first moment.
func (b *importBeginning) create(ctx context.Context) {
	names := takenNames{view: b.Member.View()}
	apply := func(specs []cluster.TopicSpec) []error { return b.Admin.CreateTopics(ctx, specs) }
	changeEach(b, apply, func(existing *model.Topic, t importapi.BeginTopic) (cluster.TopicSpec, bool, error) {
		if existing != nil || names.view.Topic(t.Topic) != nil { // The two views may differ.
			return cluster.TopicSpec{}, false, nil
		}
		if err := names.checkIsFree(t.Topic); err != nil {
			return cluster.TopicSpec{}, false, err
		}
		names.add(t.Topic)
		spec := b.newTopicSpec(t.Topic, int(t.Partitions), overridesOfImport(t))
		spec.Import = model.NewImport(sourceOfImport(t), t.LeaderEpoch)
		if t.ReplicationFactor > 0 {
			spec.ReplicationFactor = min(t.ReplicationFactor, brokers.MaxReplicationFactor)
		}
		return spec, true, nil
	})
	for i, err := range b.outcomes {
		if errors.Is(err, model.ErrTopicExists) {
			b.outcomes[i] = nil // Another request has got there first, and the next step finds out what it has made.
		} else if errors.Is(err, model.ErrTopicDeleting) {
			// Its own code is that of a topic with records, which the client does not retry.
			b.outcomes[i] = api.Errorf(kerr.RequestTimedOut, "%v", err)
		}
	}
}

// begin starts to adopt the topics that have no import, and keeps the others' leader epochs above their source's.
func (b *importBeginning) begin(ctx context.Context) {
	apply := func(changes []model.ImportChange) []error { return b.Admin.ChangeImports(ctx, changes) }
	changeEach(b, apply, func(existing *model.Topic, t importapi.BeginTopic) (model.ImportChange, bool, error) {
		if existing == nil {
			return model.ImportChange{}, false, model.ErrUnknownTopic
		}
		if current := existing.Import; current != nil {
			if next, err := current.Resume(sourceOfImport(t), t.LeaderEpoch); err != nil || next == current {
				return model.ImportChange{}, false, err
			}
		}
		edit := func(i *model.Import, logs model.ImportedLogs) (*model.Import, error) {
			return i.Begin(sourceOfImport(t), t.LeaderEpoch, logs)
		}
		return model.ImportChange{Topic: existing.ID, Edit: edit}, true, nil
	})
}

// await waits for the adoptions and the new leader epochs. A topic that then has no import has been written to.
func (b *importBeginning) await(ctx context.Context) {
	for i, t := range b.topics {
		if b.outcomes[i] != nil {
			continue
		}
		var topic *model.Topic
		if topic, b.outcomes[i] = b.awaitImport(ctx, t.Topic); b.outcomes[i] == nil && topic.Import == nil {
			b.outcomes[i] = model.ErrHasRecords
		}
	}
}

// alter gives the importing topics the settings of their sources.
func (b *importBeginning) alter(ctx context.Context) {
	apply := func(changes []model.SettingsChange) []error {
		return b.Admin.AlterTopics(ctx, changes, b.DefaultRetentionMs)
	}
	changeEach(b, apply, func(existing *model.Topic, t importapi.BeginTopic) (model.SettingsChange, bool, error) {
		overrides := overridesOfImport(t)
		if existing == nil || !existing.Import.Is(model.Importing) || maps.Equal(existing.Overrides, overrides) {
			return model.SettingsChange{}, false, nil
		}
		edit := func(map[string]string) (map[string]string, error) { return overrides, nil }
		return model.SettingsChange{Topic: existing.ID, Edit: edit}, true, nil
	})
}

// grow gives the importing topics the partitions that their sources have gained. If another request has added some
// meanwhile, the client's retry adds the rest.
func (b *importBeginning) grow(ctx context.Context) {
	apply := func(growths []cluster.Growth) []error { return b.Admin.AddPartitions(ctx, growths) }
	changeEach(b, apply, func(existing *model.Topic, t importapi.BeginTopic) (cluster.Growth, bool, error) {
		if existing == nil || !existing.Import.Is(model.Importing) {
			return cluster.Growth{}, false, nil
		}
		added := int(t.Partitions) - len(existing.Partitions)
		return cluster.Growth{Topic: existing, Added: added}, added > 0, nil
	})
	for i, t := range b.topics {
		grown := api.HasPartition(b.Member.View().Topic(t.Topic), t.Partitions-1)
		if grown && errors.Is(b.outcomes[i], model.ErrPartitionCount) {
			b.outcomes[i] = nil
		}
	}
}
