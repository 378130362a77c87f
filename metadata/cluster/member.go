// Package cluster makes a broker's session a member of the cluster. Start with Member, which renews the lease, fences
// the brokers that have died or whose leases have run out, and keeps a View of the cluster up to date. Two types are
// built on it: a Balancer moves leaderships to where placement wants them, and an Admin changes topics, users and ACLs.
//
// docs/internals/architecture.md explains sessions and leaders.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// errStopped means that the member no longer follows the cluster.
var errStopped = errors.New("the broker's session has ended")

const (
	pollInterval = 250 * time.Millisecond
	readTimeout  = 5 * time.Second
)

// Member keeps one session's lease, and its view of the cluster.
type Member struct {
	session *metadata.Session
	layout  metadata.LayoutStore
	access  metadata.AccessStore
	log     *slog.Logger
	// Postgres logs an outage of the database once, however many parts of the broker report it.
	Postgres *outage.Reporter
	// OnFence is called for each session that this one fences. Set it before Run.
	OnFence func()

	// renewedAt is when the last successful renewal was sent, so a lease counted from it never ends later than the
	// database's. recoveredAt is when the last outage of Postgres ended. Each is the zero time until there is one.
	renewedAt, recoveredAt atomic.Pointer[time.Time]
	// lapses passes the renewals that found other leases lapsed to fenceLapsed, whenever that is not busy.
	lapses       chan model.Renewal
	inlineDemand atomic.Int64
	nodeID       atomic.Int32

	watchedPeers atomic.Int32
	// suspects maps each session whose standing connection has just broken to a channel, which closes when the broker
	// has been replaced or is left to its lease.
	suspects sync.Map

	view    atomic.Pointer[View]
	changed wake.Broadcast
	readNow wake.Signal
	stopped chan struct{}
	// nextRead is the read of the layout that has not begun yet.
	nextRead atomic.Pointer[layoutRead]
}

// layoutRead is one read of the layout, which any number of callers can wait for.
type layoutRead struct {
	done chan struct{}
	view *View
	err  error
}

// NewMember returns a member that does nothing until Run.
func NewMember(
	session *metadata.Session, layout metadata.LayoutStore, access metadata.AccessStore, log *slog.Logger,
) *Member {
	m := &Member{
		session:  session,
		layout:   layout,
		access:   access,
		log:      log,
		Postgres: outage.NewReporter(log, "postgres"),
		OnFence:  func() {},
		lapses:   make(chan model.Renewal),
		readNow:  wake.NewSignal(),
		stopped:  make(chan struct{}),
	}
	m.renewedAt.Store(new(time.Time))
	m.recoveredAt.Store(new(time.Time))
	m.view.Store(emptyView())
	m.nextRead.Store(&layoutRead{done: make(chan struct{})})
	return m
}

// Run keeps the lease and the view until ctx ends. It returns model.ErrFenced if the session is fenced.
func (m *Member) Run(ctx context.Context) error {
	defer close(m.stopped)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return m.keepLease(ctx) })
	g.Go(func() error { m.fenceLapsed(ctx); return nil })
	g.Go(func() error { return m.followLayout(ctx) })
	g.Go(func() error { m.layout.ListenForChanges(ctx, m.readNow.Notify); return nil })
	return g.Wait()
}

// Join makes the running member a broker, with a node id. If this broker was killed a moment ago, it first sees its
// earlier session fenced. The broker then keeps its node id, and clients never see two ids at one address.
func (m *Member) Join(ctx context.Context) error {
	if err := m.awaitPredecessors(ctx); err != nil {
		return err
	}
	nodeID, err := m.session.Join(ctx)
	if err != nil {
		return err
	}
	m.nodeID.Store(nodeID)
	_, err = m.Refresh(ctx)
	return err
}

// awaitPredecessors fences the earlier sessions of this broker that are clearly dead, and waits out the leases of the
// rest.
func (m *Member) awaitPredecessors(ctx context.Context) error {
	first, err := m.session.Predecessors(ctx)
	if err != nil {
		return err
	}
	if len(first) > 0 {
		m.log.Info("waiting for the session of this broker's last run to end")
	}
	maps.DeleteFunc(first, func(id model.SessionID, _ time.Time) bool { return m.fenceIfDead(ctx, id, signs{}) })
	for waiting := len(first) > 0; waiting; {
		if !wake.Sleep(ctx, m.session.Lease()/checksPerLease) {
			return ctx.Err()
		}
		current, err := m.session.Predecessors(ctx)
		if err != nil {
			return err
		}
		waiting = false
		for id, expires := range current {
			// A session that goes on renewing its lease belongs to another broker, and is not waited for.
			waiting = waiting || !expires.After(first[id].Add(m.session.Lease()/2))
		}
	}
	return nil
}

// ID returns the id of the member's session.
func (m *Member) ID() model.SessionID { return m.session.ID() }

// NodeID returns the broker's Kafka node id, or 0 before Join.
func (m *Member) NodeID() int32 { return m.nodeID.Load() }

// View returns the latest view, which may be a poll or more behind.
func (m *Member) View() *View { return m.view.Load() }

// Watch returns the latest view, and a channel that closes when there is a newer one.
func (m *Member) Watch() (*View, <-chan struct{}) {
	changed := m.changed.Next()
	return m.view.Load(), changed
}

// Refresh returns a view that was read after the call began. Concurrent calls share one read.
//
// It is also how a broker checks that it has not been fenced. If Refresh succeeds, the session still led everything
// that it had not released, at some moment after the call began.
func (m *Member) Refresh(ctx context.Context) (*View, error) {
	read := m.nextRead.Load()
	m.readNow.Notify()
	select {
	case <-read.done:
		return read.view, read.err
	case <-m.stopped:
		return nil, errStopped
	case <-ctx.Done():
		return nil, fmt.Errorf("read the cluster's layout: %w", ctx.Err())
	}
}

// await returns once done holds for the latest view.
func (m *Member) await(ctx context.Context, done func(*View) bool) error {
	for {
		view, changed := m.Watch()
		if done(view) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Follow calls apply with the latest view, and again after each change of it, until ctx ends. If apply fails, it is
// called again after retry.
func (m *Member) Follow(ctx context.Context, retry time.Duration, apply func(context.Context, *View) error) {
	for ctx.Err() == nil {
		view, changed := m.Watch()
		if apply(ctx, view) != nil {
			wake.Sleep(ctx, retry)
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// followLayout reads the layout at each poll, and sooner when it is asked to.
func (m *Member) followLayout(ctx context.Context) error {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-poll.C:
		case <-m.readNow:
		}
		read := m.nextRead.Swap(&layoutRead{done: make(chan struct{})})
		read.view, read.err = m.readLayout(ctx)
		close(read.done)
		if errors.Is(read.err, model.ErrFenced) {
			return read.err
		}
	}
}

func (m *Member) readLayout(ctx context.Context) (*View, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	joined := m.NodeID() != 0
	old := m.View()
	change, err := m.layout.Read(ctx, old.version)
	if err != nil {
		return nil, err
	}
	if change.Version < old.version {
		// The database has gone back in time. A new session finds out what it has lost.
		return nil, model.ErrFenced
	}
	view, changed := old.apply(change)
	if joined && view.Broker(m.ID()) == nil {
		return nil, model.ErrFenced
	}
	if view.accessVersion != old.accessVersion {
		// This may read a later version than the view says, which at worst costs one more read.
		state, err := m.access.Read(ctx)
		if err != nil {
			return nil, err
		}
		view.Access = access.NewPolicy(state)
	}
	m.view.Store(view)
	if changed {
		m.changed.Notify()
	}
	return view, nil
}
