package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/wire"
)

// errLoginFailed closes a connection whose failed login has already been logged and answered.
var errLoginFailed = errors.New("the login failed")

// readLoop reads and starts one request after another, and queues each for the writer.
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
		if err := c.queue.push(ctx, finish); err != nil {
			return err
		}
		if err := c.continueLogin(ctx); err != nil {
			return c.nameTimeout(err, "frame-timeout", c.server.config.FrameTimeout)
		}
	}
}

// awaitRequest returns the start of the next request, once that request may be read. It watches the socket even while
// an earlier request is waiting, so that a long poll ends when its client goes.
func (c *connection) awaitRequest(ctx context.Context) (wire.Prefix, error) {
	if err := c.awaitFirstByte(); err != nil {
		return wire.Prefix{}, c.nameTimeout(err, "idle-timeout", c.server.config.IdleTimeout)
	}
	if c.in.Buffered() < wire.PrefixSize {
		if err := c.readWithin(c.server.config.FrameTimeout); err != nil {
			return wire.Prefix{}, err
		}
	}
	start, err := c.in.Peek(wire.PrefixSize)
	if err != nil {
		return wire.Prefix{}, c.nameTimeout(err, "frame-timeout", c.server.config.FrameTimeout)
	}
	if c.exclusive != nil {
		select {
		case <-c.exclusive:
			c.exclusive = nil
		case <-ctx.Done():
			return wire.Prefix{}, ctx.Err()
		}
	}
	c.client.SleepUntil(ctx, c.client.MutedUntil.Load())
	return wire.ParsePrefix(start), nil
}

// awaitFirstByte waits for the idle timeout at most. A client that is waiting for a response does not count as idle.
func (c *connection) awaitFirstByte() error {
	timeout := c.server.config.IdleTimeout
	for left := timeout; ; {
		if err := c.readWithin(left); err != nil {
			return err
		}
		_, err := c.in.Peek(1)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !c.client.LoggedIn() {
			return err
		}
		if left = timeout - c.client.Memory.IdleFor(); left <= 0 {
			return err
		}
	}
}

// readWithin sets the socket's read deadline. It checks for draining only afterwards, because it may have overwritten
// the deadline that Drain set.
func (c *connection) readWithin(timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	if !c.client.LoggedIn() && c.loginBy.Before(deadline) {
		deadline = c.loginBy
	}
	err := c.socket.SetReadDeadline(deadline)
	if c.server.isDraining() {
		return errDraining
	}
	return err
}

// nameTimeout turns a timeout into the error of the limit that caused it. It returns any other error unchanged.
func (c *connection) nameTimeout(err error, name string, timeout time.Duration) error {
	timedOut := errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
	if !timedOut || c.server.isDraining() {
		return err
	}
	if !c.client.LoggedIn() && !time.Now().Before(c.loginBy) {
		name, timeout = "login-timeout", c.server.config.LoginTimeout
	}
	return limit.Exceeded(name, "it took more than %v; see --%s", timeout, name)
}

// readRequest reads the rest of a request, and starts it: here, or on the broker that must answer it.
func (c *connection) readRequest(ctx context.Context, prefix wire.Prefix) (api.Finisher, error) {
	s := c.server
	e, err := s.lookUp(prefix)
	if err == nil && !e.BeforeLogin {
		err = s.authenticator.Require(&c.client.Login, e.Key)
	}
	if err != nil {
		return nil, err
	}
	frame, reservation, err := c.readFrame(ctx, 4+int(prefix.Size))
	defer reservation.Release()
	if err != nil {
		return nil, c.nameTimeout(err, "frame-timeout", s.config.FrameTimeout)
	}
	if e.Pipelined {
		defer bufpool.Put(frame)
	}
	call := &api.Call{Client: c.client, CorrelationID: prefix.CorrelationID}
	if prefix.Version < 0 || prefix.Version > e.MaxVersion {
		// Only ApiVersions gets this far. A newer client is told, in the oldest layout, which version to ask with.
		resp := kmsg.NewPtrApiVersionsResponse()
		resp.ErrorCode = kerr.UnsupportedVersion.Code
		resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: prefix.Key, MaxVersion: e.MaxVersion}}
		return func(context.Context) (api.Reply, error) { return call.Reply(resp) }, nil
	}

	began := time.Now()
	req := wire.NewRequest(e.Key)
	req.SetVersion(prefix.Version)
	clientID, charge, err := c.decode(ctx, e.API, req, frame)
	if err != nil {
		return nil, err
	}
	inAnotherZone := c.noteZone(clientID, req)
	if inAnotherZone && c.overstays(req) {
		return c.sendAway(), nil
	}
	c.client.PassedOn.RequestStarted()
	var finish api.Finisher
	if target := s.peers.Target(c.client, e.API, req); target != nil {
		finish = c.streams.Forward(ctx, target, frame, req)
	}
	forwarded := finish != nil
	if forwarded {
		e.counters.Forwarded()
		c.releaseForwarded(e.API, charge)
	} else {
		call.ClientID = clientID
		finish = e.Start(ctx, s.authorizer, call, req)
	}
	if inAnotherZone {
		finish = c.countAcrossZones(len(frame), finish)
	}
	var finished chan struct{}
	if !e.Pipelined {
		finished = make(chan struct{})
		c.exclusive = finished
	}
	return func(ctx context.Context) (api.Reply, error) {
		if finished != nil {
			defer close(finished)
		}
		defer c.client.Memory.ReleaseOldest()
		defer c.client.PassedOn.RequestFinished()
		reply, err := finish(ctx)
		if !forwarded {
			e.count(ctx, call, began, err)
		}
		return reply, err
	}, nil
}

