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
		cluster.Brokers = append(cluster.Brokers, Broker{ID: b.ID, Address: addressOf(b), Rack: b.Rack, Leads: leads[b]})
	}
	return cluster, nil
}

// metadata returns the transport's view of some topics, or of all, sorted, and a few seconds old at most.
func (c *Client) metadata(ctx context.Context, topics ...string) (*kafka.MetadataResponse, error) {
	meta, err := c.kafka.Metadata(ctx, &kafka.MetadataRequest{Topics: topics})
	if err == nil && len(meta.Brokers) > 0 {
		c.dialer.known.Store(new(slices.Clone(meta.Brokers)))
	}
	return meta, err
}

// layout is the leader of each partition of a topic, or noLeader.
type layout []int32

const noLeader = -1

func (c *Client) layout(ctx context.Context, topic string) (layout, error) {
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
	leaders := make(layout, len(found.Partitions))
	for i, partition := range found.Partitions {
		leaders[i] = int32(partition.Leader.ID)
		if partition.Leader.Host == "" {
			leaders[i] = noLeader
		}
	}
	return leaders, nil
}

func (c *Client) topicNotFound(ctx context.Context, topic string) error {
	// The transport answers from its list of all topics, which leaves out those that ACLs hide.
	asked := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	resp, err := askBroker[*kmsg.MetadataResponse](ctx, c, anyBroker, asked)
	if err == nil && len(resp.Topics) == 1 && kafka.Error(resp.Topics[0].ErrorCode) == kafka.TopicAuthorizationFailed {
		return errorOf(resp.Topics[0].ErrorCode, nil)
	}
	topics, err := c.ListTopics(ctx)
	if err != nil {
		return err
	}
	var names []string
	for _, t := range topics {
		names = append(names, t.Name)
	}
	return notFound("topic", topic, names, fmt.Sprintf("see 'varve topic list', or run 'varve topic create %s'", topic))
}

// partitions returns the wanted partitions of a topic, sorted, or all of them if none is named.
func (c *Client) partitions(ctx context.Context, topic string, wanted ...int) (chosen []int32, err error) {
	var leaders layout
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		leaders, err = c.layout(ctx, topic)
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

// perLeader calls fn at once for each leader of the given partitions, and waits for all the calls.
// A partition without a leader is an error, but does not hold the others back.
func (c *Client) perLeader(ctx context.Context, topic string, partitions []int32, fn func(leader int32, partitions []int32) error) error {
	leaders, err := c.layout(ctx, topic)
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
