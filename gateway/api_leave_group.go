package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
)

// leaveGroupAPI removes members. From v3 it takes a list, with which an
// administrator can remove members of either protocol.
func leaveGroupAPI() *api {
	return ownedByGroup(newAPI(kmsg.LeaveGroup, 5, (*Server).leaveGroup),
		func(req *kmsg.LeaveGroupRequest) string { return req.Group })
}

func (s *Server) leaveGroup(ctx context.Context, _ *call, req *kmsg.LeaveGroupRequest) (*kmsg.LeaveGroupResponse, error) {
	var leaving []group.Identity
	if req.Version < 3 {
		leaving = append(leaving, group.Identity{MemberID: req.MemberID})
	}
	for _, m := range req.Members {
		leaving = append(leaving, identity(m.MemberID, m.InstanceID))
	}
	outcomes, err := s.groups.Leave(ctx, req.Group, leaving)

	resp := kmsg.NewPtrLeaveGroupResponse()
	switch {
	case err != nil:
		resp.ErrorCode = groupCode(err)
	case req.Version < 3:
		resp.ErrorCode = groupCode(outcomes[0])
	default:
		for i, m := range req.Members {
			resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{
				MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: groupCode(outcomes[i]),
			})
		}
	}
	return resp, nil
}
