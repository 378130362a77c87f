package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go"

	"github.com/varvelog/varve/metadata/topicconfig"
)

// TopicChange is what AlterTopic does.
type TopicChange struct {
	// Partitions is the new total, or nil to leave it.
	Partitions *int
	Set        []Setting
	// Unset names settings that go back to their defaults.
	Unset []string
}

// AlterTopic adds partitions and edits settings. If the broker would refuse either, it does neither.
func (c *Client) AlterTopic(ctx context.Context, name string, change TopicChange) error {
	if change.Partitions == nil && len(change.Set) == 0 && len(change.Unset) == 0 {
		return errors.New("nothing to change; pass --partitions, --config or --unset")
	}
	existing, err := c.partitions(ctx, name)
	if err = cmp.Or(err, checkPartitionCount(change.Partitions)); err != nil {
		return err
	}
	total := len(existing)
	if change.Partitions != nil {
		total = *change.Partitions
	}
	if total < len(existing) {
		return fmt.Errorf("topic %q has %d partitions, and they can only be added to; for fewer, create a new topic",
			name, len(existing))
	}
	for _, validateOnly := range []bool{true, false} {
		err := c.editSettings(ctx, name, change, validateOnly)
		if err == nil && total > len(existing) {
			err = c.grow(ctx, name, total, validateOnly)
		}
		if err != nil {
			return failure("alter topic", name, err)
		}
	}
	return nil
}

func (c *Client) editSettings(ctx context.Context, topic string, change TopicChange, validateOnly bool) error {
	type edit = kafka.IncrementalAlterConfigsRequestConfig
	var edits []edit
	for _, s := range change.Set {
		edits = append(edits, edit{Name: s.Name, Value: s.Value, ConfigOperation: kafka.ConfigOperationSet})
	}
	for _, name := range change.Unset {
		// A broker would report success for a misspelt name.
		if _, err := topicconfig.Lookup(name); err != nil {
			return err
		}
		edits = append(edits, edit{Name: name, ConfigOperation: kafka.ConfigOperationDelete})
	}
	if len(edits) == 0 {
		return nil
	}
	request := &kafka.IncrementalAlterConfigsRequest{
		Resources: []kafka.IncrementalAlterConfigsRequestResource{
			{ResourceType: kafka.ResourceTypeTopic, ResourceName: topic, Configs: edits},
		},
		ValidateOnly: validateOnly,
	}
	read := func(response *kafka.IncrementalAlterConfigsResponse) (err error) {
		for _, resource := range response.Resources {
			err = cmp.Or(err, resource.Error)
		}
		return err
	}
	return call(ctx, c, c.kafka.IncrementalAlterConfigs, request, read)
}

func (c *Client) grow(ctx context.Context, topic string, total int, validateOnly bool) error {
	request := &kafka.CreatePartitionsRequest{
		Topics:       []kafka.TopicPartitionsConfig{{Name: topic, Count: int32(total)}},
		ValidateOnly: validateOnly,
	}
	return call(ctx, c, c.kafka.CreatePartitions, request, func(response *kafka.CreatePartitionsResponse) error {
		return response.Errors[topic]
	})
}
