package topics

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// importStop records why partitions cannot be copied any further, or that they may go on.
func (h *Handlers) importStop(
	ctx context.Context, _ *api.Call, req *importapi.StopRequest, resp *importapi.TopicsResponse,
) {
	view := viewForImport(ctx, h, req.Topics, func(t importapi.StopTopic) string { return t.Topic }, resp)
	if view == nil {
		return
	}
	var stops itemChanges[model.ImportChange]
	for _, t := range req.Topics {
		reasons, err := reasonsOf(view, t)
		edit := func(i *model.Import, _ model.ImportedLogs) (*model.Import, error) { return i.Stop(reasons) }
		stops.add(model.ImportChange{Topic: t.TopicID, Edit: edit}, err)
	}
	stops.finish(h.Admin.ChangeImports(ctx, stops.changes))
	for i, t := range req.Topics {
		resp.Topics = append(resp.Topics, h.describeImport(t.Topic, stops.outcomes[i]))
	}
}

// reasonsOf returns the reasons by partition, as text that Postgres can store.
func reasonsOf(view *cluster.View, t importapi.StopTopic) (map[int32]string, error) {
	topic, err := importedTopic(view, t.Topic, t.TopicID)
	if err != nil {
		return nil, err
	}
	reasons := map[int32]string{}
	for _, stop := range t.Stops {
		if !api.HasPartition(topic, stop.Partition) {
			return nil, api.Errorf(kerr.InvalidRequest, "topic %q has no partition %d", t.Topic, stop.Partition)
		}
		reason := stop.Reason[:min(len(stop.Reason), importapi.MaxReasonBytes)]
		reasons[stop.Partition] = strings.ToValidUTF8(strings.ReplaceAll(reason, "\x00", "?"), "?")
	}
	return reasons, nil
}
