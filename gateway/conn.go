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
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/forward"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/relay"
	"github.com/varvelog/varve/gateway/wire"
)

var errDraining = errors.New("the broker is stopping")

const (
	// lingerTimeout is how long a closing connection waits for the client to read its last responses. Closing a socket
	// that has unread input would reset it, and lose them.
	lingerTimeout = 500 * time.Millisecond
	// readBufferBytes is small because every connection has a buffer. Larger requests are read straight into frames.
	readBufferBytes = 2 << 10
)

// connection is served by two goroutines. The reader (conn_read.go) starts requests in the order of their arrival, and
// the writer (conn_write.go) finishes and answers them in that order.
type connection struct {
	server  *Server
	socket  net.Conn
	in      *bufio.Reader
	client  *api.Client
	queue   *queue
	streams *forward.Streams
	loginBy time.Time
	// exclusive, if set, closes when the last request has finished. That request is not pipelined, so the reader must
	// wait for it before it starts another.
	exclusive chan struct{}
	// listedElsewhere is what overstays found at zoneCheckedAt.
	listedElsewhere bool
	zoneCheckedAt   time.Time
}

// attach gives a new client what all of the server's clients share. The memory pools call end to evict it.
func (s *Server) attach(client *api.Client, end context.CancelCauseFunc) {
	client.Serial = s.accepted.Add(1)
	client.Draining = s.draining.Done()
	client.LimitLog = s.limitLog
	client.Memory.Evict = func(cause *limit.Error) { end(cause) }
}

// serve runs a connection's reader and writer, and returns when both have ended and the socket is closed.
func (s *Server) serve(ctx context.Context, socket net.Conn, client *api.Client) {
	serving := ctx
	ctx, end := context.WithCancelCause(ctx)
	abort := func() { end(nil) }
	defer abort()
	if !client.Forwarded && s.peers.Brokers.Zone() != "" {
		router := relay.NewRouter(s.peers, s.relayed, client, abort)
		defer router.Close(serving)
		client.Relay = router
	}
	defer memory.CountConnection()()
	s.authenticator.Watch(&client.Login, client.Forwarded, end)
	defer s.authenticator.Unwatch(&client.Login)
	s.attach(client, end)
	defer client.Memory.ReleaseAll()
	hungUp := make(chan struct{})
	client.HungUp = hungUp
	c := &connection{
		server:  s,
		socket:  socket,
		in:      bufio.NewReaderSize(socket, readBufferBytes),
		client:  client,
		queue:   newQueue(),
		streams: s.peers.NewStreams(client, abort),
		loginBy: time.Now().Add(s.config.LoginTimeout),
	}

	var readErr error
	var reader sync.WaitGroup
	reader.Go(func() {
		defer c.queue.close()
		defer close(hungUp)
		defer c.streams.CloseWrite()
		readErr = c.readLoop(ctx)
	})
	// AfterFunc takes no goroutine until its function runs, which matters with thousands of connections.
	defer context.AfterFunc(s.draining, func() { _ = socket.SetReadDeadline(time.Now()) })()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	writeErr := c.writeLoop(ctx)
	lingers := writeErr == nil && s.isDraining() || errors.Is(writeErr, errWrongZone)
	if half, ok := socket.(interface{ CloseWrite() error }); ok && lingers {
		_ = half.CloseWrite()
		_ = socket.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, socket)
	}
	abort()
	_ = socket.Close()
	reader.Wait()
	c.streams.Wait()
	client.Plans.Close()

	err := errors.Join(readErr, writeErr)
	if exceeded, ok := errors.AsType[*limit.Error](errors.Join(context.Cause(ctx), err)); ok {
		s.limitLog.Report(socket.RemoteAddr().String(), exceeded)
	} else if errors.Is(err, wire.ErrRefused) || errors.Is(err, wire.ErrMalformed) {
		s.audit.Warn("closed a connection", "client", socket.RemoteAddr().String(), "cause", err)
	}
}
