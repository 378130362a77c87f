package importer

import (
	"context"

	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

// Plan is what an import has to copy, and what it cannot.
type Plan struct {
	Topics []PlannedTopic `json:"topics"`
	// Bytes is the sum over the topics.
	Bytes *int64 `json:"bytes"`
	// These count the groups that have offsets in the topics, and the ACLs and quotas that are to be added.
	Groups int `json:"groups"`
	ACLs   int `json:"acls"`
	Quotas int `json:"quotas"`
	// Notes say what is not copied, and warn of ACLs that grant much.
	Notes []string `json:"notes"`
	// CopiedBytes is what Start has stored afterwards.
	CopiedBytes int64 `json:"copied_bytes"`
}

// PlannedTopic is one topic of a Plan.
type PlannedTopic struct {
	Name       string `json:"name"`
	State      State  `json:"state"`
	Partitions int    `json:"partitions"`
	// Offsets are still to be copied. Bytes estimates their size, and is nil if the source does not tell sizes.
	Offsets int64  `json:"offsets"`
	Bytes   *int64 `json:"bytes"`
}

// Plan looks at both clusters and changes nothing.
func (im *Importer) Plan(ctx context.Context) (Plan, error) {
	s, err := im.chosen(ctx)
	if err != nil {
		return Plan{}, err
	}
	settings, err := im.readSettings(ctx, namesOf(filter(s.topics, (*topic).copyable)))
	if err != nil {
		return Plan{}, err
	}
	var notes []string
	for _, t := range s.topics {
		if refused := settings.refused[t.name]; refused != nil && !client.Transient(refused) {
			t.problem = unreadableSettings(refused)
		}
		if t.problem != "" && !t.promoted() {
			notes = append(notes, problemNote(t))
		}
	}
	// A partition that has no leader must not keep the others from being copied, so it counts as empty here.
	copyable := filter(s.topics, (*topic).copyable)
	here, _ := im.here.TrySpans(ctx, s.here, flatten(copyable, (*topic).herePartitions))
	partitions := flatten(copyable, (*topic).sourcePartitions)
	source, err := im.source.TrySpans(ctx, s.source, partitions)
	if err != nil {
		notes = append(notes, "Warning: the sizes leave out some partitions: "+atSource(err).Error()+".")
	}
	plan := planTopics(s.topics, here, source, im.sizes(ctx))
	groups, err := eachGroup(ctx, im, source, false, func(*group) error { return nil })
	if err != nil {
		notes = append(notes, "Warning: some groups cannot be read: "+err.Error()+".")
	}
	rules, err := im.planAccess(ctx, s)
	if err != nil {
		return Plan{}, err
	}
	plan.Groups, plan.ACLs, plan.Quotas = len(groups), len(rules.acls), len(rules.quotas)
	notes = append(append(append(notes, settings.notes...), rules.notes...), im.passwordsNote(ctx))
	plan.Notes = im.unsaid(notes...)
	return plan, nil
}

func planTopics(topics []*topic, here, source spans, sizes sizes) Plan {
	plan := Plan{Topics: []PlannedTopic{}}
	var total int64
	for _, t := range topics {
		planned := PlannedTopic{Name: t.name, State: t.state(), Partitions: len(t.source.Leaders)}
		planned.Offsets, planned.Bytes = sizes.left(t, here, source)
		if plan.Topics = append(plan.Topics, planned); planned.Bytes != nil {
			total += *planned.Bytes
		}
	}
	if sizes != nil {
		plan.Bytes = &total
	}
	return plan
}

// sizes has the bytes of the source's partitions. It is nil if the source does not tell them.
type sizes map[model.TopicPartition]int64

// sizes goes without them after any error: they take a right on the cluster that nothing else needs.
func (im *Importer) sizes(ctx context.Context) sizes {
	all, err := im.source.Sizes(ctx)
	if err != nil || len(all) == 0 {
		return nil
	}
	return all
}

// left returns how many offsets of a topic are still to be copied, and about how many bytes that is.
func (s sizes) left(t *topic, here, source spans) (offsets int64, bytes *int64) {
	var estimate float64
	for _, p := range t.sourcePartitions() {
		if behind := lag(source[p], here[p].End); behind > 0 && t.copyable() {
			offsets += behind
			estimate += float64(s[p]) * float64(behind) / float64(source[p].End-source[p].Start)
		}
	}
	if s != nil {
		bytes = new(int64(estimate))
	}
	return offsets, bytes
}
