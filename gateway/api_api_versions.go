package gateway

import (
	"context"
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// apiVersionsAPI answers from memory: some clients allow it only a second.
// In version 5 the client names the cluster and the node that it means to reach
// (KIP-1242).
func apiVersionsAPI() *api {
	a := newAPI(kmsg.ApiVersions, 5, (*Server).apiVersions)
	a.beforeLogin = true
	return a
}

var features = []struct {
	name  string
	level int16
}{{"group.version", 1}, {"transaction.version", 2}}

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func (s *Server) apiVersions(_ context.Context, c *call, req *kmsg.ApiVersionsRequest) (*kmsg.ApiVersionsResponse, error) {
	resp := kmsg.NewPtrApiVersionsResponse()
	if req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)) {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp, nil
	}
	if req.Version >= 5 {
		if refusal := s.noteMeantNode(c.client, req); refusal != nil {
			resp.ErrorCode = refusal.Code
			return resp, nil
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s.apis)) {
		resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: s.apis[key].maxVersion})
	}
	// Clients switch to transactions v2 (KIP-890) on seeing its feature level.
	resp.FinalizedFeaturesEpoch = 1
	for _, feature := range features {
		resp.SupportedFeatures = append(resp.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{Name: feature.name, MinVersion: feature.level, MaxVersion: feature.level})
		resp.FinalizedFeatures = append(resp.FinalizedFeatures,
			kmsg.ApiVersionsResponseFinalizedFeature{Name: feature.name, MinVersionLevel: feature.level, MaxVersionLevel: feature.level})
	}
	return resp, nil
}

// noteMeantNode remembers which node a connection is for. It refuses one that is
// for another cluster, or for a node at another address. Behind one address, any
// broker stands in for any other.
func (s *Server) noteMeantNode(c *client, req *kmsg.ApiVersionsRequest) *kerr.Error {
	switch {
	case (req.ClusterID == nil) != (req.NodeID == -1):
		return kerr.InvalidRequest
	case req.ClusterID == nil:
		return nil
	case *req.ClusterID != s.clusterID:
		return kerr.RebootstrapRequired
	}
	view := s.member.View()
	if meant := brokerWithID(view, req.NodeID); meant != nil && !s.sharesAddress(view, c, meant) {
		return kerr.RebootstrapRequired
	}
	c.meantFor = req.NodeID
	return nil
}

// unsupportedAPIVersions tells a newer client, in the oldest layout, which
// version to ask with.
func unsupportedAPIVersions(a *api) *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: a.key.Int16(), MaxVersion: a.maxVersion}}
	return resp
}
