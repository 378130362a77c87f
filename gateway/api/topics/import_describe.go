package topics

import (
	"context"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/metadata/access"
)

func authorizeImportDescribe(acl *auth.Checker, req *importapi.DescribeRequest) api.Decision {
	return api.RefuseIf(req, acl.RequireOnCluster(access.Describe))
}

// importDescribe says how far the imports of topics have come.
func (h *Handlers) importDescribe(
	ctx context.Context, _ *api.Call, req *importapi.DescribeRequest, resp *importapi.TopicsResponse,
) {
	view := viewForImport(ctx, h, req.Topics, func(name string) string { return name }, resp)
	if view == nil {
		return
	}
	for _, name := range req.Topics {
		_, err := topicNamed(view, name)
		resp.Topics = append(resp.Topics, h.describeImport(name, err))
	}
	for _, t := range view.Topics() {
		if len(req.Topics) == 0 && t.Import != nil {
			resp.Topics = append(resp.Topics, h.describeImport(t.Name, nil))
		}
	}
}
