package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/internal/bufpool"
	"github.com/varvelog/varve/metadata"
)

// errRefused marks a cause for closing a connection that is worth a log line.
var errRefused = errors.New("refused")

var errDraining = errors.New("the broker is stopping")

// lingerTimeout is how long a closing connection waits for the client to read
// its last answers. Closing with unread input would reset it and lose them.
const lingerTimeout = 500 * time.Millisecond

// connection has two goroutines. The reader starts requests in the order of
// their arrival, and the writer finishes and answers them in that order.
type connection struct {
	server *Server
	socket net.Conn
	in     *bufio.Reader
	client *client
	queue  chan finisher
	peers  forwarder
	// exclusive closes when the last request that is not pipelined has finished.
	exclusive chan struct{}
}

// ServeClient serves a connection to the listener at that position until it
// closes, the server drains, or ctx ends.
func (s *Server) ServeClient(ctx context.Context, socket net.Conn, listener int) {
	host, _, _ := net.SplitHostPort(socket.RemoteAddr().String())
	who := &client{listener: listener, host: host}
	if socket = s.admit(ctx, socket, who); socket != nil {
		s.serve(ctx, socket, who)
	}
}

func (s *Server) serve(ctx context.Context, socket net.Conn, who *client) {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	hungUp := make(chan struct{})
	who.hungUp = hungUp
	c := &connection{server: s, socket: socket, in: bufio.NewReader(socket), client: who, queue: make(chan finisher, maxPipelined)}
	c.peers = forwarder{server: s, client: who, hangUp: abort, streams: map[metadata.SessionID]*stream{}}

	var readErr error
	var parts sync.WaitGroup
	parts.Go(func() {
		defer close(c.queue)
		defer close(hungUp)
		readErr = c.readLoop(ctx)
	})
	parts.Go(func() {
		defer func() { _ = socket.Close() }()
		select {
		case <-s.draining:
			_ = socket.SetReadDeadline(time.Now())
			<-ctx.Done()
		case <-ctx.Done():
		}
	})
	writeErr := c.writeLoop(ctx)
	if half, ok := socket.(interface{ CloseWrite() error }); ok && writeErr == nil && s.isDraining() {
		_ = half.CloseWrite()
		_ = socket.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, socket)
	}
	abort()
	parts.Wait()
	c.peers.watchers.Wait()
	if err := errors.Join(readErr, writeErr); errors.Is(err, errRefused) || errors.Is(err, wire.ErrMalformed) {
		s.logger.Warn("closed a connection", "client", socket.RemoteAddr().String(), "cause", err)
	}
}

func (s *Server) isDraining() bool {
	select {
	case <-s.draining:
		return true
	default:
		return false
	}
}

