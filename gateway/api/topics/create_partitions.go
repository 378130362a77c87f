package topics

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

func authorizeCreatePartitions(acl *auth.Checker, req *kmsg.CreatePartitionsRequest) api.Decision {
	denied := api.Filter(&req.Topics, func(t kmsg.CreatePartitionsRequestTopic) bool {
		return acl.Allows(access.Alter, access.Topic, t.Topic)
	})
	return api.EditResponse(func(resp *kmsg.CreatePartitionsResponse) {
		for _, t := range denied {
			resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{
				Topic: t.Topic, ErrorCode: api.TopicDenied,
			})
		}
	})
}

// createPartitions adds partitions to topics. The new partitions have leaders when it answers.
func (h *Handlers) createPartitions(
	ctx context.Context, c *api.Call, req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse,
) {
	topics, repeated := api.Distinct(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	view, failed := h.Member.Refresh(ctx)

	outcomes := make([]error, len(topics))
	var pending []int
	for i, t := range topics {
		if outcomes[i] = failed; repeated[t.Topic] {
			outcomes[i] = api.NamedTwice("topic", t.Topic)
		}
		if outcomes[i] == nil {
			pending = append(pending, i)
		}
	}
	for ; len(pending) > 0; view = h.Member.View() {
		var growths itemChanges[cluster.Growth]
		for _, i := range pending {
			growths.add(growthOf(view, topics[i]))
		}
		if !req.ValidateOnly {
			growths.finish(h.Admin.AddPartitions(ctx, growths.changes))
		}
		for n, i := range pending {
			outcomes[i] = growths.outcomes[n]
		}
		// Another request grew these topics first, perhaps by less, so they are tried again.
		pending = slices.DeleteFunc(pending, func(i int) bool {
			return !errors.Is(outcomes[i], model.ErrPartitionCount)
		})
	}

	for i, t := range topics {
		result := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		result.ErrorCode, result.ErrorMessage = api.AdminOutcome(c.NoteLimit(outcomes[i]))
		resp.Topics = append(resp.Topics, result)
	}
}

func growthOf(view *cluster.View, t kmsg.CreatePartitionsRequestTopic) (cluster.Growth, error) {
	topic, err := topicNamed(view, t.Topic)
	if err != nil {
		return cluster.Growth{}, err
	}
	if topic.Import.Unfinished() {
		return cluster.Growth{}, tiering.ErrImporting
	}
	current := len(topic.Partitions)
	return cluster.Growth{Topic: topic, Added: int(t.Count) - current}, checkGrowth(view, current, t)
}

func checkGrowth(view *cluster.View, current int, t kmsg.CreatePartitionsRequestTopic) error {
	added := int(t.Count) - current
	switch {
	case added <= 0:
		return api.Errorf(kerr.InvalidPartitions, "topic %q already has %d partitions, and the count can only rise",
			t.Topic, current)
	case t.Count > maxPartitions:
		return api.Errorf(kerr.PolicyViolation, "a topic has at most %d partitions", maxPartitions)
	case len(t.Assignment) > 0 && len(t.Assignment) != added:
		return api.Errorf(kerr.InvalidReplicaAssignment, "%d partitions are added, but %d are assigned",
			added, len(t.Assignment))
	}
	for _, a := range t.Assignment {
		if err := checkReplicasOfExisting(view, a.Replicas); err != nil {
			return err
		}
	}
	return nil
}
