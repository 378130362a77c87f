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
// Version 5 has the client name the node that it expects, which behind one
// address it cannot know.
func apiVersionsAPI() *api {
	a := newAPI(kmsg.ApiVersions, 4, (*Server).apiVersions)
	a.beforeLogin = true
	return a
}

var features = []struct {
	name  string
	level int16
}{{"group.version", 1}, {"transaction.version", 2}}

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func (s *Server) apiVersions(_ context.Context, _ *call, req *kmsg.ApiVersionsRequest) (*kmsg.ApiVersionsResponse, error) {
	resp := kmsg.NewPtrApiVersionsResponse()
	if req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)) {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp, nil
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

// unsupportedAPIVersions tells a newer client, in the oldest layout, which
// version to ask with.
func unsupportedAPIVersions(a *api) *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: a.key.Int16(), MaxVersion: a.maxVersion}}
	return resp
}
