package security

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
)

func authorizeDescribeACLs(acl *auth.Checker, req *kmsg.DescribeACLsRequest) api.Decision {
	return api.RefuseIf(req, acl.RequireOnCluster(access.Describe))
}

// describeACLs lists the ACLs that a filter selects. In all three ACL APIs, v0 knows only literal patterns, which kmsg
// fills in as the default.
func (h *Handlers) describeACLs(
	ctx context.Context, _ *api.Call, req *kmsg.DescribeACLsRequest, resp *kmsg.DescribeACLsResponse,
) {
	filter, err := h.aclFilter(kmsg.DeleteACLsRequestFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	})
	if err == nil {
		_, err = h.Member.Refresh(ctx)
	}
	if resp.ErrorCode, resp.ErrorMessage = api.AdminOutcome(err); err != nil {
		return
	}
	var last access.ACL
	for _, a := range h.Member.View().Access.ACLs { // They are sorted by resource.
		if !filter.Selects(a) {
			continue
		}
		if a.Resource != last.Resource || a.Name != last.Name || a.Pattern != last.Pattern {
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType:        kmsg.ACLResourceType(a.Resource),
				ResourceName:        a.Name,
				ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern),
			})
		}
		last = a
		resource := &resp.Resources[len(resp.Resources)-1]
		resource.ACLs = append(resource.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal:      a.Principal,
			Host:           a.Host,
			Operation:      kmsg.ACLOperation(a.Operation),
			PermissionType: kmsg.ACLPermissionType(a.Permission),
		})
	}
}
