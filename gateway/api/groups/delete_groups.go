package groups

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
)

var routeDeleteGroups = api.RouteToGroup(func(req *kmsg.DeleteGroupsRequest) string { return cmp.Or(req.Groups...) })

func authorizeDeleteGroups(acl *auth.Checker, req *kmsg.DeleteGroupsRequest) api.Decision {
	denied := filterGroups(acl, access.Delete, &req.Groups)
	return api.EditResponse(func(resp *kmsg.DeleteGroupsResponse) {
		for _, id := range denied {
			resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: api.GroupDenied})
		}
	})
}

// deleteGroups removes empty groups and their offsets. Only a group's coordinator can do that.
func (h *Handlers) deleteGroups(
	ctx context.Context, _ *api.Call, req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse,
) {
	for _, id := range api.Unique(req.Groups) {
		code := api.CoordinatorCode(h.Groups.Delete(ctx, id))
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: code})
	}
}
