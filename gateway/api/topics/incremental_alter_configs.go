package topics

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/topicconfig"
)

type configEdit = kmsg.IncrementalAlterConfigsRequestResourceConfig

func authorizeIncrementalAlterConfigs(acl *auth.Checker, req *kmsg.IncrementalAlterConfigsRequest) api.Decision {
	denied := filterConfigResources(acl, access.AlterConfigs, &req.Resources,
		func(r kmsg.IncrementalAlterConfigsRequestResource) configResource {
			return configResource{r.ResourceType, r.ResourceName}
		})
	return api.EditResponse(func(resp *kmsg.IncrementalAlterConfigsResponse) {
		for _, r := range denied {
			resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource(r))
		}
	})
}

// incrementalAlterConfigs edits single settings (KIP-339). A topic's edits are applied under its row lock, all or none,
// so that concurrent requests do not undo each other.
func (h *Handlers) incrementalAlterConfigs(
	ctx context.Context, _ *api.Call,
	req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse,
) {
	changes := make([]configChange, len(req.Resources))
	for i, r := range req.Resources {
		changes[i] = configChange{configResource: configResource{r.ResourceType, r.ResourceName}, edits: r.Configs}
	}
	for _, result := range h.changeConfigs(ctx, changes, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource(result))
	}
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
			return api.Errorf(kerr.InvalidConfig, "%v", err)
		case setting.Type != topicconfig.List:
			return api.Errorf(kerr.InvalidConfig, "topic setting %s is not a list, so it can only be set or deleted",
				edit.Name)
		case edit.Op == kmsg.IncrementalAlterConfigOpAppend:
			overrides[edit.Name] = setting.Append(overrides, *edit.Value)
		default:
			overrides[edit.Name] = setting.Subtract(overrides, *edit.Value)
		}
	default:
		return api.Errorf(kerr.InvalidRequest, "unknown operation %d on topic setting %.80q", edit.Op, edit.Name)
	}
	return nil
}
