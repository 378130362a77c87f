package groups

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// authorizeListGroups shows every group to a client that may describe the cluster, and others the groups that they may.
func authorizeListGroups(acl *auth.Checker, _ *kmsg.ListGroupsRequest) api.Decision {
	if acl.HasOnCluster(access.Describe) {
		return api.Decision{}
	}
	return api.EditResponse(func(resp *kmsg.ListGroupsResponse) {
		api.Filter(&resp.Groups, func(listed kmsg.ListGroupsResponseGroup) bool {
			return acl.Has(access.Describe, access.Group, listed.Group)
		})
	})
}

// listGroups lists the groups that the node coordinates. v4 filters by state, and v5 by type.
func (h *Handlers) listGroups(
	ctx context.Context, c *api.Call, req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse,
) {
	var groups []coordinator.Summary
	share, err := h.Brokers.Share(ctx, c, req)
	if err == nil && !share.Empty() {
		groups, err = h.Groups.List(ctx)
	}
	if err != nil {
		// Java asks again on this code, and gives up on NOT_COORDINATOR.
		resp.ErrorCode = kerr.CoordinatorNotAvailable.Code
		return
	}
	stateWanted, typeWanted := nameFilter(req.StatesFilter), nameFilter(req.TypesFilter)
	for _, g := range groups {
		leader := share.View.Broker(share.View.Shards[model.ShardOf(g.ID)].Leader)
		if share.Covers(leader) && stateWanted(string(g.State)) && typeWanted(string(g.Kind)) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.ID, ProtocolType: g.ProtocolType, GroupState: string(g.State), GroupType: string(g.Kind),
			})
		}
	}
}

// nameFilter passes the names given, in any letter case, or every name if none is given.
func nameFilter(names []string) func(string) bool {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}
