package gateway

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// deleteGroupsAPI removes empty groups and their offsets. Only a group's coordinator can.
func deleteGroupsAPI() *api {
	return ownedByGroup(newAPI(kmsg.DeleteGroups, 3, (*Server).deleteGroups),
		func(req *kmsg.DeleteGroupsRequest) string { return cmp.Or(req.Groups...) })
}

func (s *Server) deleteGroups(ctx context.Context, _ *call, req *kmsg.DeleteGroupsRequest) (*kmsg.DeleteGroupsResponse, error) {
	resp := kmsg.NewPtrDeleteGroupsResponse()
	for _, id := range distinctGroups(req.Groups) {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: groupCode(s.groups.Delete(ctx, id))})
	}
	return resp, nil
}
