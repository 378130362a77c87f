// Package coordinator serves the groups of the shards that this broker leads.
// It is the concurrent shell around the state machines of package group: it
// keeps their time, parks their requests, and stores each change before the
// reply that reveals it.
//
// Lock order: a shard, then the writer.
package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/assignor"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// Conditions that pass. The client should look for the coordinator again, or retry.
var (
	ErrNotCoordinator = errors.New("this broker does not coordinate the group")
	ErrLoading        = errors.New("the group is being loaded")
	// errUnavailable leaves open whether a write will happen.
	errUnavailable = errors.New("the group's state cannot be read or stored at present")
)

// ErrTooManyGroups refuses a new group in a shard that has maxGroupsPerShard.
var ErrTooManyGroups = errors.New("the cluster has too many groups")

// maxGroupsPerShard bounds the groups that have, or have had, members.
const maxGroupsPerShard = 4096

const (
	// patience is how long a request waits for Postgres.
	patience         = 5 * time.Second
	statementTimeout = 30 * time.Second
	retryInterval    = 100 * time.Millisecond
)

// Config sets a coordinator's timings and limits.
type Config struct {
	group.Settings
	// OffsetRetention is how long offsets outlive their use.
	OffsetRetention time.Duration
	// ExpiryInterval is how often old offsets and unused groups are removed.
	ExpiryInterval time.Duration
	// MaxOffsetBytes bounds the cluster's offsets, as metadata.OffsetBytes counts
	// them. It keeps the catalog well within the size that a restore reads.
	MaxOffsetBytes int64
	// MaxGroupStateBytes bounds the members of all the cluster's groups together.
	MaxGroupStateBytes int64
}

// DefaultConfig returns Kafka's timings, but see group.DefaultSettings.
func DefaultConfig() Config {
	return Config{
		Settings: group.DefaultSettings(), OffsetRetention: 7 * 24 * time.Hour, ExpiryInterval: 10 * time.Minute,
		MaxOffsetBytes: 256 << 20, MaxGroupStateBytes: 128 << 20,
	}
}

// Coordinator is one session's group coordinator.
type Coordinator struct {
	config  Config
	member  *cluster.Member
	groups  metadata.GroupStore
	offsets metadata.OffsetStore
	log     *slog.Logger

	shards [model.GroupShards]shard
	loaded wake.Broadcast
	writer *writer
	topics atomic.Pointer[versionedCatalog]

	offsetUsage offsetUsage
	remoteUsage remoteUsage
}

// New returns a coordinator that serves nothing until Run.
func New(member *cluster.Member, groups metadata.GroupStore, offsets metadata.OffsetStore, config Config, log *slog.Logger) *Coordinator {
	c := &Coordinator{config: config, member: member, groups: groups, offsets: offsets, log: log}
	c.writer = newWriter(groups, member.Postgres)
	c.offsetUsage.turn = make(chan struct{}, 1)
	for i := range c.shards {
		c.shards[i].writer = c.writer
		c.shards[i].releasedEpoch = -1
	}
	return c
}

// Run serves the shards that the member's view gives it, until ctx ends.
func (c *Coordinator) Run(ctx context.Context) {
	var loops sync.WaitGroup
	for _, loop := range []func(context.Context){c.writer.run, c.followView, c.keepTime, c.expireOffsets} {
		loops.Go(func() { loop(ctx) })
	}
	loops.Wait()
	for i := range c.shards {
		c.shards[i].release(c.member.View().Shards[i].Epoch)
	}
}

// Release implements cluster.Releaser.
func (c *Coordinator) Release(ctx context.Context, seats []model.Leadership) error {
	for _, seat := range seats {
		c.shards[seat.ID].release(seat.Epoch)
	}
	c.loaded.Notify()
	return c.writer.drain(ctx)
}

func (c *Coordinator) followView(ctx context.Context) {
	for ctx.Err() == nil {
		view, changed := c.member.Watch()
		if err := c.loadShards(ctx, view); err != nil {
			c.member.Postgres.Failed(err)
			wake.Sleep(ctx, retryInterval)
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (c *Coordinator) loadShards(ctx context.Context, view *cluster.View) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	for id, seat := range view.Shards {
		s := &c.shards[id]
		if seat.Leader != c.member.ID() {
			s.release(seat.Epoch)
			continue
		}
		if !s.awaits(seat) {
			continue
		}
		stored, err := c.groups.LoadShard(ctx, seat.ID)
		if err != nil {
			return err
		}
		machines := make(map[string]machine, len(stored))
		for _, g := range stored {
			machines[g.ID] = c.restore(g)
		}
		s.serve(seat, machines)
		c.loaded.Notify()
	}
	return nil
}

// lock returns the group's shard, locked. A client may know of a move before
// this broker does, so it looks at Postgres, and waits out a load, before it refuses.
func (c *Coordinator) lock(ctx context.Context, groupID string) (*shard, error) {
	switch {
	case len(groupID) > group.MaxIDBytes:
		return nil, group.ErrInvalidID
	case !c.member.Leased():
		return nil, ErrNotCoordinator
	case c.writer.backlogged():
		return nil, errUnavailable
	}
	id := model.ShardOf(groupID)
	s := &c.shards[id]
	if s.lockIfServing() {
		return s, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	view, err := c.member.Refresh(ctx)
	if err != nil || view.Shards[id].Leader != c.member.ID() {
		return nil, ErrNotCoordinator
	}
	for {
		loaded := c.loaded.Next()
		coming := s.awaits(view.Shards[id])
		if s.lockIfServing() {
			return s, nil
		}
		if !coming {
			return nil, ErrNotCoordinator
		}
		select {
		case <-loaded:
		case <-ctx.Done():
			return nil, ErrLoading
		}
	}
}

// change runs f with the group's shard locked, and then waits for the write that f returns.
func (c *Coordinator) change(ctx context.Context, groupID string, f func(*shard) (receipt, error)) error {
	s, err := c.lock(ctx, groupID)
	if err != nil {
		return err
	}
	written, err := func() (receipt, error) {
		defer s.mu.Unlock()
		return f(s)
	}()
	if err != nil {
		return err
	}
	return written.wait(ctx)
}

type versionedCatalog struct {
	consumer.Catalog
	version int64
}

// catalog returns the view's topics, as the same value for as long as they stand.
func (c *Coordinator) catalog() *consumer.Catalog {
	view := c.member.View()
	cached := c.topics.Load()
	if cached == nil || cached.version < view.Version() {
		cached = &versionedCatalog{version: view.Version()}
		cached.Topics = make(map[string]assignor.Topic, len(view.Topics()))
		for _, t := range view.Topics() {
			cached.Topics[t.Name] = assignor.Topic{ID: t.ID, Partitions: int32(len(t.Partitions))}
		}
		c.topics.Store(cached)
	}
	return &cached.Catalog
}
