package cluster

import (
	"context"
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/gateway/wire"
)

var features = []struct {
	name  string
	level int16
}{{"group.version", 1}, {"transaction.version", 2}}

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

// apiVersions answers from memory, because some clients allow it only a second. In v5 the client names the cluster and
// the node that it means to reach (KIP-1242).
func (h *Handlers) apiVersions(
	_ context.Context, c *api.Call, req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse,
) {
	named := softwareName.MatchString(req.ClientSoftwareName) && softwareName.MatchString(req.ClientSoftwareVersion)
	if req.Version >= 3 && !named {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return
	}
	if req.Version >= 3 {
		c.Habits = api.HabitsOf(req.ClientSoftwareName, req.ClientSoftwareVersion)
	}
	if req.Version >= 5 {
		if refusal := h.noteIntendedNode(c.Client, req); refusal != nil {
			resp.ErrorCode = refusal.Code
			return
		}
	}
	for _, a := range h.Advertised {
		// Tools take a key that they do not know for a sign of some other broker, or of a newer Kafka.
		if !wire.IsKafkas(a.Key) && req.ClientSoftwareName != importapi.ClientName {
			continue
		}
		resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{
			ApiKey: a.Key.Int16(), MaxVersion: a.MaxVersion,
		})
	}
	// Clients switch to transactions v2 (KIP-890) on seeing its feature level.
	resp.FinalizedFeaturesEpoch = 1
	for _, feature := range features {
		resp.SupportedFeatures = append(resp.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{
				Name: feature.name, MinVersion: feature.level, MaxVersion: feature.level,
			})
		resp.FinalizedFeatures = append(resp.FinalizedFeatures,
			kmsg.ApiVersionsResponseFinalizedFeature{
				Name: feature.name, MinVersionLevel: feature.level, MaxVersionLevel: feature.level,
			})
	}
}

// noteIntendedNode remembers which node a connection is for. It refuses a connection that is for another cluster, or
// for a node that this broker does not stand in for.
func (h *Handlers) noteIntendedNode(c *api.Client, req *kmsg.ApiVersionsRequest) *kerr.Error {
	switch {
	case (req.ClusterID == nil) != (req.NodeID == -1):
		return kerr.InvalidRequest
	case req.ClusterID == nil:
		return nil
	case *req.ClusterID != h.ClusterID:
		return kerr.RebootstrapRequired
	}
	view := h.Member.View()
	if meant := brokers.WithID(view, req.NodeID); meant != nil && !h.Brokers.StandsIn(view, c, meant) {
		return kerr.RebootstrapRequired
	}
	c.IntendedNode = req.NodeID
	return nil
}
