package topics

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// This file has what the APIs of package importapi share.

// authorizeImport is the rule of the requests that change an import. They can put any records into any empty topic, so
// they need the right that could also grant all others.
func authorizeImport[Req kmsg.Request](acl *auth.Checker, req Req) api.Decision {
	return api.RefuseIf(req, acl.RequireOnCluster(access.Alter))
}

// importTimeout has a handler answer before a client gives up. An adoption or a promotion goes on without it.
func importTimeout[Req kmsg.Request](
	handle api.Handler[Req, *importapi.TopicsResponse],
) api.Handler[Req, *importapi.TopicsResponse] {
	return func(ctx context.Context, c *api.Call, req Req, resp *importapi.TopicsResponse) {
		ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
		defer cancel()
		handle(ctx, c, req, resp)
	}
}

var importStates = map[model.ImportState]importapi.State{
	model.Adopting:  importapi.Adopting,
	model.Importing: importapi.Importing,
	model.Promoting: importapi.Promoting,
	model.Promoted:  importapi.Promoted,
}

// viewForImport returns a fresh view for a request that names some topics. It returns nil if it has refused the request
// instead, in resp.
func viewForImport[T any](
	ctx context.Context, h *Handlers, topics []T, nameOf func(T) string, resp *importapi.TopicsResponse,
) *cluster.View {
	view, err := h.Member.Refresh(ctx)
	_, repeated := api.Distinct(topics, nameOf)
	for name, twice := range repeated {
		if twice {
			err = api.NamedTwice("topic", name)
		}
	}
	if resp.ErrorCode, resp.ErrorMessage = api.ImportOutcome(err); err != nil {
		return nil
	}
	return view
}

// importedTopic returns the topic that a request names by both its name and its id.
func importedTopic(view *cluster.View, name string, id model.TopicID) (*model.Topic, error) {
	topic, err := topicNamed(view, name)
	if err == nil && topic.ID != id {
		return nil, api.Errorf(kerr.UnknownTopicID, "topic %q has been deleted and made anew", name)
	}
	return topic, err
}

// describeImport returns a topic's part of a response, as of the latest view.
func (h *Handlers) describeImport(name string, outcome error) importapi.Topic {
	described := importapi.Topic{Topic: name}
	described.ErrorCode, described.ErrorMessage = api.ImportOutcome(outcome)
	topic := h.Member.View().Topic(name)
	if topic == nil {
		return described
	}
	described.TopicID, described.Partitions = topic.ID, int32(len(topic.Partitions))
	if i := topic.Import; i != nil {
		described.State, described.Ends = importStates[i.State], i.Ends
		described.Source = importapi.Source{ClusterID: i.Cluster, TopicID: i.Topic}
		for _, index := range slices.Sorted(maps.Keys(i.Stops)) {
			described.Stops = append(described.Stops, importapi.Stop{Partition: index, Reason: i.Stops[index]})
		}
	}
	return described
}

// awaitImport returns a topic once its import is at rest.
func (h *Handlers) awaitImport(ctx context.Context, name string) (*model.Topic, error) {
	topic, err := topicNamed(h.Member.View(), name)
	if err != nil {
		return nil, err
	}
	if err := h.Admin.AwaitImport(ctx, topic.ID); err != nil {
		return nil, api.Errorf(kerr.RequestTimedOut, "the leaders of topic %q have not let go of it yet", name)
	}
	return topicNamed(h.Member.View(), name)
}
