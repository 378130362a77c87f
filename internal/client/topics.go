package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// ErrExists is wrapped by the error of creating a topic twice.
var ErrExists = errors.New("already exists")

// TopicSummary is one line of the list of topics.
type TopicSummary struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
}

// Topic is a topic's partitions and settings.
type Topic struct {
	Name       string      `json:"name"`
	Partitions []Partition `json:"partitions"`
	Settings   []Setting   `json:"settings"`
}

// Partition holds the offsets [Start, End).
type Partition struct {
	ID     int32 `json:"partition"`
	Leader int32 `json:"leader"`
	Start  int64 `json:"start_offset"`
	End    int64 `json:"end_offset"`
}

// Setting is a topic setting, and whether the topic leaves it to the default.
type Setting struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default bool   `json:"default"`
}

// ParseSettings reads NAME=VALUE texts. Settings in milliseconds or bytes may have units, as in retention.ms=7d.
func ParseSettings(texts []string) ([]Setting, error) {
	var settings []Setting
	for _, text := range texts {
		name, value, found := strings.Cut(text, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !found || name == "" {
			return nil, fmt.Errorf("setting %q is not NAME=VALUE, like retention.ms=7d", text)
		}
		value, err := withoutUnit(name, value)
		if err != nil {
			return nil, fmt.Errorf("setting %s: %w", name, err)
		}
		// The last one wins, so that a flag overrides its variable.
		settings = slices.DeleteFunc(settings, func(s Setting) bool { return s.Name == name })
		settings = append(settings, Setting{Name: name, Value: value})
	}
	return settings, nil
}

func withoutUnit(name, value string) (string, error) {
	switch {
	case isNumber(value):
		return value, nil
	case strings.HasSuffix(name, ".ms"):
		d, err := quantity.ParseDuration(value)
		if err == nil && d%time.Millisecond != 0 {
			err = fmt.Errorf("%q is not a whole number of milliseconds", value)
		}
		return strconv.FormatInt(d.Milliseconds(), 10), err
	case strings.HasSuffix(name, ".bytes"):
		size, err := quantity.ParseSize(value)
		return strconv.FormatInt(size, 10), err
	default:
		return value, nil
	}
}

// ListTopics returns all topics, by name.
func (c *Client) ListTopics(ctx context.Context) ([]TopicSummary, error) {
	meta, err := c.metadata(ctx)
	if err != nil {
		return nil, err
	}
	topics := []TopicSummary{}
	for _, t := range meta.Topics {
		topics = append(topics, TopicSummary{Name: t.Name, Partitions: len(t.Partitions)})
	}
	return topics, nil
}

// NewTopic describes a topic to create. Where a number is nil, the broker uses its default.
type NewTopic struct {
	Name                          string
	Partitions, ReplicationFactor *int
	Settings                      []Setting
}

// CreateTopic creates a topic.
func (c *Client) CreateTopic(ctx context.Context, topic NewTopic) error {
	name := topic.Name
	if err := cmp.Or(topicconfig.ValidateName(name), checkPartitionCount(topic.Partitions)); err != nil {
		return err
	}
	config := kafka.TopicConfig{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	if topic.Partitions != nil {
		config.NumPartitions = *topic.Partitions
	}
	if factor := topic.ReplicationFactor; factor != nil {
		if *factor < 1 || *factor > math.MaxInt16 {
			return fmt.Errorf("a topic cannot have a replication factor of %d", *factor)
		}
		config.ReplicationFactor = *factor
	}
	for _, s := range topic.Settings {
		entry := kafka.ConfigEntry{ConfigName: s.Name, ConfigValue: s.Value}
		config.ConfigEntries = append(config.ConfigEntries, entry)
	}
	request := &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{config}}
	err := call(ctx, c, c.kafka.CreateTopics, request, func(response *kafka.CreateTopicsResponse) error {
		return response.Errors[name]
	})
	c.created.Store(name, time.Now())
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("topic %q %w; change it with 'varve topic alter', or pass --if-not-exists", name, ErrExists)
	}
	return failure("create topic", name, err)
}

// EnsureTopic is CreateTopic, unless the topic exists. It reports whether it created the topic.
func (c *Client) EnsureTopic(ctx context.Context, topic NewTopic) (created bool, err error) {
	if _, err := c.partitions(ctx, topic.Name); !errors.Is(err, errNotFound) {
		return false, err
	}
	if err := c.CreateTopic(ctx, topic); !errors.Is(err, ErrExists) {
		return err == nil, err
	}
	return false, nil // Someone else was quicker.
}

func checkPartitionCount(count *int) error {
	if count != nil && (*count < 1 || *count > math.MaxInt32) {
		return fmt.Errorf("a topic cannot have %d partitions", *count)
	}
	return nil
}

// DeleteTopics deletes topics and calls deleted after each. If any name is unknown, it deletes none.
func (c *Client) DeleteTopics(ctx context.Context, names []string, deleted func(name string)) error {
	for _, name := range names {
		if _, err := c.partitions(ctx, name); err != nil {
			return err
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		request := &kafka.DeleteTopicsRequest{Topics: []string{name}}
		err := call(ctx, c, c.kafka.DeleteTopics, request, func(response *kafka.DeleteTopicsResponse) error {
			if errors.Is(response.Errors[name], kafka.UnknownTopicOrPartition) {
				return nil // An earlier attempt has worked.
			}
			return response.Errors[name]
		})
		if err != nil {
			return failure("delete topic", name, err)
		}
		deleted(name)
	}
	return nil
}

// DescribeTopic returns a topic's partitions and all its settings.
func (c *Client) DescribeTopic(ctx context.Context, name string) (Topic, error) {
	spans, err := c.Spans(ctx, name)
	if err != nil {
		return Topic{}, err
	}
	leaders, err := c.awaitLeaders(ctx, name)
	if err != nil {
		return Topic{}, err
	}
	topic := Topic{Name: name}
	for p := range int32(min(len(spans), len(leaders))) {
		partition := Partition{ID: p, Leader: leaders[p], Start: spans[p].Start, End: spans[p].End}
		topic.Partitions = append(topic.Partitions, partition)
	}
	topic.Settings, err = c.settings(ctx, name)
	return topic, failure("describe topic", name, err)
}

func (c *Client) settings(ctx context.Context, topic string) (settings []Setting, err error) {
	resource := kafka.DescribeConfigRequestResource{ResourceType: kafka.ResourceTypeTopic, ResourceName: topic}
	request := &kafka.DescribeConfigsRequest{Resources: []kafka.DescribeConfigRequestResource{resource}}
	err = call(ctx, c, c.kafka.DescribeConfigs, request, func(response *kafka.DescribeConfigsResponse) error {
		for _, resource := range response.Resources {
			if resource.Error != nil {
				return resource.Error
			}
			settings = settingsOf(resource.ConfigEntries)
		}
		return nil
	})
	return settings, err
}

func settingsOf(entries []kafka.DescribeConfigResponseConfigEntry) (settings []Setting) {
	for _, e := range entries {
		overridden := kmsg.ConfigSource(e.ConfigSource) == kmsg.ConfigSourceDynamicTopicConfig
		settings = append(settings, Setting{Name: e.ConfigName, Value: e.ConfigValue, Default: !overridden})
	}
	slices.SortFunc(settings, func(a, b Setting) int { return cmp.Compare(a.Name, b.Name) })
	return settings
}
