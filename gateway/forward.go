package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/gateway/peer"
	"github.com/varvelog/varve/metadata/model"
)

// Behind one address a client cannot choose its broker, so a request that
// another must answer is passed to it whole: one hop, on a stream that belongs
// to the client's connection.

const (
	peerOpenTimeout   = time.Second
	peerAcceptTimeout = 5 * time.Second
	// A peer that could not be reached is left alone for this long.
	peerRetryPause = 250 * time.Millisecond
)

var errPeerLost = errors.New("the stream to a peer broke with a request in flight")

// ServePeer serves a connection to the peer listener, as ServeClient does.
func (s *Server) ServePeer(ctx context.Context, socket net.Conn) {
	_ = socket.SetDeadline(time.Now().Add(peerAcceptTimeout))
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	var hello peer.Hello
	stream, secret, err := s.encryptPeer(socket, s.security.PeerTLS != nil, s.security.PeerTLS)
	if err == nil {
		hello, err = peer.Accept(stream, secret, s.member.ID())
	}
	stop()
	if errors.Is(err, peer.ErrRefused) {
		s.logger.Warn("closed a connection to the peer listener", "client", socket.RemoteAddr().String(), "cause", err)
	}
	if err == nil {
		s.serve(ctx, stream, &client{listener: hello.Listener, host: hello.Host, principal: cmp.Or(hello.Principal, anonymous), forwarded: true})
	}
}

// encryptPeer is peer.Encrypt if the listening end speaks TLS.
func (s *Server) encryptPeer(socket net.Conn, withTLS bool, asServer *tls.Config) (_ net.Conn, secret []byte, _ error) {
	if !withTLS {
		return socket, s.identity.PeerSecret, nil
	}
	return peer.Encrypt(socket, asServer, s.identity.PeerSecret)
}

// forwardTarget returns the broker to pass req to, or nil to answer it here.
// With an address of its own, the owner is left for the client to find.
func (s *Server) forwardTarget(c *client, a *api, req kmsg.Request) *model.Broker {
	if c.forwarded || !s.member.Leased() {
		return nil
	}
	view := s.member.View()
	var owner *model.Broker
	if a.owner != nil {
		owner = view.Broker(a.owner(view, req))
	} else if slices.Contains(listAPIs, a.key) {
		owner = s.roundKeeper(view, c)
	}
	if owner == nil || owner.Session == s.member.ID() || !s.sharesAddress(view, c, owner) {
		return nil
	}
	return owner
}

// forwarder is one connection's streams. Only its reader may call its methods.
type forwarder struct {
	server *Server
	client *client
	// hangUp closes the client's connection.
	hangUp   func()
	streams  map[model.SessionID]*stream
	watchers sync.WaitGroup
}

// stream reads each answer's length as soon as it comes, which is also how it
// learns that the peer has closed.
type stream struct {
	socket  net.Conn
	sizes   chan int32
	relayed chan struct{}
	broken  chan struct{}
	// unanswered says that the stream has carried a request with acks=0.
	unanswered atomic.Bool
}

// forward returns nil if the peer cannot be reached. The request is then
// refused here, as one that reached the wrong broker.
func (f *forwarder) forward(ctx context.Context, to *model.Broker, frame []byte, req kmsg.Request) finisher {
	st := f.streamTo(ctx, to)
	if st == nil {
		return nil
	}
	produce, _ := req.(*kmsg.ProduceRequest)
	answered := produce == nil || produce.Acks != 0
	if !answered {
		st.unanswered.Store(true)
	}
	_ = st.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
	// The frame stays in our memory until the peer reads it. A peer that waits for
	// storage reads on within that timeout, so only a longer pause is a stall: the
	// peer has then muted the stream, and the client has gone on sending.
	err := writePaced(st.socket, net.Buffers{frame}, len(frame), &f.client.tenant.Reading, storageTimeout)
	return func(ctx context.Context) (reply, error) {
		if err != nil {
			return reply{}, fmt.Errorf("%w: %w", errPeerLost, err)
		}
		if !answered {
			return reply{}, nil
		}
		select {
		case size := <-st.sizes:
			return reply{
				buffers: net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(size))},
				relay:   &io.LimitedReader{R: st.socket, N: int64(size)},
				written: func() { st.relayed <- struct{}{} },
			}, nil
		case <-st.broken:
			return reply{}, errPeerLost
		case <-ctx.Done():
			return reply{}, ctx.Err()
		}
	}
}

// endRequests tells the peers that the client will send no more, so that they end
// its waiting requests as they would for a client of their own.
func (f *forwarder) endRequests() {
	for _, st := range f.streams {
		// The end of a stream with acks=0 would be taken for a refusal.
		if half, ok := st.socket.(interface{ CloseWrite() error }); ok && !st.unanswered.Load() {
			_ = half.CloseWrite()
		}
	}
}

func (f *forwarder) streamTo(ctx context.Context, to *model.Broker) *stream {
	if st := f.streams[to.Session]; st != nil {
		select {
		case <-st.broken:
			delete(f.streams, to.Session)
		default:
			return st
		}
	}
	socket, err := f.server.dialPeer(ctx, to, f.client)
	if err != nil {
		return nil
	}
	st := &stream{socket: socket, sizes: make(chan int32), relayed: make(chan struct{}, 1), broken: make(chan struct{})}
	f.streams[to.Session] = st
	f.watchers.Go(func() {
		st.readSizes(ctx)
		close(st.broken)
		// Closing is all that a broker can say about a batch with acks=0.
		if st.unanswered.Load() {
			f.hangUp()
		}
	})
	f.watchers.Go(func() {
		defer memory.CountConnection()()
		defer func() { _ = socket.Close() }()
		f.server.awaitFenced(ctx, to.Session, st.broken)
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

// awaitFenced also returns when ctx ends or broken closes.
func (s *Server) awaitFenced(ctx context.Context, session model.SessionID, broken <-chan struct{}) {
	for {
		view, changed := s.member.Watch()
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

func (s *Server) dialPeer(ctx context.Context, to *model.Broker, c *client) (net.Conn, error) {
	failedAt, failing := s.unreachable.Get(to.Session)
	if failing && time.Since(failedAt) < peerRetryPause {
		return nil, errPeerLost
	}
	deadline := time.Now().Add(peerOpenTimeout)
	socket, err := (&net.Dialer{Deadline: deadline}).DialContext(ctx, "tcp", to.PeerAddress)
	if err == nil {
		_ = socket.SetDeadline(deadline)
		hello := peer.Hello{To: to.Session, Listener: max(0, s.listenerOf(to, c)), Host: c.host, Principal: c.principal}
		var secret []byte
		if socket, secret, err = s.encryptPeer(socket, s.speaksTLS(to), nil); err == nil {
			err = peer.Open(socket, secret, hello)
		}
		if err != nil {
			_ = socket.Close()
		}
	}
	if err != nil {
		if ctx.Err() == nil {
			// Many connections may fail together, and one of them says so.
			known, _ := s.unreachable.ContainsOrAdd(to.Session, time.Now())
			s.unreachable.Add(to.Session, time.Now())
			if !known {
				s.logger.Warn("cannot reach a peer; if it is running, check its --peer-listen and --peer-advertise",
					"node", to.NodeID, "peer_address", to.PeerAddress, "error", err)
			}
		}
		return nil, err
	}
	s.unreachable.Remove(to.Session)
	return socket, socket.SetDeadline(time.Time{})
}
