package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
)

// describeGroupsAPI describes classic groups, wherever their coordinator is.
// Any other group is "Dead", and from v6 an error too (KIP-1043).
func describeGroupsAPI() *api {
	return newAPI(kmsg.DescribeGroups, 6, (*Server).describeGroups)
}

// groupOperations has a bit for each operation that applies to a group.
const groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
	1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs

func (s *Server) describeGroups(ctx context.Context, _ *call, req *kmsg.DescribeGroupsRequest) (*kmsg.DescribeGroupsResponse, error) {
	resp := kmsg.NewPtrDescribeGroupsResponse()
	for _, id := range distinctGroups(req.Groups) {
		out := s.describeClassicGroup(ctx, id, req.Version)
		if req.IncludeAuthorizedOperations && out.ErrorCode == 0 {
			out.AuthorizedOperations = groupOperations
		}
		resp.Groups = append(resp.Groups, out)
	}
	return resp, nil
}

func (s *Server) describeClassicGroup(ctx context.Context, id string, version int16) kmsg.DescribeGroupsResponseGroup {
	out := kmsg.NewDescribeGroupsResponseGroup()
	out.Group = id
	d, err := s.groups.Describe(ctx, id)
	if err == nil && d.Classic == nil {
		err = fmt.Errorf("%w of the classic protocol: it is a consumer-protocol group", group.ErrNotFound)
	}
	if errors.Is(err, group.ErrNotFound) {
		if out.State = "Dead"; version < 6 {
			return out
		}
	}
	if out.ErrorCode, out.ErrorMessage = groupCode(err), errorMessage(err); err != nil {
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
