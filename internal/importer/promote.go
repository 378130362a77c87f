package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

// Promotion is one topic that is open for writing.
type Promotion struct {
	Name string `json:"name"`
	// Ends has, for each partition, the offset up to which it is a copy of the source.
	Ends []int64 `json:"end_offsets"`
	// Already says that an earlier command has promoted it.
	Already bool `json:"already"`
}

// Promote finishes the copy of the topics and their groups' offsets, and opens the topics for writing. It opens none
// unless all are whole, and the source has not grown for at least quiet.
func (im *Importer) Promote(ctx context.Context, quiet time.Duration, progress func(Progress)) ([]Promotion, error) {
	s, err := im.chosen(ctx)
	if err != nil {
		return nil, err
	}
	topics, err := im.onlyImported(s.topics, "promoted")
	if err != nil {
		return nil, err
	}
	open := filter(topics, func(t *topic) bool { return !t.promoted() })
	var ends map[model.TopicPartition]int64
	if len(open) > 0 {
		if ends, err = im.finishCopy(ctx, open, quiet, progress); err != nil {
			return nil, fmt.Errorf("nothing was promoted: %w", err)
		}
	}
	promotions, err := im.promote(ctx, topics, ends)
	if err != nil {
		return nil, err
	}
	return promotions, im.warnOfGains(ctx, filter(topics, func(t *topic) bool { return t.problem == "" }), promotions)
}

// onlyImported returns those of the topics that are or were imported. It is an error if one that is named is not.
func (im *Importer) onlyImported(topics []*topic, action string) ([]*topic, error) {
	others := filter(topics, func(t *topic) bool { return !t.imported() })
	for _, t := range others {
		if im.Topics.names[t.name] {
			return nil, fmt.Errorf("%q is not imported: %s", t.name, cmp.Or(t.problem, startFirst))
		}
	}
	if len(others) == len(topics) {
		return nil, errors.New("no topic is imported from this source; " + startFirst)
	}
	if len(others) > 0 {
		im.notef("Warning: not imported, and so not %s: %s.", action, some(namesOf(others), ", "))
	}
	return filter(topics, (*topic).imported), nil
}

const startFirst = "run 'varve import start' first"

// finishCopy copies all that the source holds, and returns where that ends. The source is watched meanwhile, so that a
// producer is noticed without waiting for a long copy.
func (im *Importer) finishCopy(
	ctx context.Context, topics []*topic, quiet time.Duration, progress func(Progress),
) (map[model.TopicPartition]int64, error) {
	selection := Selection{names: map[string]bool{}}
	for _, t := range topics {
		if selection.names[t.name] = true; t.problem != "" {
			return nil, fmt.Errorf("%s: %s. %s", t.name, t.problem, asIsHelp)
		}
	}
	before, err := im.sourceSpans(ctx, topics)
	if err != nil {
		return nil, err
	}
	c := im.newCopier(selection, true, progress)
	both, watching := errgroup.WithContext(ctx)
	both.Go(func() error { return c.run(watching) })
	both.Go(func() error {
		wake.Sleep(watching, quiet)
		return im.requireUnchanged(watching, topics, before)
	})
	if err := both.Wait(); err != nil {
		return nil, err
	}
	if err := c.incomplete(); err != nil {
		return nil, fmt.Errorf("%w. %s", err, asIsHelp)
	}
	ends := endsOf(before)
	// Another command may have promoted some of the topics meanwhile, and the copier has left those alone.
	if err := im.finishGroups(ctx, c.ends()); err != nil {
		return nil, err
	}
	return ends, im.requireUnchanged(ctx, topics, before)
}

const asIsHelp = "'varve import promote --as-is TOPIC' opens a topic with what has arrived"

func endsOf(held spans) map[model.TopicPartition]int64 {
	ends := make(map[model.TopicPartition]int64, len(held))
	for p, span := range held {
		ends[p] = span.End
	}
	return ends
}

// requireUnchanged returns an error that names the partitions which have grown at the source, or are new there.
func (im *Importer) requireUnchanged(ctx context.Context, topics []*topic, before spans) error {
	var growing []string
	err := im.source.WithLayout(ctx, func(ctx context.Context, layout client.Layout) error {
		partitions := flatten(topics, func(t *topic) []model.TopicPartition {
			return partitionsOf(t.name, max(len(t.source.Leaders), len(layout.Topics[t.name].Leaders)))
		})
		now, err := im.source.TrySpans(ctx, layout, partitions)
		growing = nil
		for _, p := range partitions {
			if was, known := before[p]; !known {
				growing = append(growing, nameOf(p)+" (new)")
			} else if was.End != now[p].End {
				growing = append(growing, fmt.Sprintf("%s (%+d)", nameOf(p), now[p].End-was.End))
			}
		}
		return err
	})
	if err == nil && len(growing) > 0 {
		return fmt.Errorf("the source is still growing in %s; stop its producers first", some(growing, ", "))
	}
	return atSource(err)
}

