package cluster

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
)

const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func authorizeDescribeCluster(acl *auth.Checker, _ *kmsg.DescribeClusterRequest) api.Decision {
	return api.EditResponse(func(resp *kmsg.DescribeClusterResponse) {
		acl.MaskOperations(&resp.ClusterAuthorizedOperations, access.Cluster, access.ClusterName)
	})
}

// describeCluster gives the brokers that Metadata lists. A fenced broker is gone for good, so none is ever reported.
func (h *Handlers) describeCluster(
	ctx context.Context, c *api.Call, req *kmsg.DescribeClusterRequest, resp *kmsg.DescribeClusterResponse,
) {
	switch req.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		resp.ErrorCode = kerr.MismatchedEndpointType.Code
		resp.ErrorMessage = new("Varve has no controllers; connect to it as to a broker")
		return
	default:
		resp.ErrorCode = kerr.UnsupportedEndpointType.Code
		resp.ErrorMessage = new("unknown endpoint type")
		return
	}
	// If this aborts the call, the empty response is not sent.
	var described kmsg.MetadataResponse
	h.metadata(ctx, c, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}}, &described)
	resp.ClusterID, resp.ControllerID = h.ClusterID, described.ControllerID
	for _, b := range described.Brokers {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{
			NodeID: b.NodeID, Host: b.Host, Port: b.Port, Rack: b.Rack,
		})
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations
	}
}
