package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// heartbeatAPI keeps the members of classic groups alive. It never waits for Postgres.
func heartbeatAPI() *api {
	return ownedByGroup(newAPI(kmsg.Heartbeat, 4, (*Server).heartbeat),
		func(req *kmsg.HeartbeatRequest) string { return req.Group })
}

func (s *Server) heartbeat(ctx context.Context, _ *call, req *kmsg.HeartbeatRequest) (*kmsg.HeartbeatResponse, error) {
	resp := kmsg.NewPtrHeartbeatResponse()
	resp.ErrorCode = groupCode(s.groups.Heartbeat(ctx, req.Group, identity(req.MemberID, req.InstanceID), req.Generation))
	return resp, nil
}
