package security

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
)

func authorizeDescribeSCRAMCredentials(acl *auth.Checker, req *kmsg.DescribeUserSCRAMCredentialsRequest) api.Decision {
	if acl.RequireOnCluster(access.Describe) == nil {
		return api.Decision{}
	}
	denied := []kmsg.DescribeUserSCRAMCredentialsResponseResult{
		{ErrorCode: api.ClusterDenied, ErrorMessage: api.DeniedMessage()},
	}
	return api.Decision{Refusal: &kmsg.DescribeUserSCRAMCredentialsResponse{
		ErrorCode: api.ClusterDenied, ErrorMessage: api.DeniedMessage(), Results: slices.Repeat(denied, len(req.Users)),
	}}
}

// describeSCRAMCredentials lists the mechanisms that users have (KIP-554). Naming no user means all.
func (h *Handlers) describeSCRAMCredentials(
	ctx context.Context, _ *api.Call,
	req *kmsg.DescribeUserSCRAMCredentialsRequest, resp *kmsg.DescribeUserSCRAMCredentialsResponse,
) {
	view, err := h.Member.Refresh(ctx)
	if resp.ErrorCode, resp.ErrorMessage = api.AdminOutcome(err); err != nil {
		return
	}
	var names []string
	for _, user := range req.Users {
		names = append(names, user.Name)
	}
	if names == nil {
		for _, c := range view.Access.Credentials {
			names = append(names, c.User)
		}
		names = slices.Compact(names)
	}
	names, repeated := api.Distinct(names, func(name string) string { return name })
	for _, name := range names {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		held := view.Access.CredentialsOf(name)
		switch {
		case repeated[name]:
			result.ErrorCode, result.ErrorMessage = api.AdminOutcome(api.Errorf(kerr.DuplicateResource,
				"the request names user %.250q more than once", name))
		case len(held) == 0:
			result.ErrorCode, result.ErrorMessage = api.AdminOutcome(api.Errorf(kerr.ResourceNotFound,
				"user %.250q does not exist", name))
		default:
			for _, c := range held {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
						Mechanism: int8(c.Mechanism), Iterations: c.Iterations,
					})
			}
		}
		resp.Results = append(resp.Results, result)
	}
}
