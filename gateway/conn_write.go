package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/forward"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/mempool"
)

// writeLoop finishes the queued requests in order, and writes their responses.
func (c *connection) writeLoop(ctx context.Context) error {
	for finish := range c.queue.all {
		r, err := finish(ctx)
		// The end of ctx wakes a waiting request before the socket has closed. A deleted user must not get its answer.
		err = cmp.Or(err, ctx.Err())
		if err == nil && len(r.Buffers) > 0 {
			err = c.write(r)
		}
		if r.Written != nil {
			r.Written()
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return limit.Exceeded("response-timeout", "it did not read a response within %v", api.WriteTimeout)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// write sends one response. Its memory counts in the pool for responses until the client has read it.
func (c *connection) write(r api.Reply) error {
	size, owner := 0, &c.client.Memory.Owner
	for _, b := range r.Buffers {
		size += len(b)
	}
	if held := int64(size) + r.Retained; held > mempool.AllowanceBytes {
		defer c.server.pools.Responses.For(held).Force(owner, held).Release()
	}
	r.Reserved.Release()
	_ = c.socket.SetWriteDeadline(time.Now().Add(api.WriteTimeout))
	if err := owner.Writing.Write(c.socket, r.Buffers, size, 0); err != nil || r.Relay == nil {
		return err
	}
	owner.Writing.Restart()
	defer owner.Writing.Stop()
	_, err := io.Copy(c.socket, r.Relay)
	if err == nil && r.Relay.N > 0 {
		return forward.ErrPeerLost
	}
	return err
}
