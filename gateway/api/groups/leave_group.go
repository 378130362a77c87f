package groups

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata/access"
)

var routeLeaveGroup = api.RouteToGroup(func(req *kmsg.LeaveGroupRequest) string { return req.Group })

func authorizeLeaveGroup(acl *auth.Checker, req *kmsg.LeaveGroupRequest) api.Decision {
	return api.RefuseIf(req, acl.Require(access.Read, access.Group, req.Group))
}

// leaveGroup removes members. From v3 it takes a list, with which an administrator can remove those of either protocol.
func (h *Handlers) leaveGroup(
	ctx context.Context, _ *api.Call, req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse,
) {
	var leaving []group.Identity
	if req.Version < 3 {
		leaving = append(leaving, group.Identity{MemberID: req.MemberID})
	}
	for _, m := range req.Members {
		leaving = append(leaving, Identity(m.MemberID, m.InstanceID))
	}
	outcomes, err := h.Groups.Leave(ctx, req.Group, leaving)

	switch {
	case err != nil:
		resp.ErrorCode = api.CoordinatorCode(err)
	case req.Version < 3:
		resp.ErrorCode = api.CoordinatorCode(outcomes[0])
	default:
		for i, m := range req.Members {
			resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{
				MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: api.CoordinatorCode(outcomes[i]),
			})
		}
	}
}
