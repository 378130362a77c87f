package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/topicconfig"
)

type configEdit = kmsg.IncrementalAlterConfigsRequestResourceConfig

// incrementalAlterConfigsAPI serves IncrementalAlterConfigs (KIP-339). A topic's
// edits are applied under its row lock, all or none, so concurrent ones add up.
func incrementalAlterConfigsAPI() *api {
	return newAPI(kmsg.IncrementalAlterConfigs, 1, (*Server).incrementalAlterConfigs)
}

func (s *Server) incrementalAlterConfigs(
	ctx context.Context, _ *call, req *kmsg.IncrementalAlterConfigsRequest,
) (*kmsg.IncrementalAlterConfigsResponse, error) {
	changes := make([]configChange, len(req.Resources))
	for i, r := range req.Resources {
		changes[i] = configChange{configResource: configResource{r.ResourceType, r.ResourceName}, edits: r.Configs}
	}
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for _, result := range s.changeConfigs(ctx, changes, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource(result))
	}
	return resp, nil
}

func applyEdit(overrides map[string]string, edit configEdit) error {
	switch edit.Op {
	case kmsg.IncrementalAlterConfigOpSet:
		overrides[edit.Name] = *edit.Value
	case kmsg.IncrementalAlterConfigOpDelete:
		delete(overrides, edit.Name)
	case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
		setting, err := topicconfig.Lookup(edit.Name)
		switch {
		case err != nil:
			return refuse(kerr.InvalidConfig, "%v", err)
		case setting.Type != topicconfig.List:
			return refuse(kerr.InvalidConfig, "topic setting %s is not a list, so it can only be set or deleted", edit.Name)
		case edit.Op == kmsg.IncrementalAlterConfigOpAppend:
			overrides[edit.Name] = setting.Append(overrides, *edit.Value)
		default:
			overrides[edit.Name] = setting.Subtract(overrides, *edit.Value)
		}
	default:
		return refuse(kerr.InvalidRequest, "unknown operation %d on topic setting %.80q", edit.Op, edit.Name)
	}
	return nil
}
