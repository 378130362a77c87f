package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// Brokers returns every broker, as Metadata does for anyone.
func (v *Visitor) Brokers() []model.Broker { return v.view.Brokers }

// NodeID returns the id of the broker that is visited.
func (v *Visitor) NodeID() int32 { return v.server.member.NodeID() }

// NodeOf returns the node id of a leader, or 0 if it is nobody.
func (v *Visitor) NodeOf(leader model.SessionID) int32 {
	if b := v.view.Broker(leader); b != nil {
		return b.NodeID
	}
	return 0
}

// Topics returns the topics that the visitor may describe, in the order of their
// names. Their settings are for Overrides to show.
func (v *Visitor) Topics() []*model.Topic {
	g := v.gate(kmsg.Metadata)
	return slices.DeleteFunc(slices.Clone(v.view.Topics()), func(t *model.Topic) bool { return !g.sees(t.Name) })
}

// Topic denies a name whether or not its topic exists.
func (v *Visitor) Topic(name string) (*model.Topic, error) {
	if !v.gate(kmsg.Metadata).allows(access.Describe, access.Topic, name) {
		return nil, ErrDenied
	}
	if topic := v.view.Topic(name); topic != nil {
		return topic, nil
	}
	return nil, ErrUnknown
}

// Overrides returns the settings that a topic was given, if DescribeConfigs would.
func (v *Visitor) Overrides(topic *model.Topic) (_ map[string]string, allowed bool) {
	if !v.gate(kmsg.DescribeConfigs).has(access.DescribeConfigs, access.Topic, topic.Name) {
		return nil, false
	}
	return topic.Overrides, true
}

// SeesSizes reports whether the visitor may describe the cluster, which
// DescribeLogDirs asks before it gives sizes. Usage takes the same right.
func (v *Visitor) SeesSizes() bool { return v.gate(kmsg.DescribeLogDirs).hasOnCluster(access.Describe) }

// Tiers returns, by partition id, where the records are of partitions that Topic or Topics gave.
func (v *Visitor) Tiers(ctx context.Context, partitions []model.Partition) (map[int64]model.PartitionStatistics, error) {
	ids := make([]int64, len(partitions))
	for i, p := range partitions {
		ids[i] = p.ID
	}
	return v.server.member.Session().Statistics.ReadPartitions(ctx, ids, v.SeesSizes())
}

// Usage returns what all brokers have done since a time.
func (v *Visitor) Usage(ctx context.Context, ring model.UsageRing, from time.Time) (model.UsageHistory, error) {
	if v.gate(kmsg.DescribeLogDirs).demandOnCluster(access.Describe) != nil {
		return model.UsageHistory{}, ErrDenied
	}
	return v.server.member.Session().Statistics.ReadUsage(ctx, ring, from)
}

// Holdings returns what the bucket holds. Its topics go by id, which only Topics can name.
func (v *Visitor) Holdings(ctx context.Context) (model.BucketStatistics, error) {
	if v.gate(kmsg.DescribeLogDirs).demandOnCluster(access.Describe) != nil {
		return model.BucketStatistics{}, ErrDenied
	}
	return v.server.member.Session().Statistics.ReadBucket(ctx)
}