// finishGroups copies the groups' offsets for the last time, and warns of those that will not go on where they stopped.
func (im *Importer) finishGroups(ctx context.Context, ends map[model.TopicPartition]int64) error {
	groups, err := im.copyGroups(ctx, ends, true)
	if err != nil {
		return err
	}
	var calls errgroup.Group
	calls.SetLimit(groupsAtOnce)
	for _, g := range groups {
		name := client.Printable(g.name)
		if ahead := g.ahead(); len(ahead) > 0 {
			im.notef("Warning: the group %s is further here than at the source in %s, and stays there. "+
				"If it was moved back at the source, do the same with 'varve group reset-offsets'.",
				name, some(ahead, ", "))
		}
		calls.Go(func() error {
			members, err := im.source.Members(ctx, g.name)
			if members > 0 {
				im.notef("Warning: the group %s still has members at the source. "+
					"What they read there from now on, they will read again here.", name)
			}
			return atSource(err)
		})
	}
	return calls.Wait()
}

// PromoteAsIs opens the named topics with whatever has arrived. It does not ask the source, which may be gone.
func (im *Importer) PromoteAsIs(ctx context.Context) ([]Promotion, error) {
	if len(im.Topics.names) == 0 || len(im.Topics.patterns) > 0 {
		return nil, errors.New("--as-is gives up what has not arrived, so it needs the name of each topic")
	}
	imports, err := im.imports(ctx)
	if err != nil {
		return nil, atVarve(err)
	}
	var topics []*topic
	for _, name := range slices.Sorted(maps.Keys(im.Topics.names)) {
		if topics = append(topics, &topic{name: name, here: imports[name]}); imports[name].Topic == "" {
			return nil, fmt.Errorf("%q is not imported", name)
		}
	}
	open := filter(topics, func(t *topic) bool { return !t.promoted() })
	for _, t := range open {
		if err := im.setStops(ctx, t.name, t.here.TopicID, withoutReasons(t.here.Stops)...); err != nil {
			return nil, err
		}
	}
	here, err := im.hereSpans(ctx, open)
	if err != nil {
		return nil, err
	}
	return im.promote(ctx, topics, endsOf(here))
}

// promote asks the brokers to open those of the topics that are not open yet, and waits until all are.
func (im *Importer) promote(
	ctx context.Context, topics []*topic, ends map[model.TopicPartition]int64,
) ([]Promotion, error) {
	if err := im.warnOfOpenTransactions(ctx, ends); err != nil {
		return nil, err
	}
	for batch := range slices.Chunk(filter(topics, func(t *topic) bool { return !t.promoted() }), perRequest) {
		request := &importapi.PromoteRequest{}
		for _, t := range batch {
			asked := importapi.PromoteTopic{Topic: t.name, TopicID: t.here.TopicID}
			for _, p := range partitionsOf(t.name, max(len(t.source.Leaders), int(t.here.Partitions))) {
				asked.Ends = append(asked.Ends, ends[p])
			}
			request.Topics = append(request.Topics, asked)
		}
		answers, err := im.control.Control(ctx, request)
		for _, answer := range answers {
			if answer.State < importapi.Promoting {
				err = cmp.Or(err, wrap(answer.Topic.Topic, answer.Err))
			}
		}
		if err != nil {
			return nil, fmt.Errorf("not every topic was promoted, as 'varve import status' shows: %w", atVarve(err))
		}
	}
	return im.awaitPromoted(ctx, topics)
}

func (im *Importer) warnOfOpenTransactions(ctx context.Context, ends map[model.TopicPartition]int64) error {
	stable, err := im.here.StableEnds(ctx, slices.Collect(maps.Keys(ends)))
	var open []string
	for p, offset := range stable {
		if offset < ends[p] {
			open = append(open, fmt.Sprintf("%s from offset %d", nameOf(p), offset))
		}
	}
	if slices.Sort(open); err == nil && len(open) > 0 {
		im.notef("Warning: the promotion aborts the transactions that are still open in %s.", some(open, ", "))
	}
	return atVarve(err)
}

func (im *Importer) awaitPromoted(ctx context.Context, topics []*topic) ([]Promotion, error) {
	const pause = 50 * time.Millisecond
	for deadline := time.Now().Add(im.Timeout); ; wake.Sleep(ctx, pause) {
		imports, err := im.imports(ctx)
		if err != nil {
			return nil, atVarve(err)
		}
		var promotions []Promotion
		for _, t := range topics {
			if now := imports[t.name]; now.State == importapi.Promoted {
				promotions = append(promotions, Promotion{Name: t.name, Ends: now.Ends, Already: t.promoted()})
			}
		}
		if len(promotions) == len(topics) {
			return promotions, nil
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("the brokers have not finished the promotion after %v; they will by themselves, "+
				"and this command is safe to repeat", im.Timeout)
		}
	}
}

// warnOfGains looks at the source once more, for what a producer has written there since the promotion.
func (im *Importer) warnOfGains(ctx context.Context, topics []*topic, promotions []Promotion) error {
	source, err := im.sourceSpans(ctx, topics)
	for _, promotion := range promotions {
		for i, end := range promotion.Ends {
			if p := (model.TopicPartition{Topic: promotion.Name, Partition: int32(i)}); source[p].End > end {
				im.notef("Warning: in %s, %s.", nameOf(p), gained(end, source[p].End))
			}
		}
	}
	return wrap("the topics are promoted, but a last look failed", err)
}
