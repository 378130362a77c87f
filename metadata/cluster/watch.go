package cluster

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

// Each broker keeps a standing connection to every other. Nothing is sent on it. It breaks when the other's process
// ends, which starts the check in death.go.

const (
	firstWatchRetry = 50 * time.Millisecond
	maxWatchRetry   = 10 * time.Second
	// maxFailoverWait is how long a request may wait for a broker that seems dead to be replaced.
	maxFailoverWait = time.Second
)

// PeerDialer opens a connection that a broker holds, without sending anything, for as long as its process runs.
type PeerDialer func(context.Context, *model.Broker) (net.Conn, error)

// WatchPeers keeps a standing connection to each other broker, and fences those that die, until ctx ends.
func (m *Member) WatchPeers(ctx context.Context, dial PeerDialer) {
	var watches sync.WaitGroup
	defer watches.Wait()
	stops := map[model.SessionID]context.CancelFunc{}
	m.Follow(ctx, 0, func(_ context.Context, view *View) error {
		for id, stop := range stops {
			if view.Broker(id) == nil {
				stop()
				delete(stops, id)
			}
		}
		for _, b := range view.Brokers {
			// A broker of the first release would take the connection for an idle client's, and log its timeout.
			if b.Session == m.ID() || b.Settings == nil || stops[b.Session] != nil {
				continue
			}
			listed, stop := context.WithCancel(ctx)
			stops[b.Session] = stop
			watches.Go(func() { m.watchPeer(ctx, listed, &b, dial) })
		}
		return nil
	})
}

// WatchedPeers returns to how many brokers this one has a standing connection.
func (m *Member) WatchedPeers() int { return int(m.watchedPeers.Load()) }

// watchPeer keeps a standing connection to one broker. The context listed ends when that broker leaves the view.
func (m *Member) watchPeer(ctx, listed context.Context, b *model.Broker, dial PeerDialer) {
	for pause := firstWatchRetry; ; pause = min(2*pause, maxWatchRetry) {
		if socket, err := dial(listed, b); err == nil {
			m.holdUntilBroken(listed, socket)
			if listed.Err() == nil {
				m.replaceIfDead(ctx, b)
			}
			pause = firstWatchRetry
		}
		if !wake.Sleep(listed, pause) {
			return
		}
	}
}

func (m *Member) holdUntilBroken(ctx context.Context, socket net.Conn) {
	m.watchedPeers.Add(1)
	defer m.watchedPeers.Add(-1)
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	_, _ = io.Copy(io.Discard, socket)
}

// replaceIfDead follows up a broken connection. AwaitFailover waits for it.
func (m *Member) replaceIfDead(ctx context.Context, b *model.Broker) {
	settled := make(chan struct{})
	m.suspects.Store(b.Session, settled)
	defer close(settled)
	defer m.suspects.Delete(b.Session)
	if !m.fenceIfDead(ctx, b.Session, signs{disconnected: true, refused: m.refuses(ctx, b.PeerAddress)}) {
		return
	}
	m.readNow.Notify()
	ctx, cancel := context.WithTimeout(ctx, maxFailoverWait)
	defer cancel()
	// The balancers do the rest. If they are slow, requests are answered without it.
	_ = m.await(ctx, func(view *View) bool {
		ledByIt := func(l model.Leadership) bool { return l.Leader == b.Session }
		return view.Broker(b.Session) == nil &&
			!slices.ContainsFunc(slices.Concat(append(view.partitionSets(), view.Shards)...), ledByIt)
	})
}

// AwaitFailover waits, for a second at most, while a broker that is needed seems to have died. Afterwards the view
// usually shows who has taken over from it, unless it has proved to be alive.
//
// It is for requests whose answer would send a client to that broker. Such a client would fail there, and pause for
// longer and longer before it asked again.
func (m *Member) AwaitFailover(ctx context.Context, needed func(model.SessionID) bool) {
	deadline := time.Now().Add(maxFailoverWait)
	for id, settled := range m.suspects.Range {
		if needed(id.(model.SessionID)) {
			select {
			case <-settled.(chan struct{}):
			case <-time.After(time.Until(deadline)):
			case <-ctx.Done():
			}
		}
	}
}
