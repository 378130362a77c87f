package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

// describeClusterAPI serves DescribeCluster with the brokers that Metadata lists.
// A fenced broker is gone for good, so none is ever reported.
func describeClusterAPI() *api { return newAPI(kmsg.DescribeCluster, 2, (*Server).describeCluster) }

func (s *Server) describeCluster(ctx context.Context, c *call, req *kmsg.DescribeClusterRequest) (*kmsg.DescribeClusterResponse, error) {
	resp := kmsg.NewPtrDescribeClusterResponse()
	switch req.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		resp.ErrorCode, resp.ErrorMessage = kerr.MismatchedEndpointType.Code, new("Varve has no controllers; connect to it as to a broker")
		return resp, nil
	default:
		resp.ErrorCode, resp.ErrorMessage = kerr.UnsupportedEndpointType.Code, new("unknown endpoint type")
		return resp, nil
	}
	described, err := s.metadata(ctx, c, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}})
	if err != nil {
		return nil, err
	}
	resp.ClusterID, resp.ControllerID = s.clusterID, described.ControllerID
	for _, b := range described.Brokers {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.NodeID, Host: b.Host, Port: b.Port})
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations
	}
	return resp, nil
}
