package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// Brokers returns every broker, as Metadata does for anyone.
func (c *Client) Brokers() []model.Broker { return c.view.Brokers }

// NodeID returns the id of the broker that the client runs in.
func (c *Client) NodeID() int32 { return c.config.Member.NodeID() }

// NodeOf returns the node id of a leader, or 0 if there is no such broker.
func (c *Client) NodeOf(leader model.SessionID) int32 {
	if b := c.view.Broker(leader); b != nil {
		return b.NodeID
	}
	return 0
}

// Topics returns the topics that the principal may describe, in the order of their names. Their settings need another
// right, so callers must get those from Overrides.
func (c *Client) Topics() []*model.Topic {
	acl := c.acl(kmsg.Metadata)
	return slices.DeleteFunc(slices.Clone(c.view.Topics()), func(t *model.Topic) bool { return !acl.Sees(t.Name) })
}

// Topic returns the topic with that name. It denies a name whether or not the topic exists.
func (c *Client) Topic(name string) (*model.Topic, error) {
	if !c.acl(kmsg.Metadata).Allows(access.Describe, access.Topic, name) {
		return nil, ErrDenied
	}
	if topic := c.view.Topic(name); topic != nil {
		return topic, nil
	}
	return nil, ErrUnknown
}

// Overrides returns the settings that a topic was given, if DescribeConfigs would show them.
func (c *Client) Overrides(topic *model.Topic) (_ map[string]string, allowed bool) {
	if !c.acl(kmsg.DescribeConfigs).Has(access.DescribeConfigs, access.Topic, topic.Name) {
		return nil, false
	}
	return topic.Overrides, true
}

// SeesSizes reports whether the principal may see sizes and usage. As in DescribeLogDirs, it must be allowed to
// describe the cluster.
func (c *Client) SeesSizes() bool { return c.acl(kmsg.DescribeLogDirs).HasOnCluster(access.Describe) }

// PartitionStatistics returns the statistics of partitions that came from Topic or Topics, by partition id.
func (c *Client) PartitionStatistics(
	ctx context.Context, partitions []model.Partition,
) (map[int64]model.PartitionStatistics, error) {
	ids := make([]int64, len(partitions))
	for i, p := range partitions {
		ids[i] = p.ID
	}
	return c.config.Statistics.ReadPartitions(ctx, ids, c.SeesSizes())
}

// Usage returns what all brokers have done since a time.
func (c *Client) Usage(ctx context.Context, ring model.UsageRing, from time.Time) (model.UsageHistory, error) {
	if c.acl(kmsg.DescribeLogDirs).RequireOnCluster(access.Describe) != nil {
		return model.UsageHistory{}, ErrDenied
	}
	return c.config.Statistics.ReadUsage(ctx, ring, from)
}

// BucketStatistics returns what the bucket holds. It gives topics by id, so that only Topics can reveal their names.
func (c *Client) BucketStatistics(ctx context.Context) (model.BucketStatistics, error) {
	if c.acl(kmsg.DescribeLogDirs).RequireOnCluster(access.Describe) != nil {
		return model.BucketStatistics{}, ErrDenied
	}
	return c.config.Statistics.ReadBucket(ctx)
}

// CrossZoneClients returns the clients with the most bytes across zones since a time. They are named by user and client
// id, so the principal needs the right with which DescribeClientQuotas would show those.
func (c *Client) CrossZoneClients(ctx context.Context, from time.Time, most int) ([]metrics.ZoneClientBytes, error) {
	if !c.SeesSizes() || !c.acl(kmsg.DescribeClientQuotas).HasOnCluster(access.DescribeConfigs) {
		return nil, ErrDenied
	}
	return c.config.Statistics.ReadCrossZoneClients(ctx, from, most)
}
