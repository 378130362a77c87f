package client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/internal/recordio"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// inheritedSettings are those by which a topic refuses records or expires them. A copy takes them from its original.
var inheritedSettings = []string{
	"cleanup.policy", "max.message.bytes", "message.timestamp.after.max.ms", "retention.bytes", "retention.ms",
}

// creationTime is how much older a record may get between the choice of a copy's retention and the check of it.
const creationTime = time.Minute

// Original is a topic whose records are to be copied into another.
type Original struct {
	Name       string
	Partitions int
	// Settings are those that the topic does not leave at their defaults.
	Settings map[string]string
	// Since is a time that no record is older than.
	Since   time.Time
	Records recordio.Source
}

// PrepareCopy gets a topic ready for the records of another. With create, it makes a missing topic like the original.
// It returns the Summary to give to Produce, or nil if the topic has no limit that the records could be past, since
// reading them twice would then gain nothing.
func (c *Client) PrepareCopy(ctx context.Context, from Original, to ProduceOptions, create bool) (*Summary, error) {
	summarize := sync.OnceValues(func() (*Summary, error) {
		c.notifyf("Checking that %q would keep every record.", to.Topic)
		return Summarize(ctx, from.Records, to)
	})
	_, err := c.partitions(ctx, to.Topic)
	if create && errors.Is(err, errNotFound) {
		err = c.createCopy(ctx, from, to.Topic, summarize)
	}
	if err != nil {
		return nil, err
	}
	rules, err := c.rules(ctx, to.Topic)
	age := time.Now().UnixMilli() - from.Since.UnixMilli()
	tooOld := !rules.replacesTimes && age > min(rules.longestAge(), rules.maxBehind)
	if err != nil || !tooOld && !rules.needsKeys && rules.retentionBytes == unlimited {
		return nil, err
	}
	return summarize()
}

// createCopy creates a topic with the original's partitions and limits, except for limits that would lose records.
func (c *Client) createCopy(ctx context.Context, from Original, name string, summarize func() (*Summary, error)) error {
	lifted, err := exceededLimits(from, summarize)
	if err != nil {
		return err
	}
	topic := NewTopic{Name: name, Partitions: &from.Partitions}
	for _, setting := range inheritedSettings {
		if slices.Contains(lifted, setting) {
			topic.Settings = append(topic.Settings, Setting{Name: setting, Value: "-1"})
		} else if value, set := from.Settings[setting]; set {
			topic.Settings = append(topic.Settings, Setting{Name: setting, Value: value})
		}
	}
	if created, err := c.EnsureTopic(ctx, topic); !created {
		return err
	}
	for _, setting := range lifted {
		c.notifyf("Created %q with %s=-1, because the limit of %q would delete some of the records at once.",
			name, setting, from.Name)
	}
	return nil
}

// exceededLimits returns the names of the original's retention settings that its records are already past. That is
// usual, because retention deletes only from the start of a log, and mostly whole segments.
func exceededLimits(from Original, summarize func() (*Summary, error)) (names []string, err error) {
	config := topicconfig.Resolve(from.Settings)
	oldestKept := func() int64 { return time.Now().Add(creationTime).UnixMilli() - config.RetentionMs }
	byAge := config.RetentionMs >= 0 && from.Since.UnixMilli() < oldestKept()
	bySize := config.RetentionBytes >= 0
	if !config.Delete || !byAge && !bySize {
		return nil, nil
	}
	found, err := summarize()
	if err != nil {
		return nil, err
	}
	if byAge && found.oldest != nil && found.oldest.Timestamp < oldestKept() {
		names = append(names, "retention.ms")
	}
	for _, bytes := range found.mostBytes {
		if bySize && bytes > config.RetentionBytes {
			return append(names, "retention.bytes"), nil
		}
	}
	return names, nil
}
