package coordinator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
	"github.com/varvelog/varve/gateway/group/consumer"
)

// changeMembers is change for the requests of members. They need a group id, whereas offsets can be committed under an
// empty one.
func (c *Coordinator) changeMembers(ctx context.Context, groupID string, f func(*shard) (queuedWrite, error)) error {
	if groupID == "" {
		return group.ErrInvalidID
	}
	return c.change(ctx, groupID, f)
}

// exchange passes a join or a sync to a classic group, and waits for the reply, which may depend on other members. find
// returns the group, and ask makes the request under a new ticket.
func (c *Coordinator) exchange(
	ctx context.Context, groupID string,
	find func(*shard) (*classic.Group, error), ask func(*classic.Group, classic.Ticket),
) (classic.Reply, error) {
	answered := make(chan answer, 1)
	err := c.changeMembers(ctx, groupID, func(s *shard) (queuedWrite, error) {
		g, err := find(s)
		if err != nil {
			return queuedWrite{}, err
		}
		ask(g, s.park(answered))
		// A new group that has no deadline has refused its first join. It must not replace the group that is there.
		if s.machine(groupID) != machine(g) && g.NextDeadline().IsZero() {
			refusal := g.Replies()[0]
			delete(s.parked, refusal.Ticket)
			return queuedWrite{}, refusal.Err
		}
		s.afterChange(s.install(groupID, g))
		return queuedWrite{}, nil
	})
	if err != nil {
		return classic.Reply{}, err
	}
	select {
	case a := <-answered:
		if a.Err != nil {
			return a.Reply, a.Err
		}
		return a.Reply, a.written.wait(ctx)
	case <-ctx.Done():
		return classic.Reply{}, ErrNotCoordinator
	}
}

// Join returns when the member's generation has begun. An empty group of the other protocol becomes classic.
func (c *Coordinator) Join(ctx context.Context, groupID string, req classic.JoinRequest) (classic.JoinResult, error) {
	if err := c.admitMember(ctx, req.Bytes(), req.MemberID == ""); err != nil {
		return classic.JoinResult{}, err
	}
	req.Nonce = uuid.NewString()
	reply, err := c.exchange(ctx, groupID, func(s *shard) (*classic.Group, error) {
		m := s.machine(groupID)
		if g, ok := m.(*classic.Group); ok {
			return g, nil
		}
		if m != nil && m.State() != group.Empty {
			return nil, group.ErrInconsistentProtocol
		}
		return classic.New(c.config.Settings), s.checkGroupLimit(groupID)
	}, func(g *classic.Group, ticket classic.Ticket) { g.Join(time.Now(), ticket, req) })
	return reply.Join, err
}

func (s *shard) classic(groupID string) (*classic.Group, error) {
	if g, ok := s.machine(groupID).(*classic.Group); ok {
		return g, nil
	}
	return nil, group.ErrUnknownMember
}

// Sync returns when the generation's assignments are stored.
func (c *Coordinator) Sync(ctx context.Context, groupID string, req classic.SyncRequest) (classic.SyncResult, error) {
	if err := c.admitMember(ctx, req.Bytes(), false); err != nil {
		return classic.SyncResult{}, err
	}
	reply, err := c.exchange(ctx, groupID,
		func(s *shard) (*classic.Group, error) { return s.classic(groupID) },
		func(g *classic.Group, ticket classic.Ticket) { g.Sync(time.Now(), ticket, req) })
	return reply.Sync, err
}

// Heartbeat renews the session of a classic member.
func (c *Coordinator) Heartbeat(ctx context.Context, groupID string, id group.Identity, generation int32) error {
	return c.changeMembers(ctx, groupID, func(s *shard) (queuedWrite, error) {
		g, err := s.classic(groupID)
		if err != nil {
			return queuedWrite{}, err
		}
		return queuedWrite{}, g.Heartbeat(time.Now(), id, generation)
	})
}

// Leave removes members of either protocol, and returns an outcome for each.
func (c *Coordinator) Leave(ctx context.Context, groupID string, ids []group.Identity) ([]error, error) {
	var outcomes []error
	err := c.changeMembers(ctx, groupID, func(s *shard) (queuedWrite, error) {
		e := s.groups[groupID]
		if e == nil {
			outcomes = slices.Repeat([]error{group.ErrUnknownMember}, len(ids))
			return queuedWrite{}, nil
		}
		outcomes = e.machine.Leave(time.Now(), ids)
		return s.afterChange(e), nil
	})
	return outcomes, err
}

// ConsumerHeartbeat serves a member of a consumer-protocol group. An empty classic group changes to that protocol when
// such a member joins.
func (c *Coordinator) ConsumerHeartbeat(
	ctx context.Context, groupID string, h consumer.Heartbeat,
) (consumer.Result, error) {
	if err := h.Validate(); err != nil {
		return consumer.Result{}, err
	}
	if err := c.admitMember(ctx, h.Bytes(), h.Epoch == consumer.JoinEpoch); err != nil {
		return consumer.Result{}, err
	}
	var result consumer.Result
	err := c.changeMembers(ctx, groupID, func(s *shard) (queuedWrite, error) {
		g, err := c.consumerGroup(s, groupID, h.Epoch == consumer.JoinEpoch)
		if err != nil {
			return queuedWrite{}, err
		}
		if result, err = g.Heartbeat(time.Now(), c.topicSet(), h); err != nil {
			return queuedWrite{}, err
		}
		return s.afterChange(s.install(groupID, g)), nil
	})
	return result, err
}

func (c *Coordinator) consumerGroup(s *shard, groupID string, joining bool) (*consumer.Group, error) {
	m := s.machine(groupID)
	if g, ok := m.(*consumer.Group); ok {
		return g, nil
	}
	if m != nil && m.State() != group.Empty {
		return nil, fmt.Errorf("%w: it has members of the classic protocol, and can change only when empty",
			group.ErrNotFound)
	}
	if !joining {
		return nil, group.ErrNotFound
	}
	return consumer.New(c.config.Settings), s.checkGroupLimit(groupID)
}

// AwaitServing returns once this broker serves the group, or says why it does not. A request that follows reaches the
// group without waiting for its shard to load.
func (c *Coordinator) AwaitServing(ctx context.Context, groupID string) error {
	return c.changeMembers(ctx, groupID, func(*shard) (queuedWrite, error) { return queuedWrite{}, nil })
}
