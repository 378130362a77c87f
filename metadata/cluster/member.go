// Package cluster makes a session a member of the cluster. It keeps the lease,
// fences the dead, follows the layout, and moves seats to where placement wants
// them. docs/internals/architecture.md explains the model.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

// errStopped means that the member no longer follows the cluster.
var errStopped = errors.New("the broker's session has ended")

const (
	pollInterval = 250 * time.Millisecond
	readTimeout  = 5 * time.Second
)

// Member is one session's part in the cluster.
type Member struct {
	session *metadata.Session
	layout  metadata.LayoutStore
	access  metadata.AccessStore
	log     *slog.Logger
	// Postgres reports the state of the database, once for all who use it.
	Postgres *outage.Reporter
	// OnFence is called for each session that this one fences. Set it before Run.
	OnFence func()

	lease        leaseState
	inlineDemand atomic.Int64
	nodeID       atomic.Int32

	view    atomic.Pointer[View]
	changed wake.Broadcast
	poke    wake.Signal
	stopped chan struct{}

	reads struct {
		sync.Mutex
		// next is the read that has not begun yet.
		next *layoutRead
	}
}

type layoutRead struct {
	done chan struct{}
	view *View
	err  error
}

// NewMember returns a member that does nothing until Run.
func NewMember(session *metadata.Session, layout metadata.LayoutStore, access metadata.AccessStore, log *slog.Logger) *Member {
	m := &Member{
		session:  session,
		layout:   layout,
		access:   access,
		log:      log,
		Postgres: outage.NewReporter(log, "postgres"),
		OnFence:  func() {},
		lease:    leaseState{lapses: make(chan model.Renewal)},
		poke:     wake.NewSignal(),
		stopped:  make(chan struct{}),
	}
	m.view.Store(emptyView())
	m.reads.next = &layoutRead{done: make(chan struct{})}
	return m
}

// Run keeps the lease and the view until ctx ends. It returns
// metadata.ErrFenced if the session is fenced.
func (m *Member) Run(ctx context.Context) error {
	defer close(m.stopped)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return m.keepLease(ctx) })
	g.Go(func() error { m.fenceLapsed(ctx); return nil })
	g.Go(func() error { return m.followLayout(ctx) })
	g.Go(func() error {
		for ctx.Err() == nil {
			// Hints only shorten the poll, which reports any trouble.
			_ = m.layout.ListenForChanges(ctx, m.poke.Notify)
			wake.Sleep(ctx, time.Second)
		}
		return nil
	})
	return g.Wait()
}

// Join makes the running member a broker. It first waits out an earlier session
// in the same place, so that a restarted broker keeps its node id and clients
// never see two ids at one address.
func (m *Member) Join(ctx context.Context) error {
	first, err := m.session.Predecessors(ctx)
	if err != nil {
		return err
	}
	if len(first) > 0 {
		m.log.Info("waiting for the lease of this broker's last run to end")
	}
	for waiting := len(first) > 0; waiting; {
		if !wake.Sleep(ctx, m.session.Lease()/60) {
			return ctx.Err()
		}
		current, err := m.session.Predecessors(ctx)
		if err != nil {
			return err
		}
		waiting = false
		for id, expires := range current {
			// One that renews its lease is another broker, and is alive.
			waiting = waiting || !expires.After(first[id].Add(m.session.Lease()/2))
		}
	}
	nodeID, err := m.session.Join(ctx)
	if err != nil {
		return err
	}
	m.nodeID.Store(nodeID)
	_, err = m.Refresh(ctx)
	return err
}

// Session returns the member's session.
func (m *Member) Session() *metadata.Session { return m.session }

// ID returns the id of the member's session.
func (m *Member) ID() model.SessionID { return m.session.ID() }

// NodeID returns the broker's Kafka node id, or 0 before Join.
func (m *Member) NodeID() int32 { return m.nodeID.Load() }

// View returns the latest view, which may be a poll or more behind.
func (m *Member) View() *View { return m.view.Load() }

// Watch returns the latest view, and a channel that closes when there is a
// newer one.
func (m *Member) Watch() (*View, <-chan struct{}) {
	changed := m.changed.Next()
	return m.view.Load(), changed
}

// Refresh returns a view that was read after the call began. Concurrent calls
// share one read. It is also the ownership check: if it succeeds, the session
// was unfenced, so whatever it has not released was still its own.
func (m *Member) Refresh(ctx context.Context) (*View, error) {
	m.reads.Lock()
	read := m.reads.next
	m.reads.Unlock()
	m.poke.Notify()
	select {
	case <-read.done:
		return read.view, read.err
	case <-m.stopped:
		return nil, errStopped
	case <-ctx.Done():
		return nil, fmt.Errorf("read the cluster's layout: %w", ctx.Err())
	}
}

func (m *Member) followLayout(ctx context.Context) error {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-poll.C:
		case <-m.poke:
		}
		m.reads.Lock()
		read := m.reads.next
		m.reads.next = &layoutRead{done: make(chan struct{})}
		m.reads.Unlock()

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
	if err := m.followAccess(ctx, old, view, change.AccessVersion); err != nil {
		return nil, err
	}
	m.view.Store(view)
	if changed {
		m.changed.Notify()
	}
	return view, nil
}
