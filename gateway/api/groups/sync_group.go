package groups

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
	"github.com/varvelog/varve/metadata/access"
)

var routeSyncGroup = api.RouteToGroup(func(req *kmsg.SyncGroupRequest) string { return req.Group })

func authorizeSyncGroup(acl *auth.Checker, req *kmsg.SyncGroupRequest) api.Decision {
	return api.RefuseIf(req, acl.Require(access.Read, access.Group, req.Group))
}

// syncGroup passes a classic leader's assignments to the members. From v5 both sides must name the protocol (KIP-559).
func (h *Handlers) syncGroup(
	ctx context.Context, c *api.Call, req *kmsg.SyncGroupRequest, resp *kmsg.SyncGroupResponse,
) {
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		resp.ErrorCode = api.CoordinatorCode(group.ErrInconsistentProtocol)
		return
	}
	assignments := map[string][]byte{}
	for _, a := range req.GroupAssignment {
		assignments[a.MemberID] = a.MemberAssignment
	}
	sync := classic.SyncRequest{
		Identity:     Identity(req.MemberID, req.InstanceID),
		Generation:   req.Generation,
		ProtocolType: req.ProtocolType,
		Protocol:     req.Protocol,
		Assignments:  assignments,
	}
	*req = kmsg.SyncGroupRequest{Version: req.Version, Group: req.Group}
	ctx, stop := untilHangUp(ctx, c)
	defer stop()
	var synced classic.SyncResult
	err := h.beginGroupWait(ctx, c, req.Group)
	if err == nil {
		synced, err = h.Groups.Sync(ctx, req.Group, sync)
	}
	if resp.ErrorCode = api.CoordinatorCode(c.NoteLimit(err)); err == nil {
		resp.ProtocolType, resp.Protocol = &synced.ProtocolType, &synced.Protocol
		resp.MemberAssignment = synced.Assignment
	}
}
