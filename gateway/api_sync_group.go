package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
)

// syncGroupAPI passes a classic leader's assignments to the members. From v5
// both sides must name the protocol (KIP-559).
func syncGroupAPI() *api {
	return ownedByGroup(newAPI(kmsg.SyncGroup, 5, (*Server).syncGroup),
		func(req *kmsg.SyncGroupRequest) string { return req.Group })
}

func (s *Server) syncGroup(ctx context.Context, c *call, req *kmsg.SyncGroupRequest) (*kmsg.SyncGroupResponse, error) {
	resp := kmsg.NewPtrSyncGroupResponse()
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		resp.ErrorCode = groupCode(group.ErrInconsistentProtocol)
		return resp, nil
	}
	assignments := map[string][]byte{}
	for _, a := range req.GroupAssignment {
		assignments[a.MemberID] = a.MemberAssignment
	}
	sync := classic.SyncRequest{
		Identity:     identity(req.MemberID, req.InstanceID),
		Generation:   req.Generation,
		ProtocolType: req.ProtocolType,
		Protocol:     req.Protocol,
		Assignments:  assignments,
	}
	*req = kmsg.SyncGroupRequest{Version: req.Version, Group: req.Group}
	ctx, stop := c.whileListening(ctx)
	defer stop()
	var synced classic.SyncResult
	err := s.beginGroupWait(ctx, c, req.Group)
	if err == nil {
		synced, err = s.groups.Sync(ctx, req.Group, sync)
	}
	if resp.ErrorCode = groupCode(s.noteLimit(c, err)); err == nil {
		resp.ProtocolType, resp.Protocol, resp.MemberAssignment = &synced.ProtocolType, &synced.Protocol, synced.Assignment
	}
	return resp, nil
}
