package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

const (
	balanceRetry = 250 * time.Millisecond
	moveTimeout  = 10 * time.Second
)

// Releaser is the part of a broker that serves its partitions, or its group shards. It finds out from the view what it
// leads, but is told when to stop.
type Releaser interface {
	// Release stops serving at the given epochs for good, whether or not serving had begun. It returns once all writes
	// made under those leaderships have committed, and fails only when the session is ending.
	Release(ctx context.Context, leaderships []model.Leadership) error
}

// Balancer moves the leaderships of one kind, partitions or group shards, to where placement wants them. Every broker
// runs one of each kind. It finds leaders for whatever has none, and hands over what this broker should no longer lead.
type Balancer struct {
	member   *Member
	releaser Releaser
	// sets returns the leaderships to place, in the sets that place takes.
	sets func(*View) [][]model.Leadership
	move func(context.Context, []model.Move) error
	// passes each look at a view and make one kind of move.
	passes []func(context.Context, *View) error
}

// NewPartitionBalancer returns the balancer of partitions.
func NewPartitionBalancer(member *Member, leaders metadata.LeaderStore, releaser Releaser) *Balancer {
	b := &Balancer{member: member, releaser: releaser, sets: (*View).partitionSets, move: leaders.MovePartitions}
	b.passes = append(b.passes, b.placeLeaderless, b.handOver, b.releaseDeleted, b.raiseEpochs)
	return b
}

// NewShardBalancer returns the balancer of group shards.
func NewShardBalancer(member *Member, leaders metadata.LeaderStore, releaser Releaser) *Balancer {
	sets := func(v *View) [][]model.Leadership { return [][]model.Leadership{v.Shards} }
	b := &Balancer{member: member, releaser: releaser, sets: sets, move: leaders.MoveShards}
	b.passes = append(b.passes, b.placeLeaderless, b.handOver)
	return b
}

// Run makes moves after each change of the view, until ctx ends. Each pass has a goroutine of its own, because a
// handover waits for a checkpoint, and the others must not wait behind it.
func (b *Balancer) Run(ctx context.Context) {
	var loops sync.WaitGroup
	for _, pass := range b.passes {
		loops.Go(func() { b.member.Follow(ctx, balanceRetry, pass) })
	}
	loops.Wait()
}

// plan returns those of placement's moves that take a leadership from a leader which from selects.
func (b *Balancer) plan(view *View, from func(leader model.SessionID) bool) []model.Move {
	sets := b.sets(view)
	chosen := map[int64]bool{}
	for _, set := range sets {
		for _, l := range set {
			if from(l.Leader) {
				chosen[l.ID] = true
			}
		}
	}
	if len(chosen) == 0 {
		return nil
	}
	return slices.DeleteFunc(place(view.eligibleLeaders(), sets), func(m model.Move) bool { return !chosen[m.ID] })
}

// placeLeaderless finds a leader, not necessarily this broker, for everything that has none. All brokers make the same
// plan, and the moves of whoever comes second change nothing.
func (b *Balancer) placeLeaderless(ctx context.Context, view *View) error {
	moves := b.plan(view, func(leader model.SessionID) bool { return view.Broker(leader) == nil })
	if len(moves) == 0 {
		return nil
	}
	return b.apply(ctx, moves)
}

// handOver gives away what this broker leads and placement wants elsewhere.
func (b *Balancer) handOver(ctx context.Context, view *View) error {
	moves := b.plan(view, func(leader model.SessionID) bool { return leader == b.member.ID() })
	// A broker whose lease has lapsed may be dead. What it was given would not be served until it is fenced.
	moves = slices.DeleteFunc(moves, func(m model.Move) bool { return view.Broker(m.To).Lapsed })
	return b.release(ctx, moves)
}

// releaseDeleted gives up the partitions of deleted topics, which frees the topics' names.
func (b *Balancer) releaseDeleted(ctx context.Context, view *View) error {
	var moves []model.Move
	for _, t := range view.byID {
		if !t.Deleted {
			continue
		}
		for _, p := range t.Partitions {
			if p.Leader == b.member.ID() {
				moves = append(moves, model.Move{ID: p.ID, Epoch: p.Epoch})
			}
		}
	}
	return b.release(ctx, moves)
}

// release stops serving what moves give away, and then makes them.
func (b *Balancer) release(ctx context.Context, moves []model.Move) error {
	if len(moves) == 0 {
		return nil
	}
	released := make([]model.Leadership, len(moves))
	for i, m := range moves {
		released[i] = model.Leadership{ID: m.ID, Leader: b.member.ID(), Epoch: m.Epoch}
	}
	if err := b.releaser.Release(ctx, released); err != nil {
		return err
	}
	// Nobody serves them any more, so the moves must be made even if the plan has changed. If a new leader has gone
	// meanwhile, placeLeaderless finds another. Unlike metadata.RepeatUntilKnown, this gives up for no error while the
	// session runs.
	for b.apply(ctx, moves) != nil {
		if !wake.Sleep(ctx, balanceRetry) {
			return ctx.Err()
		}
	}
	return nil
}

// apply makes the moves, and returns once the view shows them.
func (b *Balancer) apply(ctx context.Context, moves []model.Move) error {
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	if err := b.move(ctx, moves); err != nil {
		b.member.Postgres.Failed(err)
		return err
	}
	_, err := b.member.Refresh(ctx)
	return err
}

// AwaitPlaced returns once every partition, or every group shard, has a leader.
func (b *Balancer) AwaitPlaced(ctx context.Context) error {
	return b.awaitNone(ctx, func(view *View, l model.Leadership) bool { return view.Broker(l.Leader) == nil })
}

// AwaitHandedOver returns once the broker, which is shutting down, leads nothing, or no broker is left to take over.
func (b *Balancer) AwaitHandedOver(ctx context.Context) error {
	return b.awaitNone(ctx, func(view *View, l model.Leadership) bool {
		return l.Leader == b.member.ID() && len(view.eligibleLeaders()) > 0
	})
}

func (b *Balancer) awaitNone(ctx context.Context, pending func(*View, model.Leadership) bool) error {
	return b.member.await(ctx, func(view *View) bool {
		all := slices.Concat(b.sets(view)...)
		return !slices.ContainsFunc(all, func(l model.Leadership) bool { return pending(view, l) })
	})
}
