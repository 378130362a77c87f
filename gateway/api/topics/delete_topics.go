package topics

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// authorizeDeleteTopics lets a client that may only describe a name learn that no topic has it.
func authorizeDeleteTopics(*auth.Checker, *kmsg.DeleteTopicsRequest) api.Decision {
	return api.Decision{Topics: func(acl *auth.Checker, ref api.TopicRef, topic *model.Topic) *kerr.Error {
		if !ref.ByID && !acl.Allows(access.Describe, access.Topic, ref.Name) {
			return kerr.TopicAuthorizationFailed
		}
		if topic == nil {
			return nil
		}
		return acl.Require(access.Delete, access.Topic, topic.Name)
	}}
}

// deleteTopics answers once no leader takes records for the topics. Their stored data is deleted in the background.
func (h *Handlers) deleteTopics(
	ctx context.Context, c *api.Call, req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse,
) {
	targets, repeated := api.Distinct(topicsToDelete(req), func(t api.TopicRef) api.TopicRef { return t })
	view, failed := h.Member.Refresh(ctx)

	var deletions itemChanges[model.TopicID]
	for _, target := range targets {
		result := kmsg.NewDeleteTopicsResponseTopic()
		if result.TopicID = target.ID; !target.ByID {
			result.Topic = &target.Name
		}
		var topic *model.Topic
		err := failed
		if repeated[target] {
			err = api.Errorf(kerr.InvalidRequest, "the request names this topic more than once")
		}
		if err == nil {
			topic, err = findTopicToDelete(view, target)
			if denial := c.CheckTopic(target, topic); denial != nil {
				err = denial
			}
		}
		if err == nil {
			result.Topic, result.TopicID = &topic.Name, topic.ID
			_, alsoByName := repeated[api.TopicRef{Name: topic.Name}]
			_, alsoByID := repeated[api.TopicRef{ID: topic.ID, ByID: true}]
			switch {
			case !alsoByName || !alsoByID:
				h.deletedAt.Add(topic.Name, time.Now())
			case !target.ByID:
				err = api.Errorf(kerr.InvalidRequest, "the request gives both the name and the id of topic %q",
					topic.Name)
			default:
				continue // The entry for its name is the topic's one answer.
			}
		}
		deletions.add(result.TopicID, err)
		resp.Topics = append(resp.Topics, result)
	}
	deletions.finish(h.Admin.DeleteTopics(ctx, deletions.changes))
	for i, err := range deletions.outcomes {
		resp.Topics[i].ErrorCode, resp.Topics[i].ErrorMessage = api.AdminOutcome(err)
	}
}

// topicsToDelete reads the topics of a request, which gives each by name or, from v6, by id.
func topicsToDelete(req *kmsg.DeleteTopicsRequest) []api.TopicRef {
	var targets []api.TopicRef
	for _, name := range req.TopicNames {
		targets = append(targets, api.TopicRef{Name: name})
	}
	for _, t := range req.Topics {
		target := api.TopicRef{ID: t.TopicID, ByID: t.Topic == nil}
		if !target.ByID {
			target.Name = *t.Topic
		}
		targets = append(targets, target)
	}
	return targets
}

func findTopicToDelete(view *cluster.View, ref api.TopicRef) (*model.Topic, error) {
	if ref.ByID == (ref.ID == uuid.Nil) {
		return nil, api.Errorf(kerr.InvalidRequest, "give either a topic's name or its id")
	}
	if !ref.ByID {
		return topicNamed(view, ref.Name)
	}
	if topic := ref.In(view); topic != nil {
		return topic, nil
	}
	return nil, api.Errorf(kerr.UnknownTopicID, "no topic has this id")
}
