package bench

import (
	"cmp"
	"context"
	"fmt"

	"github.com/varvelog/varve/internal/client"
)

// DefaultPartitions is the number of partitions of a topic that a run creates, unless Config says otherwise.
const DefaultPartitions = 12

// ensureTopic makes sure that the topic exists as the configuration describes it.
func (c Config) ensureTopic(ctx context.Context) error {
	topics, err := c.Cluster.ListTopics(ctx)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if topic.Name != c.Topic {
			continue
		}
		if c.Partitions != nil && *c.Partitions != topic.Partitions {
			return fmt.Errorf("topic %q has %d partitions, and --partitions says %d",
				c.Topic, topic.Partitions, *c.Partitions)
		}
		return nil
	}
	if !c.Create && !c.Temporary {
		return c.Cluster.UnknownTopic(ctx, c.Topic, "add --create, or leave the name out")
	}
	partitions := cmp.Or(c.Partitions, new(DefaultPartitions))
	return c.Cluster.CreateTopic(ctx, client.NewTopic{Name: c.Topic, Partitions: partitions})
}
