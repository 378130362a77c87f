package security

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

func authorizeCreateACLs(acl *auth.Checker, req *kmsg.CreateACLsRequest) api.Decision {
	if acl.RequireOnCluster(access.Alter) == nil {
		return api.Decision{}
	}
	denied := []kmsg.CreateACLsResponseResult{{ErrorCode: api.ClusterDenied, ErrorMessage: api.DeniedMessage()}}
	results := slices.Repeat(denied, len(req.Creations))
	return api.Decision{Refusal: &kmsg.CreateACLsResponse{Version: req.Version, Results: results}}
}

// createACLs stores the valid ACLs of a request in one transaction.
func (h *Handlers) createACLs(
	ctx context.Context, c *api.Call, req *kmsg.CreateACLsRequest, resp *kmsg.CreateACLsResponse,
) {
	var change model.AccessChange
	refusals := make([]error, len(req.Creations))
	for i, wanted := range req.Creations {
		a := access.ACL{
			Resource:   access.Resource(wanted.ResourceType),
			Name:       wanted.ResourceName,
			Pattern:    access.Pattern(wanted.ResourcePatternType),
			Principal:  wanted.Principal,
			Host:       wanted.Host,
			Operation:  access.Operation(wanted.Operation),
			Permission: access.Permission(wanted.PermissionType),
		}
		if refusals[i] = h.checkACLRequest(a.Validate()); refusals[i] == nil {
			change.Put.ACLs = append(change.Put.ACLs, a)
		}
	}
	var failed error
	if len(change.Put.ACLs) > 0 {
		failed = h.changeAccess(ctx, c, func(*access.Policy) model.AccessChange { return change })
	}
	resp.Results = make([]kmsg.CreateACLsResponseResult, len(refusals))
	for i, err := range refusals {
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = api.AdminOutcome(cmp.Or(err, failed))
	}
}
