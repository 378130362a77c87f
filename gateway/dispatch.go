package gateway

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// api is one row of the dispatch table.
type api struct {
	key        kmsg.Key
	maxVersion int16
	// maxBytes limits the request's frame.
	maxBytes int
	decode   func(req kmsg.Request, body []byte) error
	// start runs as soon as the request has been read. What it returns runs once
	// every earlier request of the connection has been answered.
	start func(s *Server, ctx context.Context, c *call, req kmsg.Request) finisher
	// pipelined lets the connection read on before the request is answered. The
	// request must not refer to its frame once start has returned.
	pipelined bool
	// owner, if set, names the session that must answer, or nobody if any may.
	owner func(view *cluster.View, req kmsg.Request) model.SessionID
	// beforeLogin admits the API on a connection that has not logged in.
	beforeLogin bool
	counters    *metrics.API
}

// call is one request's context.
type call struct {
	*client
	correlationID int32
	clientID      string
	// gate is nil unless the request is subject to ACLs.
	gate *gate
	// errorCode is the first one in the answer.
	errorCode int16
}

// client is who is at the other end of a connection.
type client struct {
	// listener is the position, among each broker's addresses, of the one it used.
	listener int
	// host is its IP address.
	host string
	// principal is who it is, such as User:alice. It is empty until it has logged
	// in, and never changes after that.
	principal string
	sasl      saslState
	// forwarded says that its requests come through a peer, and go no further.
	forwarded bool
	// hasMetadata says that a Metadata request of this connection has been answered.
	hasMetadata bool
	// hungUp closes when it will send no more.
	hungUp <-chan struct{}
	tenant limit.Tenant
	// backlog is the memory that its unanswered requests hold.
	backlog backlog
	// serial numbers the server's connections in the order of their arrival.
	serial int64
	// meantFor is the node that its ApiVersions request named, or 0 if it named none.
	meantFor int32
	// mutedUntil, if set, is when a quota lets its next request be read.
	mutedUntil atomic.Pointer[time.Time]
}

// anonymous is the principal of a listener that asks for no login.
const anonymous = access.Anonymous

func (c *client) loggedIn() bool { return c.principal != "" }

// reply is a response ready to be written. It is empty if none is owed.
type reply struct {
	buffers net.Buffers
	// relay, if set, is the rest of the response, still to be read from a peer.
	relay *io.LimitedReader
	// written, if set, is called when buffers are no longer needed.
	written func()
	// retained is how many bytes are held until then, besides those of buffers.
	retained int64
	// reserved, if set, is the room that was taken to build the response.
	reserved *limit.Hold
	// err, if set, says why the response could not be encoded. It closes the connection.
	err error
}

type finisher func(ctx context.Context) (reply, error)

func (c *call) reply(resp kmsg.Response) reply {
	if c.gate != nil && c.gate.amend != nil {
		c.gate.amend(resp)
	}
	c.errorCode = firstError(resp)
	frame := wire.EncodeResponse(c.correlationID, resp)
	if frame == nil {
		return reply{err: fmt.Errorf("%w: the answer to %s holds a string that is too long to send", errRefused, kmsg.NameForKey(resp.Key()))}
	}
	return reply{buffers: net.Buffers{frame}}
}

// newAPI returns the row of an API that serves versions 0 to maxVersion, one
// request at a time. handle need not set the response's version. The request's
// byte slices alias its frame, which is never reused.
func newAPI[Req kmsg.Request, Resp kmsg.Response](
	key kmsg.Key, maxVersion int16, handle func(*Server, context.Context, *call, Req) (Resp, error),
) *api {
	return &api{
		key: key, maxVersion: maxVersion, maxBytes: defaultFrameBytes, decode: kmsg.Request.ReadFrom,
		start: func(s *Server, _ context.Context, c *call, req kmsg.Request) finisher {
			return func(ctx context.Context) (reply, error) {
				resp, err := handle(s, ctx, c, req.(Req))
				if err != nil {
					return reply{}, err
				}
				resp.SetVersion(req.GetVersion())
				return c.reply(resp), nil
			}
		},
	}
}

// ownedBy says which session must answer a's requests.
func ownedBy[Req kmsg.Request](a *api, owner func(*cluster.View, Req) model.SessionID) *api {
	a.owner = func(view *cluster.View, req kmsg.Request) model.SessionID { return owner(view, req.(Req)) }
	return a
}
