package security

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// maxACLFilters bounds a request, because each filter is compared with every ACL while other changes to the cluster
// wait for a lock in Postgres.
const maxACLFilters = 1000

func authorizeDeleteACLs(acl *auth.Checker, req *kmsg.DeleteACLsRequest) api.Decision {
	if acl.RequireOnCluster(access.Alter) == nil {
		return api.Decision{}
	}
	denied := []kmsg.DeleteACLsResponseResult{{ErrorCode: api.ClusterDenied, ErrorMessage: api.DeniedMessage()}}
	results := slices.Repeat(denied, len(req.Filters))
	return api.Decision{Refusal: &kmsg.DeleteACLsResponse{Version: req.Version, Results: results}}
}

// deleteACLs deletes the ACLs that the filters select, in one transaction.
func (h *Handlers) deleteACLs(
	ctx context.Context, c *api.Call, req *kmsg.DeleteACLsRequest, resp *kmsg.DeleteACLsResponse,
) {
	filters, refusals := make([]access.Filter, len(req.Filters)), make([]error, len(req.Filters))
	for i, f := range req.Filters {
		if filters[i], refusals[i] = h.aclFilter(f); len(filters) > maxACLFilters {
			refusals[i] = api.Errorf(kerr.InvalidRequest, "A request may have %d filters.", maxACLFilters)
		}
	}
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(filters))
	var failed error
	if slices.Contains(refusals, nil) {
		failed = h.changeAccess(ctx, c, func(policy *access.Policy) (change model.AccessChange) {
			for _, a := range policy.ACLs {
				// An ACL is reported once, for the first filter that selects it.
				for i, filter := range filters {
					if refusals[i] == nil && filter.Selects(a) {
						change.Drop.ACLs = append(change.Drop.ACLs, a)
						resp.Results[i].MatchingACLs = append(resp.Results[i].MatchingACLs, deletedACL(a))
						break
					}
				}
			}
			return change
		})
	}
	for i, err := range refusals {
		result := &resp.Results[i]
		if result.ErrorCode, result.ErrorMessage = api.AdminOutcome(cmp.Or(err, failed)); failed != nil {
			result.MatchingACLs = nil
		}
	}
}

func (h *Handlers) aclFilter(f kmsg.DeleteACLsRequestFilter) (access.Filter, error) {
	filter := access.Filter{
		Resource: access.Resource(f.ResourceType), Name: f.ResourceName, Pattern: access.Pattern(f.ResourcePatternType),
		Principal:  f.Principal,
		Host:       f.Host,
		Operation:  access.Operation(f.Operation),
		Permission: access.Permission(f.PermissionType),
	}
	return filter, h.checkACLRequest(filter.Validate())
}

func deletedACL(a access.ACL) kmsg.DeleteACLsResponseResultMatchingACL {
	return kmsg.DeleteACLsResponseResultMatchingACL{
		ResourceType:        kmsg.ACLResourceType(a.Resource),
		ResourceName:        a.Name,
		ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern),
		Principal:           a.Principal,
		Host:                a.Host,
		Operation:           kmsg.ACLOperation(a.Operation),
		PermissionType:      kmsg.ACLPermissionType(a.Permission),
	}
}
