package gateway

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
)

// joinGroupAPI admits members to classic groups. v1 adds the rebalance timeout,
// v4 the round trip for a member id (KIP-394), v5 static members (KIP-345), and
// v9 a leader that need not assign (KIP-814).
func joinGroupAPI() *api {
	return ownedByGroup(newAPI(kmsg.JoinGroup, 9, (*Server).joinGroup),
		func(req *kmsg.JoinGroupRequest) string { return req.Group })
}

func (s *Server) joinGroup(ctx context.Context, c *call, req *kmsg.JoinGroupRequest) (*kmsg.JoinGroupResponse, error) {
	join := classic.JoinRequest{
		Identity:          identity(req.MemberID, req.InstanceID),
		Client:            groupClient(c),
		SessionTimeout:    fromMillis(req.SessionTimeoutMillis),
		RebalanceTimeout:  fromMillis(req.RebalanceTimeoutMillis),
		ProtocolType:      req.ProtocolType,
		ConfirmsID:        req.Version >= 4,
		CanSkipAssignment: req.Version >= 9,
	}
	if req.Version == 0 {
		join.RebalanceTimeout = join.SessionTimeout
	}
	for _, p := range req.Protocols {
		join.Protocols = append(join.Protocols, classic.Protocol{Name: p.Name, Metadata: p.Metadata})
	}
	*req = kmsg.JoinGroupRequest{Version: req.Version, Group: req.Group, MemberID: req.MemberID}
	ctx, stop := c.whileListening(ctx)
	defer stop()
	var joined classic.JoinResult
	err := s.beginGroupWait(ctx, c, req.Group)
	if err == nil {
		joined, err = s.groups.Join(ctx, req.Group, join)
	}

	resp := kmsg.NewPtrJoinGroupResponse()
	resp.ErrorCode, resp.MemberID = groupCode(s.noteLimit(c, err)), req.MemberID
	if errors.Is(err, group.ErrMemberIDRequired) {
		resp.MemberID = joined.MemberID
	}
	if err != nil {
		return resp, nil
	}
	resp.MemberID, resp.Generation = joined.MemberID, joined.Generation
	resp.ProtocolType, resp.Protocol = &joined.ProtocolType, &joined.Protocol
	resp.LeaderID, resp.SkipAssignment = joined.Leader, joined.SkipAssignment
	for _, m := range joined.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
			MemberID: m.MemberID, InstanceID: nullIfEmpty(m.InstanceID), ProtocolMetadata: m.Metadata,
		})
	}
	return resp, nil
}

// beginGroupWait stops counting the body of a request that is about to enter its group, where it may wait for minutes.
// The group copies what it needs, and has a limit on that. The handler must keep nothing else of the request.
func (s *Server) beginGroupWait(ctx context.Context, c *call, groupID string) error {
	if err := s.groups.AwaitServing(ctx, groupID); err != nil {
		return err
	}
	c.clientID = ""
	charged, _ := c.backlog.oldest()
	c.backlog.strip(charged)
	return nil
}
