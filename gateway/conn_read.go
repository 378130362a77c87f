package gateway

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/wire"
)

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
		if err := c.enqueue(ctx, finish); err != nil {
			return err
		}
		if err := c.continueLogin(ctx); err != nil {
			return c.late(err, "frame-timeout", c.server.settings.FrameTimeout)
		}
	}
}

// awaitRequest watches the socket even while a request is parked, so that a
// long poll ends when its client goes.
func (c *connection) awaitRequest(ctx context.Context) (wire.Prefix, error) {
	if err := c.awaitFirstByte(); err != nil {
		return wire.Prefix{}, c.late(err, "idle-timeout", c.server.settings.IdleTimeout)
	}
	if c.in.Buffered() < wire.PrefixSize {
		if err := c.readWithin(c.server.settings.FrameTimeout); err != nil {
			return wire.Prefix{}, err
		}
	}
	start, err := c.in.Peek(wire.PrefixSize)
	if err != nil {
		return wire.Prefix{}, c.late(err, "frame-timeout", c.server.settings.FrameTimeout)
	}
	if c.exclusive != nil {
		select {
		case <-c.exclusive:
			c.exclusive = nil
		case <-ctx.Done():
			return wire.Prefix{}, ctx.Err()
		}
	}
	c.server.sitOut(ctx, c.client, c.client.mutedUntil.Load())
	return wire.ParsePrefix(start), nil
}

// awaitFirstByte does not count a client as idle while it waits for an answer.
func (c *connection) awaitFirstByte() error {
	timeout := c.server.settings.IdleTimeout
	for left := timeout; ; {
		if err := c.readWithin(left); err != nil {
			return err
		}
		_, err := c.in.Peek(1)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !c.client.loggedIn() {
			return err
		}
		if left = timeout - c.client.backlog.idleFor(); left <= 0 {
			return err
		}
	}
}

// readWithin looks at draining second, so that it never undoes that deadline.
func (c *connection) readWithin(timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	if !c.client.loggedIn() && c.loginBy.Before(deadline) {
		deadline = c.loginBy
	}
	err := c.socket.SetReadDeadline(deadline)
	if c.server.isDraining() {
		return errDraining
	}
	return err
}

// late gives a wait that has timed out the name of its limit.
func (c *connection) late(err error, name string, timeout time.Duration) error {
	if !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, context.DeadlineExceeded) || c.server.isDraining() {
		return err
	}
	if !c.client.loggedIn() && !time.Now().Before(c.loginBy) {
		name, timeout = "login-timeout", c.server.settings.LoginTimeout
	}
	return limit.Passed(name, "it took more than %v; see --%s", timeout, name)
}

// startsProxyHeader reports whether a frame's length is really the start of one, of either version.
func startsProxyHeader(size int32) bool { return size == 0x50524f58 || size == 0x0d0a0d0a }

