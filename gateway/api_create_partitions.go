package gateway

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
)

// createPartitionsAPI serves CreatePartitions. The new partitions have leaders
// when it answers.
func createPartitionsAPI() *api { return newAPI(kmsg.CreatePartitions, 3, (*Server).createPartitions) }

func (s *Server) createPartitions(ctx context.Context, c *call, req *kmsg.CreatePartitionsRequest) (*kmsg.CreatePartitionsResponse, error) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	topics, repeated := distinct(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	view, failed := s.member.Refresh(ctx)

	resp := kmsg.NewPtrCreatePartitionsResponse()
	for _, t := range topics {
		err := failed
		if repeated[t.Topic] {
			err = namedTwice("topic", t.Topic)
		}
		if err == nil {
			err = s.growTopic(ctx, view, t, req.ValidateOnly)
		}
		result := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		result.ErrorCode, result.ErrorMessage = adminOutcome(s.noteLimit(c, err))
		resp.Topics = append(resp.Topics, result)
	}
	return resp, nil
}

func (s *Server) growTopic(ctx context.Context, view *cluster.View, t kmsg.CreatePartitionsRequestTopic, validateOnly bool) error {
	for {
		topic, err := topicNamed(view, t.Topic)
		if err != nil {
			return err
		}
		current := len(topic.Partitions)
		if err := checkGrowth(view, current, t); err != nil || validateOnly {
			return err
		}
		err = s.member.Session().AddPartitions(ctx, topic.ID, current, s.member.View().LeadersFor(int(t.Count)-current))
		// Someone else grew the topic first, perhaps by less.
		overtaken := errors.Is(err, metadata.ErrPartitionCount)
		if err != nil && !overtaken {
			return err
		}
		if view, err = s.member.Refresh(ctx); err != nil || !overtaken {
			return err
		}
	}
}

func checkGrowth(view *cluster.View, current int, t kmsg.CreatePartitionsRequestTopic) error {
	added := int(t.Count) - current
	switch {
	case added <= 0:
		return refuse(kerr.InvalidPartitions, "topic %q already has %d partitions, and the count can only rise", t.Topic, current)
	case t.Count > maxPartitions:
		return refuse(kerr.PolicyViolation, "a topic has at most %d partitions", maxPartitions)
	case len(t.Assignment) > 0 && len(t.Assignment) != added:
		return refuse(kerr.InvalidReplicaAssignment, "%d partitions are added, but %d are assigned", added, len(t.Assignment))
	}
	for _, a := range t.Assignment {
		if err := checkReplicas(view, a.Replicas); err != nil {
			return err
		}
	}
	return nil
}
