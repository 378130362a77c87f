package groups

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
	"github.com/varvelog/varve/metadata/access"
)

var routeJoinGroup = api.RouteToGroup(func(req *kmsg.JoinGroupRequest) string { return req.Group })

func authorizeJoinGroup(acl *auth.Checker, req *kmsg.JoinGroupRequest) api.Decision {
	return api.RefuseIf(req, acl.Require(access.Read, access.Group, req.Group))
}

// joinGroup admits a member to a classic group. v1 adds the rebalance timeout, v4 the round trip for a member id
// (KIP-394), v5 static members (KIP-345), and v9 a leader that need not assign (KIP-814).
func (h *Handlers) joinGroup(
	ctx context.Context, c *api.Call, req *kmsg.JoinGroupRequest, resp *kmsg.JoinGroupResponse,
) {
	join := classic.JoinRequest{
		Identity:          Identity(req.MemberID, req.InstanceID),
		Client:            groupClient(c),
		SessionTimeout:    api.FromMillis(req.SessionTimeoutMillis),
		RebalanceTimeout:  api.FromMillis(req.RebalanceTimeoutMillis),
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
	ctx, stop := untilHangUp(ctx, c)
	defer stop()
	var joined classic.JoinResult
	err := h.beginGroupWait(ctx, c, req.Group)
	if err == nil {
		joined, err = h.Groups.Join(ctx, req.Group, join)
	}

	resp.ErrorCode, resp.MemberID = api.CoordinatorCode(c.NoteLimit(err)), req.MemberID
	if errors.Is(err, group.ErrMemberIDRequired) {
		resp.MemberID = joined.MemberID
	}
	if err != nil {
		return
	}
	resp.MemberID, resp.Generation = joined.MemberID, joined.Generation
	resp.ProtocolType, resp.Protocol = &joined.ProtocolType, &joined.Protocol
	resp.LeaderID, resp.SkipAssignment = joined.Leader, joined.SkipAssignment
	for _, m := range joined.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
			MemberID: m.MemberID, InstanceID: nullIfEmpty(m.InstanceID), ProtocolMetadata: m.Metadata,
		})
	}
}

// untilHangUp returns a context for a request that may wait for minutes. It ends when the connection's reader does,
// which is when the client goes or the broker drains.
func untilHangUp(ctx context.Context, c *api.Call) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case <-c.HungUp:
			cancel()
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		cancel()
		watcher.Wait()
	}
}

// beginGroupWait stops charging for the body of a request that is about to enter its group, where it may wait for
// minutes. The group copies what it needs, within a limit of its own. The handler must keep nothing else of the
// request.
func (h *Handlers) beginGroupWait(ctx context.Context, c *api.Call, groupID string) error {
	if err := h.Groups.AwaitServing(ctx, groupID); err != nil {
		return err
	}
	c.ClientID = ""
	charge, _ := c.Memory.Oldest()
	c.Memory.DropBody(charge)
	return nil
}
