package gateway

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/plans"
)

// servePlans serves a stream on which a broker in another zone asks for one consumer's plans. If the server drains, the
// request in flight is still answered.
func (s *Server) servePlans(ctx context.Context, stream net.Conn, client *api.Client) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer memory.CountConnection()()
	s.attach(client, end)
	defer client.Memory.ReleaseAll()
	defer func() { _ = stream.Close() }()
	defer context.AfterFunc(s.draining, func() { _ = stream.SetReadDeadline(time.Now()) })()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()

	err := s.records.ServePlans(ctx, stream, client, s.authorizer)
	if exceeded, ok := errors.AsType[*limit.Error](context.Cause(ctx)); ok {
		s.limitLog.Report(client.Host, exceeded)
	} else if errors.Is(err, plans.ErrMalformed) {
		s.audit.Warn("closed a connection", "client", stream.RemoteAddr().String(), "cause", err)
	}
}
