package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/varvelog/varve/gateway/limit"
)

func (c *connection) writeLoop(ctx context.Context) error {
	for finish := range c.queue.all {
		r, err := finish(ctx)
		// The end of ctx wakes a waiting request before the socket has closed. A deleted user must not get its answer.
		err = cmp.Or(err, ctx.Err())
		if err == nil && len(r.buffers) > 0 {
			err = c.write(r)
		}
		if r.written != nil {
			r.written()
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return limit.Passed("response-timeout", "it did not read a response within %v", writeTimeout)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *connection) write(r reply) error {
	size, tenant := 0, &c.client.tenant
	for _, b := range r.buffers {
		size += len(b)
	}
	if held := int64(size) + r.retained; held > allowanceBytes {
		defer c.server.rooms.responses.of(held).Force(tenant, held).Release()
	}
	r.reserved.Release()
	_ = c.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
	if err := writePaced(c.socket, r.buffers, size, &tenant.Writing, 0); err != nil || r.relay == nil {
		return err
	}
	tenant.Writing.Restart()
	defer tenant.Writing.Stop()
	_, err := io.Copy(c.socket, r.relay)
	if err == nil && r.relay.N > 0 {
		return errPeerLost
	}
	return err
}
