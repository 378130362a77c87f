package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/metadata/topicconfig"
)

// Cluster is an overview of the brokers and what they lead.
type Cluster struct {
	ID         string   `json:"id"`
	Topics     int      `json:"topics"`
	Partitions int      `json:"partitions"`
	Brokers    []Broker `json:"brokers"`
}

// Broker is one broker of a Cluster.
type Broker struct {
	ID      int    `json:"id"`
	Address string `json:"address"`
	Rack    string `json:"rack"`
	// Leads is the number of partitions that it leads.
	Leads int `json:"leads"`
}

// DescribeCluster returns the overview.
func (c *Client) DescribeCluster(ctx context.Context) (Cluster, error) {
	meta, err := c.metadata(ctx)
	if err != nil {
		return Cluster{}, err
	}
	cluster := Cluster{ID: meta.ClusterID, Topics: len(meta.Topics)}
	leads := map[kafka.Broker]int{}
	for _, topic := range meta.Topics {
		cluster.Partitions += len(topic.Partitions)
		for _, partition := range topic.Partitions {
			leads[partition.Leader]++
		}
	}
	for _, b := range meta.Brokers {
		broker := Broker{ID: b.ID, Address: addressOf(b), Rack: b.Rack, Leads: leads[b]}
		cluster.Brokers = append(cluster.Brokers, broker)
	}
	return cluster, nil
}

// metadata returns the named topics, or all of them in sorted order. It reads the transport's cache, which is at most a
// few seconds old.
func (c *Client) metadata(ctx context.Context, topics ...string) (*kafka.MetadataResponse, error) {
	meta, err := c.kafka.Metadata(ctx, &kafka.MetadataRequest{Topics: topics})
	if err == nil && len(meta.Brokers) > 0 {
		c.dialer.known.Store(new(slices.Clone(meta.Brokers)))
	}
	return meta, err
}

const noLeader = -1

// leaders returns the leader of each partition of a topic, or noLeader.
func (c *Client) leaders(ctx context.Context, topic string) ([]int32, error) {
	if err := topicconfig.ValidateName(topic); err != nil {
		return nil, err
	}
	meta, err := c.metadata(ctx, topic)
	if err != nil {
		return nil, err
	}
	found := meta.Topics[0]
	if errors.Is(found.Error, kafka.UnknownTopicOrPartition) {
		return nil, c.topicNotFound(ctx, topic)
	}
	if len(found.Partitions) == 0 {
		return nil, cmp.Or[error](found.Error, kafka.LeaderNotAvailable)
	}
	leaders := make([]int32, len(found.Partitions))
	for i, partition := range found.Partitions {
		leaders[i] = int32(partition.Leader.ID)
		if partition.Leader.Host == "" {
			leaders[i] = noLeader
		}
	}
	return leaders, nil
}

// topicNotFound tells a topic that does not exist from one that ACLs hide. The transport's cache lacks both.
func (c *Client) topicNotFound(ctx context.Context, topic string) error {
	asked := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	resp, err := askBroker[*kmsg.MetadataResponse](ctx, c, anyBroker, asked)
	if err == nil && len(resp.Topics) == 1 && kafka.Error(resp.Topics[0].ErrorCode) == kafka.TopicAuthorizationFailed {
		return errorOf(resp.Topics[0].ErrorCode, nil)
	}
	return c.UnknownTopic(ctx, topic, fmt.Sprintf("see 'varve topic list', or run 'varve topic create %s'", topic))
}

// UnknownTopic returns the error for a topic that does not exist. It suggests a name that is near, or else cure.
func (c *Client) UnknownTopic(ctx context.Context, topic, cure string) error {
	topics, err := c.ListTopics(ctx)
	var names []string
	for _, t := range topics {
		names = append(names, t.Name)
	}
	return cmp.Or(err, notFound("topic", topic, names, cure))
}

// partitions returns the wanted partitions of a topic, sorted, or all of them if none is named.
func (c *Client) partitions(ctx context.Context, topic string, wanted ...int) (chosen []int32, err error) {
	var leaders []int32
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		leaders, err = c.leaders(ctx, topic)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, p := range wanted {
		if p < 0 || p >= len(leaders) {
			return nil, fmt.Errorf("topic %q has no partition %d; it has 0 to %d", topic, p, len(leaders)-1)
		}
	}
	for p := range leaders {
		if len(wanted) == 0 || slices.Contains(wanted, p) {
			chosen = append(chosen, int32(p))
		}
	}
	return chosen, nil
}

// perLeader calls fn concurrently for each leader of the given partitions, and waits for all the calls. A partition
// without a leader is an error, but does not hold the others back.
func (c *Client) perLeader(ctx context.Context, topic string, partitions []int32, fn func(int32, []int32) error) error {
	leaders, err := c.leaders(ctx, topic)
	if err != nil {
		return err
	}
	led := map[int32][]int32{}
	for _, p := range partitions {
		if int(p) >= len(leaders) {
			return kafka.UnknownTopicOrPartition
		}
		led[leaders[p]] = append(led[leaders[p]], p)
	}
	var calls errgroup.Group
	for leader, partitions := range led {
		calls.Go(func() error {
			if leader == noLeader {
				return kafka.LeaderNotAvailable
			}
			return fn(leader, partitions)
		})
	}
	return calls.Wait()
}
