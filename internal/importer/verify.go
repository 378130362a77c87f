package importer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// verifiers is how many partitions are compared side by side.
const verifiers = 4

// Verification is the outcome of comparing one topic.
type Verification struct {
	Name string `json:"name"`
	// Records counts those that are the same on both sides, transaction markers included.
	Records int64 `json:"records"`
	// Compacted counts the records that compaction has taken from one side.
	Compacted int64 `json:"compacted"`
	// Differences has the first one of each partition that has any.
	Differences []string `json:"differences"`
}

// Verify compares the topics with their originals, as far as those went when it began. A copy that is behind gets
// maxWait to catch up. progress is called with the bytes that have been read from the source, and the offsets left.
func (im *Importer) Verify(
	ctx context.Context, maxWait time.Duration, progress func(Progress),
) ([]Verification, error) {
	s, err := im.chosen(ctx)
	if err != nil {
		return nil, err
	}
	topics, err := im.onlyImported(s.topics, "compared")
	if err != nil {
		return nil, err
	}
	v := &verification{Importer: im, survey: s, report: progress, results: map[string]*Verification{}}
	for _, t := range topics {
		v.results[t.name] = &Verification{Name: t.name, Differences: []string{}}
		if t.problem != "" {
			v.results[t.name].Differences = append(v.results[t.name].Differences, t.problem)
		}
	}
	if err := v.run(ctx, filter(topics, func(t *topic) bool { return t.problem == "" }), maxWait); err != nil {
		return nil, err
	}
	var results []Verification
	for _, t := range topics {
		slices.Sort(v.results[t.name].Differences)
		results = append(results, *v.results[t.name])
	}
	return results, nil
}

// verification is one run of Verify.
type verification struct {
	*Importer
	survey survey
	// wanted is what the source held at the beginning. The other two were listed afterwards.
	wanted, hereHeld, sourceHeld spans
	bytes, left                  atomic.Int64

	mu      sync.Mutex
	report  func(Progress)
	results map[string]*Verification
}

func (v *verification) run(ctx context.Context, topics []*topic, maxWait time.Duration) error {
	settings, err := v.readSettings(ctx, namesOf(topics))
	if err != nil {
		return err
	}
	if err := v.list(ctx, topics, maxWait); err != nil {
		return err
	}
	queue := make(chan *comparison, len(v.wanted))
	for _, t := range topics {
		if refused := settings.refused[t.name]; refused != nil {
			return fmt.Errorf("%s: %s", t.name, unreadableSettings(refused))
		}
		compacted := topicconfig.Resolve(settings.values[t.name]).Compact
		for _, p := range t.sourcePartitions() {
			c := &comparison{TopicPartition: p, topic: t, compacted: compacted}
			c.from = max(v.sourceHeld[p].Start, v.hereHeld[p].Start)
			c.to = min(v.wanted[p].End, t.copiedTo(p, v.hereHeld))
			v.left.Add(max(c.to-c.from, 0))
			queue <- c
		}
	}
	close(queue)
	all, ctx := errgroup.WithContext(ctx)
	for range verifiers {
		all.Go(func() error {
			links, err := v.newLinks()
			if err != nil {
				return err
			}
			defer links.close()
			for c := range queue {
				if err := v.compare(ctx, links, c); err != nil {
					return wrap(nameOf(c.TopicPartition), err)
				}
			}
			return nil
		})
	}
	return all.Wait()
}

// list learns what both sides hold, once the copy has caught up with the first look at the source, or after maxWait.
func (v *verification) list(ctx context.Context, topics []*topic, maxWait time.Duration) (err error) {
	if v.wanted, err = v.sourceSpans(ctx, topics); err != nil {
		return err
	}
	isBehind := func(p model.TopicPartition) bool { return v.hereHeld[p].End < v.wanted[p].End }
	following := flatten(filter(topics, func(t *topic) bool { return t.state() == Importing }), (*topic).herePartitions)
	for deadline := time.Now().Add(maxWait); ; wake.Sleep(ctx, pollEvery) {
		v.hereHeld, v.sourceHeld, err = v.bothSpans(ctx, topics)
		if err != nil || !slices.ContainsFunc(following, isBehind) || time.Now().After(deadline) {
			return err
		}
	}
}

func (v *verification) compare(ctx context.Context, links links, c *comparison) error {
	source := &reader{
		cluster: v.source, link: links.source, layout: v.survey.source, TopicPartition: c.TopicPartition,
		maxBytes: min(v.fetchLimit(), readBytes), blame: atSource,
		fetched: func(ctx context.Context, bytes int, offsets int64) error {
			v.mu.Lock()
			v.report(Progress{Bytes: v.bytes.Add(int64(bytes)), Lag: max(v.left.Add(-offsets), 0)})
			v.mu.Unlock()
			return v.pace(ctx, bytes)
		},
	}
	here := &reader{
		cluster: v.here, link: links.here, layout: v.survey.here, TopicPartition: c.TopicPartition,
		maxBytes: readBytes, blame: atVarve, findAborted: c.compacted,
		fetched: func(context.Context, int, int64) error { return nil },
	}
	err := c.run(ctx, source, here)
	if err == nil {
		err = c.compareEnds(v.wanted[c.TopicPartition], v.sourceHeld[c.TopicPartition], v.hereHeld)
	}
	found, differs := errors.AsType[difference](err)
	if err != nil && !differs {
		return err
	}
	if c.untraced > 0 {
		v.notef("Warning: the source has compacted so much of %s that %d records were taken as replaced, unchecked.",
			nameOf(c.TopicPartition), c.untraced)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	result := v.results[c.Topic]
	result.Records += c.same
	result.Compacted += c.compactedAway
	if differs {
		result.Differences = append(result.Differences, fmt.Sprintf("partition %d: %s", c.Partition, found))
	}
	return nil
}

// compareEnds returns the difference between the two logs' ends. Their starts may differ either way: retention runs at
// times of its own, and a Kafka that crashes soon after DeleteRecords forgets it.
func (c *comparison) compareEnds(wanted, source client.Span, here spans) error {
	switch end := c.topic.copiedTo(c.TopicPartition, here); {
	case end > source.End:
		return differs("the source has lost %s", offsets(source.End, end))
	case end < wanted.End && c.topic.promoted():
		return differs("%s", gained(end, wanted.End))
	case end < wanted.End:
		return differs("the copy lacks %s", offsets(end, wanted.End))
	}
	return nil
}