func (c *connection) readLoop(ctx context.Context) error {
	for {
		prefix, err := c.awaitRequest(ctx)
		if err != nil {
			return err
		}
		finish, err := c.readRequest(ctx, prefix)
		if err != nil {
			return err
		}
		select {
		case c.queue <- finish:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := c.continueLogin(ctx); err != nil {
			return err
		}
	}
}

// awaitRequest watches the socket even while a request is parked, so that a
// long poll ends when its client goes.
func (c *connection) awaitRequest(ctx context.Context) (wire.Prefix, error) {
	if err := c.readWithin(idleTimeout); err != nil {
		return wire.Prefix{}, err
	}
	start, err := c.in.Peek(wire.PrefixSize)
	if err != nil {
		return wire.Prefix{}, err
	}
	if c.exclusive != nil {
		select {
		case <-c.exclusive:
			c.exclusive = nil
		case <-ctx.Done():
			return wire.Prefix{}, ctx.Err()
		}
	}
	return wire.ParsePrefix(start), nil
}

// readWithin looks at draining second, so that it never undoes that deadline.
func (c *connection) readWithin(timeout time.Duration) error {
	err := c.socket.SetReadDeadline(time.Now().Add(timeout))
	if c.server.isDraining() {
		return errDraining
	}
	return err
}

// lookUp returns the API that a frame may be read for.
func (s *Server) lookUp(prefix wire.Prefix) (*api, error) {
	a := s.apis[prefix.Key]
	switch {
	case startsTLS(prefix.Size):
		return nil, fmt.Errorf("%w: the client speaks TLS, and this listener does not: set its security.protocol to PLAINTEXT or SASL_PLAINTEXT", errRefused)
	case prefix.Size < wire.PrefixSize-4:
		return nil, fmt.Errorf("%w: its length is %d", wire.ErrMalformed, prefix.Size)
	case a == nil:
		return nil, fmt.Errorf("%w: API key %d is not supported, or this is not a Kafka client", errRefused, prefix.Key)
	case int(prefix.Size) > a.maxBytes:
		return nil, fmt.Errorf("%w: a %s request of %d bytes is over the limit of %d", errRefused, a.key.Name(), prefix.Size, a.maxBytes)
	case a.key != kmsg.ApiVersions && (prefix.Version < 0 || prefix.Version > a.maxVersion):
		return nil, fmt.Errorf("%w: %s version %d is not supported", errRefused, a.key.Name(), prefix.Version)
	}
	return a, nil
}

func (c *connection) readRequest(ctx context.Context, prefix wire.Prefix) (finisher, error) {
	a, err := c.server.lookUp(prefix)
	if err != nil {
		return nil, err
	}
	if err := c.client.maySend(a); err != nil {
		return nil, err
	}
	frame, release, err := c.readFrame(ctx, 4+int(prefix.Size))
	defer release()
	if err != nil {
		return nil, err
	}
	if a.pipelined {
		defer bufpool.Put(frame)
	}
	call := &call{client: c.client, correlationID: prefix.CorrelationID}
	if prefix.Version < 0 || prefix.Version > a.maxVersion {
		return func(context.Context) (reply, error) { return call.reply(unsupportedAPIVersions(a)), nil }, nil
	}

	req := a.key.Request()
	req.SetVersion(prefix.Version)
	var body []byte
	if call.clientID, body, err = wire.SplitRequest(frame, req.IsFlexible()); err != nil {
		return nil, err
	}
	if err := a.decode(req, body); err != nil {
		return nil, fmt.Errorf("%w: %s version %d: %w", wire.ErrMalformed, a.key.Name(), prefix.Version, err)
	}
	var finish finisher
	if owner := c.server.forwardTarget(c.client, a, req); owner != nil {
		finish = c.peers.forward(ctx, owner, frame, req)
	}
	if finish == nil {
		finish = a.start(c.server, ctx, call, req)
	}
	if a.pipelined {
		return finish, nil
	}
	finished := make(chan struct{})
	c.exclusive = finished
	return func(ctx context.Context) (reply, error) {
		defer close(finished)
		return finish(ctx)
	}, nil
}

// readFrame takes a large frame's room all at once, so that half-read frames
// cannot block one another. Call release, even after an error.
func (c *connection) readFrame(ctx context.Context, size int) (frame []byte, release func(), err error) {
	var held int64
	release = func() {
		if held > 0 {
			c.server.frameRoom.Release(held)
		}
	}
	if err := c.readWithin(frameTimeout); err != nil {
		return nil, release, err
	}
	frame, err = wire.ReadFrame(c.in, size, func(bytes int) error {
		if bytes <= smallFrameBytes || held > 0 {
			return nil
		}
		if err := c.server.frameRoom.Acquire(ctx, int64(size)); err != nil {
			return err
		}
		held = int64(size)
		return c.readWithin(frameTimeout)
	})
	return frame, release, err
}

func (c *connection) writeLoop(ctx context.Context) error {
	for finish := range c.queue {
		r, err := finish(ctx)
		if err == nil && len(r.buffers) > 0 {
			_ = c.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
			_, err = r.buffers.WriteTo(c.socket)
		}
		if err == nil && r.relay != nil {
			if _, err = io.Copy(c.socket, r.relay); err == nil && r.relay.N > 0 {
				err = errPeerLost
			}
		}
		if r.written != nil {
			r.written()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
