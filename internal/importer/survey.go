package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

// These are the reasons why a whole topic cannot be copied.
const (
	hasOwnRecords  = "it has records of its own here; delete it here, or leave it out with --exclude"
	hasOtherSource = "it was imported here from another cluster; leave it out with --exclude"
	isGone         = "the source no longer has it"
	wasRecreated   = "the source has deleted it and created it again; delete it here to copy the new one"
)

// topic is one topic as both clusters have it.
type topic struct {
	name string
	// source has no leaders if the source lacks the topic.
	source client.TopicLayout
	// here is the zero value unless the topic is or was imported from this source.
	here importapi.Topic
	// problem says why it cannot be copied, or is empty.
	problem string
}

func (t *topic) imported() bool { return t.here.State != importapi.NotImported }

// promoted includes a promotion that has begun, which nothing can undo.
func (t *topic) promoted() bool { return t.here.State >= importapi.Promoting }

func (t *topic) sourcePartitions() []model.TopicPartition {
	return partitionsOf(t.name, len(t.source.Leaders))
}

func (t *topic) herePartitions() []model.TopicPartition {
	return partitionsOf(t.name, int(t.here.Partitions))
}

func partitionsOf(name string, count int) (partitions []model.TopicPartition) {
	for p := range int32(count) {
		partitions = append(partitions, model.TopicPartition{Topic: name, Partition: p})
	}
	return partitions
}

func nameOf(p model.TopicPartition) string { return fmt.Sprintf("%s/%d", p.Topic, p.Partition) }

// survey is what both clusters have at one moment.
type survey struct {
	source, here client.Layout
	// topics are the selected ones that the source has or had, by name.
	topics []*topic
	// known names all that could be selected.
	known []string
	// own names the topics here that are no copies from this source, and cannot become any.
	own []string
	// whole says that the selection is the whole cluster, with the topics that are yet to come.
	whole bool
}

func (im *Importer) survey(ctx context.Context, selection Selection) (s survey, err error) {
	if s.source, err = im.source.Layout(ctx); err != nil {
		return s, atSource(err)
	}
	// The layout here is read first. A topic that another importer begins meanwhile is then not taken for our own.
	if s.here, err = im.here.Layout(ctx); err != nil {
		return s, atVarve(err)
	}
	if s.source.ClusterID == s.here.ClusterID {
		return s, errors.New("--from and --brokers name the same cluster")
	}
	written, imports, err := im.topicsHere(ctx, s, selection)
	if err != nil {
		return s, atVarve(err)
	}
	all := map[string]*topic{}
	for name, layout := range s.source.Topics {
		if !layout.Internal && !slices.Contains(kafkasOwnTopics, name) {
			all[name] = &topic{name: name, source: layout}
		}
	}
	for name, here := range imports {
		if here.Source.ClusterID == s.source.ClusterID {
			all[name] = &topic{name: name, source: s.source.Topics[name], here: here}
		}
	}
	for name := range s.here.Topics {
		t := all[name]
		if _, imported := imports[name]; t != nil && !t.imported() && imported {
			t.problem = hasOtherSource
		} else if t != nil && !t.imported() && written[name] {
			t.problem = hasOwnRecords
		} else if t != nil && (t.imported() || selection.has(name)) {
			continue
		}
		s.own = append(s.own, name)
	}
	s.known, s.whole = slices.Sorted(maps.Keys(all)), selection.isAll()
	slices.Sort(s.own)
	for _, name := range s.known {
		if t := all[name]; selection.has(name) {
			t.checkSource()
			s.topics = append(s.topics, t)
		}
	}
	return s, nil
}

// topicsHere returns the imports, and those of the source's selected topics whose namesakes here have had records.
func (im *Importer) topicsHere(
	ctx context.Context, s survey, selection Selection,
) (written map[string]bool, imports map[string]importapi.Topic, err error) {
	if imports, err = im.imports(ctx); err != nil {
		return nil, nil, err
	}
	var namesakes []model.TopicPartition
	for name, layout := range s.here.Topics {
		_, shared := s.source.Topics[name]
		if _, imported := imports[name]; shared && !imported && selection.has(name) {
			namesakes = append(namesakes, partitionsOf(name, len(layout.Leaders))...)
		}
	}
	if len(namesakes) == 0 {
		return nil, imports, nil
	}
	spans, err := im.here.SpansOf(ctx, namesakes)
	if err != nil {
		return nil, nil, err
	}
	written = map[string]bool{}
	for p, span := range spans {
		written[p.Topic] = written[p.Topic] || span.End > 0
	}
	// The records may be those of an importer that has adopted the topic since the first look.
	imports, err = im.imports(ctx)
	return written, imports, err
}

// imports returns every topic here that is or was imported, by name.
func (im *Importer) imports(ctx context.Context) (map[string]importapi.Topic, error) {
	described, err := im.control.Control(ctx, &importapi.DescribeRequest{})
	imports := map[string]importapi.Topic{}
	for _, t := range described {
		imports[t.Topic.Topic] = t.Topic
	}
	return imports, err
}

// checkSource notes the problem of a copy whose original is not there any more.
func (t *topic) checkSource() {
	var none [16]byte
	switch was, is := t.here.Source.TopicID, t.source.ID; {
	case !t.imported():
	case len(t.source.Leaders) == 0:
		t.problem = isGone
	case was != none && is != none && was != is:
		t.problem = wasRecreated
	}
}

// chosen is survey for a command's own selection, all of whose names and patterns must match something.
func (im *Importer) chosen(ctx context.Context) (survey, error) {
	s, err := im.survey(ctx, im.Topics)
	if err != nil {
		return s, err
	}
	return s, im.Topics.unmatched(s.known)
}

// spans is what each of some partitions holds.
type spans = map[model.TopicPartition]client.Span

// bothSpans returns what the topics hold here, and then at the source. In that order, a true copy never ends after its
// original, or starts after it.
func (im *Importer) bothSpans(ctx context.Context, topics []*topic) (here, source spans, err error) {
	if here, err = im.hereSpans(ctx, topics); err != nil {
		return nil, nil, err
	}
	source, err = im.sourceSpans(ctx, topics)
	return here, source, err
}

func (im *Importer) hereSpans(ctx context.Context, topics []*topic) (spans, error) {
	held, err := im.here.SpansOf(ctx, flatten(topics, (*topic).herePartitions))
	return held, atVarve(err)
}

func (im *Importer) sourceSpans(ctx context.Context, topics []*topic) (spans, error) {
	held, err := im.source.SpansOf(ctx, flatten(topics, (*topic).sourcePartitions))
	return held, atSource(err)
}

func flatten[T any](topics []*topic, of func(*topic) []T) (all []T) {
	for _, t := range topics {
		all = append(all, of(t)...)
	}
	return all
}

func filter(topics []*topic, keep func(*topic) bool) []*topic {
	return slices.DeleteFunc(slices.Clone(topics), func(t *topic) bool { return !keep(t) })
}

func namesOf(topics []*topic) []string {
	return flatten(topics, func(t *topic) []string { return []string{t.name} })
}

// copyable reports whether the topic is still to be copied, and can be.
func (t *topic) copyable() bool { return t.problem == "" && !t.promoted() }

// lag returns how many offsets of a source's partition a copy lacks.
func lag(source client.Span, copiedTo int64) int64 {
	return max(source.End-max(copiedTo, source.Start), 0)
}
