package gateway

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// createPartitionsAPI serves CreatePartitions. The new partitions have leaders
// when it answers.
func createPartitionsAPI() *api { return newAPI(kmsg.CreatePartitions, 3, (*Server).createPartitions) }

func (s *Server) createPartitions(ctx context.Context, c *call, req *kmsg.CreatePartitionsRequest) (*kmsg.CreatePartitionsResponse, error) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	topics, repeated := distinct(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	view, failed := s.member.Refresh(ctx)

	outcomes := make([]error, len(topics))
	var pending []int
	for i, t := range topics {
		if outcomes[i] = failed; repeated[t.Topic] {
			outcomes[i] = namedTwice("topic", t.Topic)
		}
		if outcomes[i] == nil {
			pending = append(pending, i)
		}
	}
	for ; len(pending) > 0; view = s.member.View() {
		var growths itemChanges[cluster.Growth]
		for _, i := range pending {
			growths.add(growthOf(view, topics[i]))
		}
		if !req.ValidateOnly {
			growths.finish(s.admin.AddPartitions(ctx, growths.changes))
		}
		for n, i := range pending {
			outcomes[i] = growths.outcomes[n]
		}
		// Someone else grew these topics first, perhaps by less.
		pending = slices.DeleteFunc(pending, func(i int) bool {
			return !errors.Is(outcomes[i], model.ErrPartitionCount)
		})
	}

	resp := kmsg.NewPtrCreatePartitionsResponse()
	for i, t := range topics {
		result := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		result.ErrorCode, result.ErrorMessage = adminOutcome(s.noteLimit(c, outcomes[i]))
		resp.Topics = append(resp.Topics, result)
	}
	return resp, nil
}

func growthOf(view *cluster.View, t kmsg.CreatePartitionsRequestTopic) (cluster.Growth, error) {
	topic, err := topicNamed(view, t.Topic)
	if err != nil {
		return cluster.Growth{}, err
	}
	current := len(topic.Partitions)
	return cluster.Growth{Topic: topic, Added: int(t.Count) - current}, checkGrowth(view, current, t)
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
		if err := checkReplicasOfExisting(view, a.Replicas); err != nil {
			return err
		}
	}
	return nil
}
