package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/model"
)

// errRefused marks a cause for closing a connection that is worth a log line.
var errRefused = errors.New("refused")

var errDraining = errors.New("the broker is stopping")

// lingerTimeout is how long a closing connection waits for the client to read
// its last answers. Closing with unread input would reset it and lose them.
const lingerTimeout = 500 * time.Millisecond

// readBufferBytes is small because every connection has one. What is larger is read
// straight into its frame.
const readBufferBytes = 2 << 10

// connection has two goroutines. The reader starts requests in the order of
// their arrival, and the writer finishes and answers them in that order.
type connection struct {
	server  *Server
	socket  net.Conn
	in      *bufio.Reader
	client  *client
	queue   *queue
	peers   forwarder
	loginBy time.Time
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
	ctx, end := context.WithCancelCause(ctx)
	abort := func() { end(nil) }
	defer abort()
	defer memory.CountConnection()()
	defer s.watchUser(who, end)()
	who.tenant.Evict = func(cause *limit.Error) { end(cause) }
	hungUp := make(chan struct{})
	who.hungUp, who.serial = hungUp, s.accepted.Add(1)
	c := &connection{server: s, socket: socket, client: who, queue: newQueue()}
	c.in = bufio.NewReaderSize(socket, readBufferBytes)
	c.loginBy = time.Now().Add(s.settings.LoginTimeout)
	defer who.backlog.abandon()
	c.peers = forwarder{server: s, client: who, hangUp: abort, streams: map[model.SessionID]*stream{}}

	var readErr error
	var reader sync.WaitGroup
	reader.Go(func() {
		defer c.queue.close()
		defer close(hungUp)
		defer c.peers.endRequests()
		readErr = c.readLoop(ctx)
	})
	// These take no goroutine until they run, which counts with thousands of connections.
	defer context.AfterFunc(s.draining, func() { _ = socket.SetReadDeadline(time.Now()) })()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	writeErr := c.writeLoop(ctx)
	if half, ok := socket.(interface{ CloseWrite() error }); ok && writeErr == nil && s.isDraining() {
		_ = half.CloseWrite()
		_ = socket.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, socket)
	}
	abort()
	_ = socket.Close()
	reader.Wait()
	c.peers.watchers.Wait()
	err := errors.Join(context.Cause(ctx), readErr, writeErr)
	if passed, ok := errors.AsType[*limit.Error](err); ok {
		s.limitLog.Report(socket.RemoteAddr().String(), passed)
	} else if err = errors.Join(readErr, writeErr); errors.Is(err, errRefused) || errors.Is(err, wire.ErrMalformed) {
		s.audit("closed a connection", "client", socket.RemoteAddr().String(), "cause", err)
	}
}

func (s *Server) isDraining() bool { return s.draining.Err() != nil }
