package topics

import (
	"context"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/metadata/model"
)

// importPromote begins the promotion of topics, and waits for the brokers to finish it.
func (h *Handlers) importPromote(
	ctx context.Context, _ *api.Call, req *importapi.PromoteRequest, resp *importapi.TopicsResponse,
) {
	view := viewForImport(ctx, h, req.Topics, func(t importapi.PromoteTopic) string { return t.Topic }, resp)
	if view == nil {
		return
	}
	var promotions itemChanges[model.ImportChange]
	for _, t := range req.Topics {
		_, err := importedTopic(view, t.Topic, t.TopicID)
		edit := func(i *model.Import, logs model.ImportedLogs) (*model.Import, error) { return i.Promote(t.Ends, logs) }
		promotions.add(model.ImportChange{Topic: t.TopicID, Edit: edit}, err)
	}
	promotions.finish(h.Admin.ChangeImports(ctx, promotions.changes))
	for i, t := range req.Topics {
		err := promotions.outcomes[i]
		if err == nil {
			_, err = h.awaitImport(ctx, t.Topic)
		}
		resp.Topics = append(resp.Topics, h.describeImport(t.Topic, err))
	}
}
