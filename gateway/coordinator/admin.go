package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata/model"
)

// query reads Postgres for a client, and turns a failure into an error that the client can be given.
func query[T any](ctx context.Context, c *Coordinator, read func(context.Context) (T, error)) (T, error) {
	var none T
	if !c.member.Leased() {
		return none, ErrNotCoordinator
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result, err := read(ctx)
	switch {
	case errors.Is(err, model.ErrUnknownGroup):
		return none, group.ErrNotFound
	case err != nil:
		c.member.Postgres.Failed(err)
		return none, errUnavailable
	}
	return result, nil
}

func (c *Coordinator) read(ctx context.Context, groupID string) (model.Group, error) {
	return query(ctx, c, func(ctx context.Context) (model.Group, error) { return c.groups.Read(ctx, groupID) })
}

// inspect calls look with a group: the one in memory if this broker serves it, and otherwise a copy from Postgres.
func (c *Coordinator) inspect(ctx context.Context, groupID string, look func(machine)) error {
	if len(groupID) > group.MaxIDBytes {
		return group.ErrInvalidID
	}
	if c.member.Leased() && c.shards[model.ShardOf(groupID)].show(groupID, look) {
		return nil
	}
	stored, err := c.read(ctx, groupID)
	if err == nil {
		look(c.restore(stored))
	}
	return err
}

// show calls look with the group, under the shard's lock, and reports whether the group is in memory.
func (s *shard) show(groupID string, look func(machine)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.machine(groupID)
	if m != nil {
		look(m)
	}
	return m != nil
}

// Description describes a group. The field for the group's protocol is set, and the other is nil.
type Description struct {
	Classic  *classic.Description
	Consumer *consumer.Description
}

// Describe returns a group's members, or group.ErrNotFound. Any broker can answer.
func (c *Coordinator) Describe(ctx context.Context, groupID string) (Description, error) {
	var d Description
	err := c.inspect(ctx, groupID, func(m machine) {
		switch g := m.(type) {
		case *classic.Group:
			d.Classic = new(g.Describe())
		case *consumer.Group:
			d.Consumer = new(g.Describe())
		}
	})
	return d, err
}

// Summary is one line of the list of groups.
type Summary struct {
	ID           string
	Kind         Kind
	ProtocolType string
	State        group.State
}

// List returns every group of the cluster, in the order of their ids.
func (c *Coordinator) List(ctx context.Context) ([]Summary, error) {
	stored, err := query(ctx, c, c.groups.List)
	summaries := make([]Summary, len(stored))
	for i, g := range stored {
		summaries[i] = Summary{
			ID:           g.ID,
			Kind:         cmp.Or(Kind(g.Kind), Classic),
			ProtocolType: g.ProtocolType,
			State:        cmp.Or(group.State(g.State), group.Empty),
		}
		// Describe answers from memory, which may be ahead of Postgres. The list must agree with it.
		c.shards[model.ShardOf(g.ID)].show(g.ID, func(m machine) {
			summaries[i] = Summary{ID: g.ID, Kind: kindOf(m), ProtocolType: m.ProtocolType(), State: m.State()}
		})
	}
	return summaries, err
}

// Delete removes an empty group and its offsets.
func (c *Coordinator) Delete(ctx context.Context, groupID string) error {
	var inMemory, inPostgres bool
	err := c.change(ctx, groupID, func(s *shard) (queuedWrite, error) {
		if e := s.groups[groupID]; e != nil {
			if state := e.machine.State(); state != group.Empty {
				return queuedWrite{}, fmt.Errorf("%w: it is in state %s", group.ErrNotEmpty, state)
			}
			s.forget(e)
			inMemory = true
		}
		return c.writer.do(s.leadership, func(ctx context.Context, w model.ShardWrite) (err error) {
			inPostgres, err = c.groups.Delete(ctx, w, groupID)
			return err
		}), nil
	})
	if err == nil && !inMemory && !inPostgres {
		return group.ErrNotFound
	}
	return err
}
