package groups

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
)

var routeHeartbeat = api.RouteToGroup(func(req *kmsg.HeartbeatRequest) string { return req.Group })

func authorizeHeartbeat(acl *auth.Checker, req *kmsg.HeartbeatRequest) api.Decision {
	return api.RefuseIf(req, acl.Require(access.Read, access.Group, req.Group))
}

// heartbeat keeps a member of a classic group alive. It never waits for Postgres.
func (h *Handlers) heartbeat(
	ctx context.Context, _ *api.Call, req *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse,
) {
	err := h.Groups.Heartbeat(ctx, req.Group, Identity(req.MemberID, req.InstanceID), req.Generation)
	resp.ErrorCode = api.CoordinatorCode(err)
}
