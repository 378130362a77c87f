package gateway

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// doomedTopic is a topic as DeleteTopics names it: by name, or from v6 by id.
type doomedTopic struct {
	named bool
	name  string
	id    model.TopicID
}

// deleteTopicsAPI serves DeleteTopics. It answers once no leader takes records for
// the topic; the stored data goes in the background.
func deleteTopicsAPI() *api { return newAPI(kmsg.DeleteTopics, 6, (*Server).deleteTopics) }

func (s *Server) deleteTopics(ctx context.Context, c *call, req *kmsg.DeleteTopicsRequest) (*kmsg.DeleteTopicsResponse, error) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	targets, repeated := distinct(doomedTopics(req), func(t doomedTopic) doomedTopic { return t })
	view, failed := s.member.Refresh(ctx)

	resp := kmsg.NewPtrDeleteTopicsResponse()
	var deletions itemChanges[model.TopicID]
	for _, target := range targets {
		result := kmsg.NewDeleteTopicsResponseTopic()
		if result.TopicID = target.id; target.named {
			result.Topic = &target.name
		}
		var topic *model.Topic
		err := failed
		if repeated[target] {
			err = refuse(kerr.InvalidRequest, "the request names this topic more than once")
		}
		if err == nil {
			if topic, err = target.find(view); c.gate.forbidsDeletion(target, topic) {
				err = kerr.TopicAuthorizationFailed
			}
		}
		if err == nil {
			result.Topic, result.TopicID = &topic.Name, topic.ID
			_, alsoByName := repeated[doomedTopic{named: true, name: topic.Name}]
			_, alsoByID := repeated[doomedTopic{id: topic.ID}]
			switch {
			case !alsoByName || !alsoByID:
				s.deletedAt.Add(topic.Name, time.Now())
			case target.named:
				err = refuse(kerr.InvalidRequest, "the request gives both the name and the id of topic %q", topic.Name)
			default:
				continue // One answer a topic.
			}
		}
		deletions.add(result.TopicID, err)
		resp.Topics = append(resp.Topics, result)
	}
	deletions.finish(s.admin.DeleteTopics(ctx, deletions.changes))
	for i, err := range deletions.outcomes {
		resp.Topics[i].ErrorCode, resp.Topics[i].ErrorMessage = adminOutcome(err)
	}
	return resp, nil
}

func doomedTopics(req *kmsg.DeleteTopicsRequest) []doomedTopic {
	var targets []doomedTopic
	for _, name := range req.TopicNames {
		targets = append(targets, doomedTopic{named: true, name: name})
	}
	for _, t := range req.Topics {
		target := doomedTopic{named: t.Topic != nil, id: t.TopicID}
		if target.named {
			target.name = *t.Topic
		}
		targets = append(targets, target)
	}
	return targets
}

func (t doomedTopic) find(view *cluster.View) (*model.Topic, error) {
	if t.named == (t.id != uuid.Nil) {
		return nil, refuse(kerr.InvalidRequest, "give either a topic's name or its id")
	}
	if t.named {
		return topicNamed(view, t.name)
	}
	if topic := view.TopicByID(t.id); topic != nil {
		return topic, nil
	}
	return nil, refuse(kerr.UnknownTopicID, "no topic has this id")
}
