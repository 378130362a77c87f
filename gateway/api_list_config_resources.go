package gateway

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var configResourceTypes = []kmsg.ConfigResourceType{
	kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger,
	kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig,
}

// listConfigResourcesAPI serves ListConfigResources (KIP-1142). Version 0 asks for
// client metrics subscriptions alone, of which Varve has none.
func listConfigResourcesAPI() *api {
	return newAPI(kmsg.ListConfigResources, 1, (*Server).listConfigResources)
}

func (s *Server) listConfigResources(
	ctx context.Context, _ *call, req *kmsg.ListConfigResourcesRequest,
) (*kmsg.ListConfigResourcesResponse, error) {
	resp := kmsg.NewPtrListConfigResourcesResponse()
	for _, kind := range req.ResourceTypes {
		if !slices.Contains(configResourceTypes, kmsg.ConfigResourceType(kind)) {
			resp.ErrorCode = kerr.UnsupportedVersion.Code
			return resp, nil
		}
	}
	ctx, cancel := adminContext(ctx, 0)
	defer cancel()
	view, err := s.member.Refresh(ctx)
	if err != nil {
		resp.ErrorCode, _ = adminOutcome(err)
		return resp, nil
	}
	everything := req.Version > 0 && len(req.ResourceTypes) == 0
	wanted := func(kind kmsg.ConfigResourceType) bool {
		return everything || slices.Contains(req.ResourceTypes, int8(kind))
	}
	list := func(kind kmsg.ConfigResourceType, name string) {
		resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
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
	return resp, nil
}
