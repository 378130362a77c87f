package topics

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
)

var configResourceTypes = []kmsg.ConfigResourceType{
	kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger,
	kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig,
}

// authorizeListConfigResources, unlike Kafka, also leaves out the topics that the client may not describe.
func authorizeListConfigResources(acl *auth.Checker, req *kmsg.ListConfigResourcesRequest) api.Decision {
	if denial := acl.RequireOnCluster(access.DescribeConfigs); denial != nil {
		return api.RefuseIf(req, denial)
	}
	return api.EditResponse(func(resp *kmsg.ListConfigResourcesResponse) {
		api.Filter(&resp.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
			return r.Type != int8(kmsg.ConfigResourceTypeTopic) || acl.Sees(r.Name)
		})
	})
}

// listConfigResources lists what has settings (KIP-1142). v0 asks only for metrics subscriptions, and Varve has none.
func (h *Handlers) listConfigResources(
	ctx context.Context, _ *api.Call, req *kmsg.ListConfigResourcesRequest, resp *kmsg.ListConfigResourcesResponse,
) {
	for _, kind := range req.ResourceTypes {
		if !slices.Contains(configResourceTypes, kmsg.ConfigResourceType(kind)) {
			resp.ErrorCode = kerr.UnsupportedVersion.Code
			return
		}
	}
	view, err := h.Member.Refresh(ctx)
	if err != nil {
		resp.ErrorCode, _ = api.AdminOutcome(err)
		return
	}
	everything := req.Version > 0 && len(req.ResourceTypes) == 0
	wanted := func(kind kmsg.ConfigResourceType) bool {
		return everything || slices.Contains(req.ResourceTypes, int8(kind))
	}
	list := func(kind kmsg.ConfigResourceType, name string) {
		resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{
			Name: name, Type: int8(kind),
		})
	}
	if wanted(kmsg.ConfigResourceTypeBroker) {
		for _, b := range view.Brokers {
			list(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(b.NodeID)))
		}
	}
	if wanted(kmsg.ConfigResourceTypeTopic) {
		for _, t := range view.Topics() {
			list(kmsg.ConfigResourceTypeTopic, t.Name)
		}
	}
}