// lookUp returns the endpoint for a request that starts with prefix, or the reason why the rest must not be read.
func (s *Server) lookUp(prefix wire.Prefix) (endpoint, error) {
	e, known := s.endpoints[prefix.Key]
	switch {
	case prefix.Size>>16 == 0x1603: // What was read as a length is the start of a TLS handshake.
		return e, fmt.Errorf("%w: the client speaks TLS, and this listener does not: "+
			"set its security.protocol to PLAINTEXT or SASL_PLAINTEXT", wire.ErrRefused)
	case prefix.Size == 0x50524f58 || prefix.Size == 0x0d0a0d0a: // It is the start of a PROXY header, version 1 or 2.
		return e, fmt.Errorf("%w: it sent a PROXY header, "+
			"which only the networks of --proxy-protocol-from may, and only once", wire.ErrRefused)
	case prefix.Size < wire.PrefixSize-4:
		return e, fmt.Errorf("%w: its length is %d", wire.ErrMalformed, prefix.Size)
	case !known:
		return e, fmt.Errorf("%w: API key %d is not supported, or this is not a Kafka client",
			wire.ErrRefused, prefix.Key)
	case int(prefix.Size) > e.MaxBytes:
		return e, limit.Exceeded("frame-size", "a %s request of %d bytes is over the limit of %d",
			wire.NameOf(e.Key), prefix.Size, e.MaxBytes)
	case e.Key != kmsg.ApiVersions && (prefix.Version < 0 || prefix.Version > e.MaxVersion):
		return e, fmt.Errorf("%w: %s version %d is not supported",
			wire.ErrRefused, wire.NameOf(e.Key), prefix.Version)
	}
	return e, nil
}

// readFrame reads a whole request. It reserves the frame's memory all at once, so that half-read frames cannot block
// one another. The caller must release the reservation, even after an error.
func (c *connection) readFrame(ctx context.Context, size int) (frame []byte, _ *mempool.Reservation, err error) {
	timeout, owner := c.server.config.FrameTimeout, &c.client.Memory.Owner
	if err := c.readWithin(timeout); err != nil {
		return nil, nil, err
	}
	defer owner.Reading.Stop()
	var reservation *mempool.Reservation
	frame, err = wire.ReadFrame(owner.Reading.Reader(c.in, size), size, func(int) (err error) {
		if reservation != nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		need := int64(wire.FrameMemory(size))
		if reservation, err = c.server.pools.Frames.For(need).Reserve(ctx, owner, need); err != nil {
			return err
		}
		owner.Reading.Restart()
		return c.readWithin(timeout)
	})
	return frame, reservation, err
}

// decode fills req from its frame. It charges the connection for the memory before it allocates any.
func (c *connection) decode(
	ctx context.Context, a *api.API, req kmsg.Request, frame []byte,
) (clientID string, charge *mempool.Charge, err error) {
	clientID, body, err := wire.SplitRequest(frame, req.IsFlexible())
	if err != nil {
		return "", nil, err
	}
	elements, err := wire.CountElements(req, body, wire.MaxElements)
	if elements > wire.MaxElements {
		return "", nil, limit.Exceeded("request-elements",
			"a %s request has more than %d elements", wire.NameOf(a.Key), wire.MaxElements)
	}
	if err != nil {
		return "", nil, err
	}
	bytes := mempool.RequestBytes + len(clientID) + elements*mempool.ElementBytes
	if !a.Pipelined {
		bytes += len(frame)
	}
	pools := c.server.pools.Requests
	if a.Key == kmsg.Fetch {
		pools = c.server.pools.Fetches
	}
	if charge, err = c.client.Memory.Add(ctx, pools, int64(bytes)); err != nil {
		return "", nil, err
	}
	if err := a.Decode(req, body); err != nil {
		return "", nil, fmt.Errorf("%w: %s version %d: %w",
			wire.ErrMalformed, wire.NameOf(a.Key), req.GetVersion(), err)
	}
	return clientID, charge, nil
}

// releaseForwarded stops charging for the body of a request that is in a peer's memory now.
func (c *connection) releaseForwarded(a *api.API, charge *mempool.Charge) {
	if a.Pipelined {
		// If even this does not fit, the request keeps its memory, which slows the client.
		c.client.Memory.TryResize(charge, c.server.pools.Waiting, mempool.RequestBytes)
	} else {
		c.client.Memory.DropBody(charge)
	}
}

// continueLogin runs after each request. After SaslHandshake v0 it carries the exchange's unframed messages to its end.
// It returns an error if the login has failed, which closes the connection.
func (c *connection) continueLogin(ctx context.Context) error {
	login := &c.client.Login
	for login.Unframed && !login.Failed {
		var size uint32
		if err := binary.Read(c.in, binary.BigEndian, &size); err != nil {
			return err
		}
		if size > auth.MaxMessageBytes {
			return fmt.Errorf("%w: a SASL message of %d bytes is over the limit of %d",
				wire.ErrRefused, size, auth.MaxMessageBytes)
		}
		message := make([]byte, size)
		if _, err := io.ReadFull(c.in, message); err != nil {
			return err
		}
		answer := c.server.authenticator.Step(ctx, login, message)
		if login.Failed {
			break // An unframed message has no place for an error code.
		}
		framed := append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...)
		finish := func(context.Context) (api.Reply, error) { return api.Reply{Buffers: net.Buffers{framed}}, nil }
		if err := c.queue.push(ctx, finish); err != nil {
			return err
		}
	}
	if login.Failed {
		return errLoginFailed
	}
	return nil
}
