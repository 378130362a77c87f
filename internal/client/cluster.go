package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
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

// metadata returns the brokers and all topics, sorted. It reads kafka-go's cache, which is at most a few seconds old.
func (c *Client) metadata(ctx context.Context) (*kafka.MetadataResponse, error) {
	meta, err := c.kafka.Metadata(ctx, &kafka.MetadataRequest{})
	if err == nil && len(meta.Brokers) > 0 {
		c.dialer.known.Store(new(slices.Clone(meta.Brokers)))
	}
	return meta, err
}

const (
	noLeader = -1
	// newTopicDelay is how long a new topic may take to reach every broker.
	newTopicDelay = 5 * time.Second
)

// leaders returns the leader of each partition of a topic, or noLeader. It makes one attempt.
func (c *Client) leaders(ctx context.Context, topic string) ([]int32, error) {
	if err := topicconfig.ValidateName(topic); err != nil {
		return nil, err
	}
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	meta, err := request.RequestWith(ctx, c.requests)
	if err != nil || len(meta.Topics) == 0 {
		return nil, cmp.Or[error](err, kerr.LeaderNotAvailable)
	}
	c.dialer.remember(meta.Brokers)
	found := meta.Topics[0]
	created, ok := c.created.Load(topic)
	isNew := ok && time.Since(created.(time.Time)) < newTopicDelay
	if found.ErrorCode == kerr.UnknownTopicOrPartition.Code && !isNew {
		return nil, c.UnknownTopic(ctx, topic, "see 'varve topic list', or run 'varve topic create "+topic+"'")
	}
	if len(found.Partitions) == 0 {
		return nil, cmp.Or[error](errorOf(found.ErrorCode, nil), kerr.LeaderNotAvailable)
	}
	byPartition := map[int32]int32{}
	for _, p := range found.Partitions {
		byPartition[p.Partition] = p.Leader
	}
	var leaders []int32
	for _, p := range sortedKeys(byPartition) {
		leaders = append(leaders, byPartition[p])
	}
	return leaders, nil
}

// awaitLeaders is leaders with retries.
func (c *Client) awaitLeaders(ctx context.Context, topic string) (leaders []int32, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		leaders, err = c.leaders(ctx, topic)
		return err
	})
	return leaders, err
}

// UnknownTopic returns the error for a topic that does not exist. It suggests a name that is near, or else cure.
func (c *Client) UnknownTopic(ctx context.Context, topic, cure string) error {
	topics, err := c.ListTopics(ctx)
	var names []string
	for _, t := range topics {
		if t.Name != topic { // The list may still hold a topic that was just deleted.
			names = append(names, t.Name)
		}
	}
	return cmp.Or(err, notFound("topic", topic, names, cure))
}

// partitions returns the wanted partitions of a topic, sorted, or all of them if none is named.
func (c *Client) partitions(ctx context.Context, topic string, wanted ...int) (chosen []int32, err error) {
	leaders, err := c.awaitLeaders(ctx, topic)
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
			return kerr.UnknownTopicOrPartition
		}
		led[leaders[p]] = append(led[leaders[p]], p)
	}
	var calls errgroup.Group
	for leader, partitions := range led {
		calls.Go(func() error {
			if leader == noLeader {
				return kerr.LeaderNotAvailable
			}
			return fn(leader, partitions)
		})
	}
	return calls.Wait()
}
