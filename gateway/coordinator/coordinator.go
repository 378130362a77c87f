// Package coordinator is the group coordinator. It serves the consumer groups of the group shards that this broker
// leads.
//
// The rules of the two group protocols are the pure state machines under package group. This package adds time,
// concurrency and storage: it applies their timeouts, holds the requests that must wait for other members, and stores
// each change in Postgres before any reply reveals it. Start with members.go and offsets.go, which have the requests,
// and then shard.go and writer.go.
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

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/assignor"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// These errors are temporary. The client should look for the coordinator again, or retry.
var (
	ErrNotCoordinator = errors.New("this broker does not coordinate the group")
	ErrLoading        = errors.New("the group is being loaded")
	// errUnavailable does not say whether the request's write will happen.
	errUnavailable = errors.New("the group's state cannot be read or stored at present")
)

// ErrTooManyGroups refuses a new group in a shard that has maxGroupsPerShard.
var ErrTooManyGroups = errors.New("the cluster has too many groups")

// maxGroupsPerShard bounds the groups that have, or have had, members.
const maxGroupsPerShard = 4096

const (
	// requestTimeout is how long a request waits for Postgres.
	requestTimeout   = 5 * time.Second
	statementTimeout = 30 * time.Second
	retryInterval    = 100 * time.Millisecond
)

// Config sets a coordinator's timings and limits.
type Config struct {
	group.Settings
	// OffsetRetention is how long an offset is kept after its group has stopped using it.
	OffsetRetention time.Duration
	// ExpiryInterval is how often old offsets and unused groups are removed.
	ExpiryInterval time.Duration
	// MaxOffsetBytes bounds the cluster's offsets, as model.OffsetBytes counts them. It keeps the catalog well within
	// the size that a restore reads.
	MaxOffsetBytes int64
	// MaxGroupStateBytes bounds the members of all the cluster's groups together.
	MaxGroupStateBytes int64
}

// DefaultConfig returns Kafka's timings, except where group.DefaultSettings says otherwise.
func DefaultConfig() Config {
	return Config{
		Settings:           group.DefaultSettings(),
		OffsetRetention:    7 * 24 * time.Hour,
		ExpiryInterval:     10 * time.Minute,
		MaxOffsetBytes:     256 << 20,
		MaxGroupStateBytes: memory.GroupState,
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
	// loaded is notified whenever a shard has been loaded or released.
	loaded wake.Broadcast
	writer *writer
	topics atomic.Pointer[versionedTopics]

	offsetUsage offsetUsage
	remoteUsage remoteUsage
}

// New returns a coordinator that serves nothing until Run.
func New(
	member *cluster.Member, groups metadata.GroupStore, offsets metadata.OffsetStore, config Config, log *slog.Logger,
) *Coordinator {
	c := &Coordinator{config: config, member: member, groups: groups, offsets: offsets, log: log}
	c.writer = newWriter(groups, member.Postgres)
	c.offsetUsage.lock = make(chan struct{}, 1)
	for i := range c.shards {
		c.shards[i].writer = c.writer
		c.shards[i].releasedEpoch = -1
	}
	return c
}

// Run serves the shards that the member's view gives it, until ctx ends.
func (c *Coordinator) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { c.writer.run(ctx) })
	loops.Go(func() { c.member.Follow(ctx, retryInterval, c.loadShards) })
	loops.Go(func() { c.applyTimeouts(ctx) })
	loops.Go(func() { c.expireOffsets(ctx) })
	loops.Wait()
	for i := range c.shards {
		c.shards[i].release(c.member.View().Shards[i].Epoch)
	}
}

// Release implements cluster.Releaser.
func (c *Coordinator) Release(ctx context.Context, leaderships []model.Leadership) error {
	for _, leadership := range leaderships {
		c.shards[leadership.ID].release(leadership.Epoch)
	}
	c.loaded.Notify()
	return c.writer.awaitQueued(ctx)
}

// loadShards loads the shards that the view has newly given to this broker, and stops serving those that it gives to
// others.
func (c *Coordinator) loadShards(ctx context.Context, view *cluster.View) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	for id, leadership := range view.Shards {
		s := &c.shards[id]
		if leadership.Leader != c.member.ID() {
			s.release(leadership.Epoch)
			continue
		}
		if !s.needsLoad(leadership) {
			continue
		}
		stored, err := c.groups.LoadShard(ctx, leadership.ID)
		if err != nil {
			c.member.Postgres.Failed(err)
			return err
		}
		machines := make(map[string]machine, len(stored))
		for _, g := range stored {
			machines[g.ID] = c.restore(g)
		}
		s.serve(leadership, machines)
		c.loaded.Notify()
	}
	return nil
}

// lock returns the group's shard, locked, or the reason why this broker does not serve it. A client may learn of a move
// before this broker does. So before it refuses, lock refreshes the view, and waits for the shard if that is being
// loaded.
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
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	view, err := c.member.Refresh(ctx)
	if err != nil || view.Shards[id].Leader != c.member.ID() {
		return nil, ErrNotCoordinator
	}
	for {
		loaded := c.loaded.Next()
		coming := s.needsLoad(view.Shards[id])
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
func (c *Coordinator) change(ctx context.Context, groupID string, f func(*shard) (queuedWrite, error)) error {
	s, err := c.lock(ctx, groupID)
	if err != nil {
		return err
	}
	written, err := func() (queuedWrite, error) {
		defer s.mu.Unlock()
		return f(s)
	}()
	if err != nil {
		return err
	}
	return written.wait(ctx)
}

// versionedTopics is the topics of the view with that version.
type versionedTopics struct {
	consumer.TopicSet
	version int64
}

// topicSet returns the view's topics. It returns the same pointer until the view's version changes, which is how groups
// know that they need not look at the topics again.
func (c *Coordinator) topicSet() *consumer.TopicSet {
	view := c.member.View()
	cached := c.topics.Load()
	if cached == nil || cached.version < view.Version() {
		cached = &versionedTopics{version: view.Version()}
		cached.Topics = make(map[string]assignor.Topic, len(view.Topics()))
		for _, t := range view.Topics() {
			cached.Topics[t.Name] = assignor.Topic{ID: t.ID, Partitions: int32(len(t.Partitions))}
		}
		c.topics.Store(cached)
	}
	return &cached.TopicSet
}
