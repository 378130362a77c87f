package forward

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/model"
)

// Streams are the streams to peers that belong to one client connection. Only that connection's reader may call Forward
// and CloseWrite.
type Streams struct {
	peers  *Peers
	client *api.Client
	// hangUp closes the client's connection.
	hangUp   func()
	streams  map[model.SessionID]*stream
	watchers sync.WaitGroup
}

// NewStreams returns a connection's streams, of which none is open yet. hangUp must close that connection.
func (p *Peers) NewStreams(c *api.Client, hangUp func()) *Streams {
	return &Streams{peers: p, client: c, hangUp: hangUp, streams: map[model.SessionID]*stream{}}
}

// stream is a connection to one peer. A goroutine reads the length of each response as soon as it comes, which is also
// how it learns that the peer has closed. The client's writer then copies the response, and signals on relayed.
type stream struct {
	socket  net.Conn
	sizes   chan int32
	relayed chan struct{}
	broken  chan struct{}
	// unanswered says that the stream has carried a request with acks=0.
	unanswered atomic.Bool
	// producing says that its last request was a Produce.
	producing bool
}

// Forward sends a request's frame to a peer, and returns what relays the response. It returns nil if the peer cannot
// be reached. The caller then handles the request itself, which refuses it as one that came to the wrong broker.
func (s *Streams) Forward(ctx context.Context, to *model.Broker, frame []byte, req kmsg.Request) api.Finisher {
	st := s.streamTo(ctx, to)
	if st == nil {
		// If the peer has died, the refusal can then name its successor.
		s.peers.Member.AwaitFailover(ctx, func(id model.SessionID) bool { return id == to.Session })
		return nil
	}
	produce, _ := req.(*kmsg.ProduceRequest)
	st.producing = produce != nil
	answered := produce == nil || produce.Acks != 0
	if !answered {
		st.unanswered.Store(true)
	}
	_ = st.socket.SetWriteDeadline(time.Now().Add(api.WriteTimeout))
	// The frame stays in this broker's memory until the peer reads it. A peer that waits for storage reads again within
	// the storage timeout. A longer pause counts as a stall, because it means that the peer has muted the stream for a
	// quota and the client has kept sending.
	err := s.client.Memory.Reading.Write(st.socket, net.Buffers{frame}, len(frame), api.StorageTimeout)
	return func(ctx context.Context) (api.Reply, error) {
		if err != nil {
			return api.Reply{}, fmt.Errorf("%w: %w", ErrPeerLost, err)
		}
		if !answered {
			return api.Reply{}, nil
		}
		select {
		case size := <-st.sizes:
			return api.Reply{
				Buffers: net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(size))},
				Relay:   &io.LimitedReader{R: st.socket, N: int64(size)},
				Written: func() { st.relayed <- struct{}{} },
			}, nil
		case <-st.broken:
			return api.Reply{}, ErrPeerLost
		case <-ctx.Done():
			return api.Reply{}, ctx.Err()
		}
	}
}

// CloseWrite tells the peers that the client will send no more, so that they end its waiting requests as they would for
// a client of their own.
func (s *Streams) CloseWrite() {
	for _, st := range s.streams {
		// If this broker has only stopped reading, the client still waits, and the peer must not drop its batches.
		if st.producing && s.client.IsDraining() {
			continue
		}
		// The peer would close the stream in turn, and after a request with acks=0 that looks like a refusal.
		if half, ok := st.socket.(interface{ CloseWrite() error }); ok && !st.unanswered.Load() {
			_ = half.CloseWrite()
		}
	}
}

// Wait returns once the streams have closed, which they do when the context that was given to Forward ends.
func (s *Streams) Wait() { s.watchers.Wait() }

// streamTo returns the open stream to a peer, or a new one. It returns nil if the peer cannot be reached.
func (s *Streams) streamTo(ctx context.Context, to *model.Broker) *stream {
	if st := s.streams[to.Session]; st != nil {
		select {
		case <-st.broken:
			delete(s.streams, to.Session)
		default:
			return st
		}
	}
	socket, err := s.peers.DialFor(ctx, to, s.client, "")
	if err != nil {
		return nil
	}
	st := &stream{socket: socket, sizes: make(chan int32), relayed: make(chan struct{}, 1), broken: make(chan struct{})}
	s.streams[to.Session] = st
	s.watchers.Go(func() {
		st.readSizes(ctx)
		close(st.broken)
		// A broker refuses a batch with acks=0 by closing the connection, so the client must see that too.
		if st.unanswered.Load() {
			s.hangUp()
		}
	})
	s.watchers.Go(func() {
		defer memory.CountConnection()()
		defer func() { _ = socket.Close() }()
		s.peers.AwaitFenced(ctx, to.Session, st.broken)
	})
	return st
}

func (st *stream) readSizes(ctx context.Context) {
	for {
		var size int32
		if binary.Read(st.socket, binary.BigEndian, &size) != nil {
			return
		}
		select {
		case st.sizes <- size:
			<-st.relayed
		case <-ctx.Done():
			return
		}
	}
}

// AwaitFenced returns when the session has left the cluster, broken closes, or ctx ends.
func (p *Peers) AwaitFenced(ctx context.Context, session model.SessionID, broken <-chan struct{}) {
	for {
		view, changed := p.Member.Watch()
		if view.Broker(session) == nil {
			return
		}
		select {
		case <-changed:
		case <-broken:
			return
		case <-ctx.Done():
			return
		}
	}
}
