package coordinator

import (
	"context"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata/model"
)

const expiryPage = 1000

// expireOffsets regularly removes old offsets, and then the groups that have neither members nor offsets. A pass that
// fails is not repeated, since the next one finds what it missed.
func (c *Coordinator) expireOffsets(ctx context.Context) {
	for wake.Sleep(ctx, c.config.ExpiryInterval) {
		for from, more := "", true; more && ctx.Err() == nil; {
			from, more = c.expirePage(ctx, from)
		}
		for i := range c.shards {
			if c.deleteUnusedGroups(&c.shards[i]).wait(ctx) != nil {
				break
			}
		}
	}
}

// expirePage expires the offsets of up to expiryPage groups, whose ids are from or higher, and says where to go on.
func (c *Coordinator) expirePage(ctx context.Context, from string) (next string, more bool) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	ids, err := c.offsets.GroupsWithExpired(ctx, c.config.OffsetRetention, from, expiryPage)
	if err != nil {
		c.member.Postgres.Failed(err)
		return "", false
	}
	for _, id := range ids {
		if c.expireGroup(id).wait(ctx) != nil {
			return "", false
		}
		next = id + "\x00"
	}
	return next, len(ids) == expiryPage
}

// expireGroup queues the removal of a group's old offsets, except in the topics that its members consume. It removes
// none while the group rebalances, or if it cannot tell which topics those are.
func (c *Coordinator) expireGroup(id string) queuedWrite {
	s := &c.shards[model.ShardOf(id)]
	if !s.lockIfServing() {
		return queuedWrite{}
	}
	defer s.mu.Unlock()
	m := s.machine(id)
	subscribed, known := c.subscriptions(m)
	if !known || (m != nil && m.State() != group.Empty && m.State() != group.Stable) {
		return queuedWrite{}
	}
	var keep []model.TopicID
	for name := range subscribed {
		if topic := c.member.View().Topic(name); topic != nil {
			keep = append(keep, topic.ID)
		}
	}
	return c.writer.do(s.leadership, func(ctx context.Context, w model.ShardWrite) error {
		return c.offsets.Expire(ctx, w, id, c.config.OffsetRetention, keep)
	})
}

func (c *Coordinator) deleteUnusedGroups(s *shard) queuedWrite {
	if !s.lockIfServing() {
		return queuedWrite{}
	}
	defer s.mu.Unlock()
	return c.writer.do(s.leadership, func(ctx context.Context, w model.ShardWrite) error {
		ids, err := c.groups.DeleteUnused(ctx, w, c.config.ExpiryInterval, maxGroupsPerShard)
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, id := range ids {
			// A group that a member has joined meanwhile stays in memory, and its next write stores it again.
			if e := s.groups[id]; e != nil && e.machine.State() == group.Empty {
				e.stored = false
				s.afterChange(e)
			}
		}
		return err
	})
}
