package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

// Releaser serves the seats of one kind that the view gives to this session. It
// learns of them by itself, through Watch and Refresh.
type Releaser interface {
	// Release stops serving the seats for good at their present epoch, whether
	// or not they were loaded, and returns once all their writes have committed.
	// It fails only when the session is ending.
	Release(ctx context.Context, seats []model.Leadership) error
}

const (
	sweepRetry  = 250 * time.Millisecond
	moveTimeout = 10 * time.Second
)

// Balancer moves the seats of one kind to where placement wants them: it claims
// this session's share of those without a leader, and hands over its own surplus.
type Balancer struct {
	member   *Member
	releaser Releaser
	// seats returns the live seats in families, and those of deleted topics.
	seats func(*View) (families [][]model.Leadership, deleted []model.Leadership)
	move  func(context.Context, []model.Move) error
}

// NewPartitionBalancer returns the sweeper of partitions.
func NewPartitionBalancer(m *Member, leaders metadata.LeaderStore, releaser Releaser) *Balancer {
	return &Balancer{member: m, releaser: releaser, move: leaders.MovePartitions, seats: func(v *View) ([][]model.Leadership, []model.Leadership) {
		var deleted []model.Leadership
		for t := range maps.Values(v.byID) {
			for i := 0; t.Deleted && i < len(t.Partitions); i++ {
				deleted = append(deleted, t.Partitions[i].Leadership)
			}
		}
		return v.partitionSeats(), deleted
	}}
}

// NewShardBalancer returns the sweeper of group shards.
func NewShardBalancer(m *Member, leaders metadata.LeaderStore, releaser Releaser) *Balancer {
	return &Balancer{member: m, releaser: releaser, move: leaders.MoveShards, seats: func(v *View) ([][]model.Leadership, []model.Leadership) {
		return [][]model.Leadership{v.Shards}, nil
	}}
}

// Run sweeps after each change of the view, until ctx ends. A hand-over waits
// for a checkpoint, so claims and deletions do not queue behind it.
func (s *Balancer) Run(ctx context.Context) {
	var loops sync.WaitGroup
	for _, pass := range []func(context.Context, *View) error{s.claim, s.handOver, s.dropDeleted} {
		loops.Go(func() {
			for ctx.Err() == nil {
				view, changed := s.member.Watch()
				if err := pass(ctx, view); err != nil {
					wake.Sleep(ctx, sweepRetry)
					continue
				}
				select {
				case <-changed:
				case <-ctx.Done():
				}
			}
		})
	}
	loops.Wait()
}

// plan returns placement's moves for the seats whose leader passes from.
func (s *Balancer) plan(view *View, from func(leader model.SessionID) bool) []model.Move {
	families, _ := s.seats(view)
	chosen := map[int64]bool{}
	for _, family := range families {
		for _, seat := range family {
			if from(seat.Leader) {
				chosen[seat.ID] = true
			}
		}
	}
	if len(chosen) == 0 {
		return nil
	}
	return slices.DeleteFunc(place(view.staying(), families), func(m model.Move) bool { return !chosen[m.ID] })
}

// claim places every seat without a leader, on other brokers too: they plan
// alike, and whoever comes second changes nothing.
func (s *Balancer) claim(ctx context.Context, view *View) error {
	moves := s.plan(view, func(leader model.SessionID) bool { return view.Broker(leader) == nil })
	if len(moves) == 0 {
		return nil
	}
	return s.apply(ctx, moves)
}

func (s *Balancer) handOver(ctx context.Context, view *View) error {
	moves := s.plan(view, func(leader model.SessionID) bool { return leader == s.member.ID() })
	// Seats given to a broker that may be dead would stall until it is fenced.
	moves = slices.DeleteFunc(moves, func(m model.Move) bool { return view.Broker(m.To).Lapsed })
	return s.release(ctx, moves)
}

func (s *Balancer) dropDeleted(ctx context.Context, view *View) error {
	_, deleted := s.seats(view)
	var moves []model.Move
	for _, seat := range deleted {
		if seat.Leader == s.member.ID() {
			moves = append(moves, model.Move{ID: seat.ID, Epoch: seat.Epoch})
		}
	}
	return s.release(ctx, moves)
}

func (s *Balancer) release(ctx context.Context, moves []model.Move) error {
	if len(moves) == 0 {
		return nil
	}
	seats := make([]model.Leadership, len(moves))
	for i, m := range moves {
		seats[i] = model.Leadership{ID: m.ID, Leader: s.member.ID(), Epoch: m.Epoch}
	}
	if err := s.releaser.Release(ctx, seats); err != nil {
		return err
	}
	// Nobody serves the seats now, so the move must happen whatever the plan
	// has become. A target that has gone meanwhile leaves them to be claimed.
	for s.apply(ctx, moves) != nil {
		if !wake.Sleep(ctx, sweepRetry) {
			return ctx.Err()
		}
	}
	return nil
}

func (s *Balancer) apply(ctx context.Context, moves []model.Move) error {
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	if err := s.move(ctx, moves); err != nil {
		s.member.Postgres.Failed(err)
		return err
	}
	_, err := s.member.Refresh(ctx)
	return err
}

// AwaitPlaced returns once every seat has a leader.
func (s *Balancer) AwaitPlaced(ctx context.Context) error {
	return s.await(ctx, func(view *View, seat model.Leadership) bool { return view.Broker(seat.Leader) == nil })
}

// AwaitHandedOver returns once the draining session leads nothing, or no broker
// is left to take its seats.
func (s *Balancer) AwaitHandedOver(ctx context.Context) error {
	return s.await(ctx, func(view *View, seat model.Leadership) bool {
		return seat.Leader == s.member.ID() && len(view.staying()) > 0
	})
}

func (s *Balancer) await(ctx context.Context, pending func(*View, model.Leadership) bool) error {
	for {
		view, changed := s.member.Watch()
		families, _ := s.seats(view)
		if !slices.ContainsFunc(slices.Concat(families...), func(seat model.Leadership) bool { return pending(view, seat) }) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
