package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata/access"
)

// groupOperations has a bit for each operation that applies to a group.
const groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
	1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs

// Any broker can describe a group, but only its coordinator knows the members that are still joining.
var routeDescribeGroups = api.RouteToGroup(func(req *kmsg.DescribeGroupsRequest) string {
	return cmp.Or(req.Groups...)
})

func authorizeDescribeGroups(acl *auth.Checker, req *kmsg.DescribeGroupsRequest) api.Decision {
	denied := filterGroups(acl, access.Describe, &req.Groups)
	return api.EditResponse(func(resp *kmsg.DescribeGroupsResponse) {
		for i, described := range resp.Groups {
			acl.MaskOperations(&resp.Groups[i].AuthorizedOperations, access.Group, described.Group)
		}
		for _, id := range denied {
			resp.Groups = append(resp.Groups, kmsg.DescribeGroupsResponseGroup{
				Group: id, ErrorCode: api.GroupDenied, AuthorizedOperations: auth.OperationsNotAsked,
			})
		}
	})
}

// describeGroups describes classic groups, whichever broker coordinates them. Any other group has the state "Dead", and
// from v6 an error too (KIP-1043).
func (h *Handlers) describeGroups(
	ctx context.Context, _ *api.Call, req *kmsg.DescribeGroupsRequest, resp *kmsg.DescribeGroupsResponse,
) {
	for _, id := range api.Unique(req.Groups) {
		out := h.describeClassicGroup(ctx, id, req.Version)
		if req.IncludeAuthorizedOperations && out.ErrorCode == 0 {
			out.AuthorizedOperations = groupOperations
		}
		resp.Groups = append(resp.Groups, out)
	}
}

func (h *Handlers) describeClassicGroup(
	ctx context.Context, id string, version int16,
) kmsg.DescribeGroupsResponseGroup {
	out := kmsg.NewDescribeGroupsResponseGroup()
	out.Group = id
	d, err := h.Groups.Describe(ctx, id)
	if err == nil && d.Classic == nil {
		err = fmt.Errorf("%w of the classic protocol: it is a consumer-protocol group", group.ErrNotFound)
	}
	if errors.Is(err, group.ErrNotFound) {
		if out.State = "Dead"; version < 6 {
			return out
		}
	}
	if out.ErrorCode, out.ErrorMessage = api.CoordinatorCode(err), api.ErrorMessage(err); err != nil {
		return out
	}
	out.State, out.ProtocolType, out.Protocol = string(d.Classic.State), d.Classic.ProtocolType, d.Classic.Protocol
	for _, m := range d.Classic.Members {
		out.Members = append(out.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID:         m.MemberID,
			InstanceID:       nullIfEmpty(m.InstanceID),
			ClientID:         m.Client.ID,
			ClientHost:       m.Client.Host,
			ProtocolMetadata: m.Metadata,
			MemberAssignment: m.Assignment,
		})
	}
	return out
}
