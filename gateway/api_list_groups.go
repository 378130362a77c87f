package gateway

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/metadata/model"
)

// listGroupsAPI lists the groups that the asked node coordinates. v4 filters by
// state and v5 by type.
func listGroupsAPI() *api { return newAPI(kmsg.ListGroups, 5, (*Server).listGroups) }

func (s *Server) listGroups(
	ctx context.Context, c *call, req *kmsg.ListGroupsRequest,
) (*kmsg.ListGroupsResponse, error) {
	resp := kmsg.NewPtrListGroupsResponse()
	var groups []coordinator.Summary
	part, err := s.partToList(ctx, c, req)
	if err == nil && !part.empty() {
		groups, err = s.groups.List(ctx)
	}
	if err != nil {
		// Java asks again on this code, and gives up on NOT_COORDINATOR.
		resp.ErrorCode = kerr.CoordinatorNotAvailable.Code
		return resp, nil
	}
	stateWanted, typeWanted := nameFilter(req.StatesFilter), nameFilter(req.TypesFilter)
	for _, g := range groups {
		leader := part.view.Broker(part.view.Shards[model.ShardOf(g.ID)].Leader)
		if part.covers(leader) && stateWanted(string(g.State)) && typeWanted(string(g.Kind)) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.ID, ProtocolType: g.ProtocolType, GroupState: string(g.State), GroupType: string(g.Kind),
			})
		}
	}
	return resp, nil
}

// nameFilter passes the names given, in any letter case, or every name if none is given.
func nameFilter(names []string) func(string) bool {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}