// lookUp returns the API that a frame may be read for.
func (s *Server) lookUp(prefix wire.Prefix) (*api, error) {
	a := s.apis[prefix.Key]
	switch {
	case startsTLS(prefix.Size):
		return nil, fmt.Errorf("%w: the client speaks TLS, and this listener does not: set its security.protocol to PLAINTEXT or SASL_PLAINTEXT", errRefused)
	case startsProxyHeader(prefix.Size):
		return nil, fmt.Errorf("%w: it sent a PROXY header, which only the networks of --proxy-protocol-from may, and only once", errRefused)
	case prefix.Size < wire.PrefixSize-4:
		return nil, fmt.Errorf("%w: its length is %d", wire.ErrMalformed, prefix.Size)
	case a == nil:
		return nil, fmt.Errorf("%w: API key %d is not supported, or this is not a Kafka client", errRefused, prefix.Key)
	case int(prefix.Size) > a.maxBytes:
		return nil, limit.Passed("frame-size", "a %s request of %d bytes is over the limit of %d", a.key.Name(), prefix.Size, a.maxBytes)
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
	frame, hold, err := c.readFrame(ctx, 4+int(prefix.Size))
	defer hold.Release()
	if err != nil {
		return nil, c.late(err, "frame-timeout", c.server.settings.FrameTimeout)
	}
	if a.pipelined {
		defer bufpool.Put(frame)
	}
	call := &call{client: c.client, correlationID: prefix.CorrelationID}
	if prefix.Version < 0 || prefix.Version > a.maxVersion {
		return func(context.Context) (reply, error) { return call.reply(unsupportedAPIVersions(a)), nil }, nil
	}

	began := time.Now()
	req := a.key.Request()
	req.SetVersion(prefix.Version)
	clientID, charged, err := c.decode(ctx, a, req, frame)
	if err != nil {
		return nil, err
	}
	var finish finisher
	if owner := c.server.forwardTarget(c.client, a, req); owner != nil {
		finish = c.peers.forward(ctx, owner, frame, req)
	}
	forwarded := finish != nil
	if forwarded {
		a.counters.Forwarded()
		c.releaseForwarded(a, charged)
	} else {
		call.clientID = clientID
		finish = a.start(c.server, ctx, call, req)
	}
	var finished chan struct{}
	if !a.pipelined {
		finished = make(chan struct{})
		c.exclusive = finished
	}
	return func(ctx context.Context) (reply, error) {
		if finished != nil {
			defer close(finished)
		}
		defer c.client.backlog.settle()
		r, err := finish(ctx)
		if err == nil {
			err = r.err
		}
		if !forwarded {
			a.count(ctx, call, began, err)
		}
		return r, err
	}, nil
}

// releaseForwarded stops counting the body of a request that is now in a peer's memory.
func (c *connection) releaseForwarded(a *api, charged *charge) {
	if a.pipelined {
		// If even this does not fit, the request stays in its room, and so slows the client.
		c.client.backlog.tryResize(charged, c.server.rooms.waiting, &c.client.tenant, requestBytes)
	} else {
		c.client.backlog.strip(charged)
	}
}

// decode adds the request to the backlog before it allocates anything for it.
func (c *connection) decode(
	ctx context.Context, a *api, req kmsg.Request, frame []byte,
) (clientID string, charged *charge, err error) {
	clientID, body, err := wire.SplitRequest(frame, req.IsFlexible())
	if err != nil {
		return "", nil, err
	}
	elements, err := wire.CountElements(req, body, maxElements)
	if elements > maxElements {
		return "", nil, limit.Passed("request-elements",
			"a %s request has more than %d elements", a.key.Name(), maxElements)
	}
	if err != nil {
		return "", nil, err
	}
	bytes := requestBytes + len(clientID) + elements*elementBytes
	if !a.pipelined {
		bytes += len(frame)
	}
	room := c.server.rooms.requests
	if a.key == kmsg.Fetch {
		room = c.server.rooms.fetches
	}
	if charged, err = c.client.backlog.add(ctx, room, &c.client.tenant, int64(bytes)); err != nil {
		return "", nil, err
	}
	if err := a.decode(req, body); err != nil {
		return "", nil, fmt.Errorf("%w: %s version %d: %w", wire.ErrMalformed, a.key.Name(), req.GetVersion(), err)
	}
	return clientID, charged, nil
}

// readFrame takes a frame's room all at once, so that half-read frames cannot
// block one another. Release the hold, even after an error.
func (c *connection) readFrame(ctx context.Context, size int) (frame []byte, hold *limit.Hold, err error) {
	timeout, tenant := c.server.settings.FrameTimeout, &c.client.tenant
	if err := c.readWithin(timeout); err != nil {
		return nil, nil, err
	}
	defer tenant.Reading.Stop()
	frame, err = wire.ReadFrame(&pacedReader{from: c.in, clock: &tenant.Reading, stride: strideOf(size)}, size, func(int) (err error) {
		if hold != nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		need := int64(wire.FrameMemory(size))
		if hold, err = c.server.rooms.frames.of(need).Take(ctx, tenant, need); err != nil {
			return err
		}
		tenant.Reading.Restart()
		return c.readWithin(timeout)
	})
	return frame, hold, err
}
