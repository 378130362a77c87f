package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata/model"
)

func partitionOf(o model.GroupOffset) group.Partition {
	return group.Partition{Topic: o.Topic, Index: o.Partition}
}

// Commit returns once the offsets are stored. A retention of zero means the cluster's.
func (c *Coordinator) Commit(
	ctx context.Context, groupID string, who group.Committer, offsets []model.GroupOffset, retention time.Duration,
) error {
	return c.ifMayCommit(ctx, groupID, who, offsets, func(s *shard) queuedWrite {
		if len(offsets) == 0 {
			return queuedWrite{}
		}
		return c.writer.commit(s.leadership, groupID, offsets, retention)
	})
}

// CheckCommit says whether who may commit the offsets, and stores nothing. It is for offsets that a transaction will
// store. It returns group.ErrNotFound if who claims a generation of a group that does not exist.
func (c *Coordinator) CheckCommit(
	ctx context.Context, groupID string, who group.Committer, offsets []model.GroupOffset,
) error {
	return c.ifMayCommit(ctx, groupID, who, offsets, func(*shard) queuedWrite { return queuedWrite{} })
}

// ifMayCommit checks a commit, and if it is allowed calls then under the same lock and waits for its write.
func (c *Coordinator) ifMayCommit(
	ctx context.Context, groupID string, who group.Committer, offsets []model.GroupOffset,
	then func(*shard) queuedWrite,
) error {
	if err := c.admitOffsets(ctx, groupID, offsets); err != nil {
		return err
	}
	err := c.change(ctx, groupID, func(s *shard) (queuedWrite, error) {
		if err := checkCommit(s.machine(groupID), who, offsets); err != nil {
			return queuedWrite{}, err
		}
		return then(s), nil
	})
	if !errors.Is(err, group.ErrNotFound) {
		return err
	}
	// A group that has only offsets exists, but is not in memory.
	if _, err := c.read(ctx, groupID); err != nil {
		return err
	}
	return group.ErrUnknownMember
}

func checkCommit(m machine, who group.Committer, offsets []model.GroupOffset) error {
	switch g := m.(type) {
	case *classic.Group:
		return g.CheckCommit(time.Now(), who)
	case *consumer.Group:
		partitions := make([]group.Partition, len(offsets))
		for i, o := range offsets {
			partitions[i] = partitionOf(o)
		}
		return g.CheckCommit(who, partitions)
	}
	if who.Generation >= 0 {
		return group.ErrNotFound
	}
	return nil
}

// CheckFetch says whether a member of a consumer-protocol group may read its offsets. Other groups admit anyone. Any
// broker can answer.
func (c *Coordinator) CheckFetch(ctx context.Context, groupID, memberID string, epoch int32) error {
	var refusal error
	err := c.inspect(ctx, groupID, func(m machine) {
		if g, ok := m.(*consumer.Group); ok {
			refusal = g.CheckFetch(memberID, epoch)
		}
	})
	if err != nil && !errors.Is(err, group.ErrNotFound) {
		return err
	}
	return refusal
}

// Fetch returns the offsets of each query, ordered by topic name and partition. Any broker can answer.
func (c *Coordinator) Fetch(ctx context.Context, queries ...model.OffsetQuery) ([][]model.FetchedOffset, error) {
	return query(ctx, c, func(ctx context.Context) ([][]model.FetchedOffset, error) {
		return c.offsets.Fetch(ctx, queries...)
	})
}

// subscriptions returns the topics that a group's members consume, by name, or false if it cannot tell.
func (c *Coordinator) subscriptions(m machine) (map[string]bool, bool) {
	switch g := m.(type) {
	case *classic.Group:
		return g.Subscriptions()
	case *consumer.Group:
		return g.Subscriptions(c.topicSet()), true
	}
	return nil, true
}

// DeleteOffsets removes the offsets at the partitions given, except in topics that the group is subscribed to. It
// returns the names of all such topics.
func (c *Coordinator) DeleteOffsets(
	ctx context.Context, groupID string, at []model.FetchedOffset,
) (map[string]bool, error) {
	if groupID == "" {
		return nil, group.ErrInvalidID
	}
	if err := c.inspect(ctx, groupID, func(machine) {}); err != nil {
		return nil, err
	}
	var subscribed map[string]bool
	err := c.change(ctx, groupID, func(s *shard) (queuedWrite, error) {
		var known bool
		if subscribed, known = c.subscriptions(s.machine(groupID)); !known {
			return queuedWrite{}, fmt.Errorf("%w, whose subscriptions cannot be read", group.ErrNotEmpty)
		}
		var unused []model.GroupOffset
		for _, o := range at {
			if !subscribed[o.TopicName] {
				unused = append(unused, o.GroupOffset)
			}
		}
		return c.writer.do(s.leadership, func(ctx context.Context, w model.ShardWrite) error {
			return c.offsets.Delete(ctx, w, groupID, unused)
		}), nil
	})
	return subscribed, err
}
