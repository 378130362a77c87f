package topics

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// A deletion keeps the next Metadata request from creating the topic again, within these bounds.
const (
	rememberedDeletions = 10_000
	deletionMemory      = time.Minute
)

// kafkaInternalTopics hold state that Varve keeps in Postgres. A tool that reads one of them must learn that it is
// missing, and not get an empty topic of that name.
var kafkaInternalTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state"}

// AutoCreate creates those of a Metadata request's topics that are missing and may be created. It returns the names
// that the client should ask for again if the view still lacks them, which is none if the cluster is full.
func (h *Handlers) AutoCreate(ctx context.Context, c *api.Call, wanted []api.TopicRef) (pending map[string]bool) {
	ctx, cancel := context.WithTimeout(ctx, api.LoadTimeout)
	defer cancel()
	pending = map[string]bool{}
	var specs []cluster.TopicSpec
	for _, ref := range wanted {
		if !ref.ByID && ref.In(h.Member.View()) == nil && h.createsOnDemand(c, ref.Name) {
			pending[ref.Name] = true
			specs = append(specs, h.newTopicSpec(ref.Name, h.DefaultPartitions, nil))
		}
	}
	for _, err := range h.Admin.CreateTopics(ctx, specs) {
		if errors.Is(c.NoteLimit(err), model.ErrTooManyTopics) || errors.Is(err, model.ErrTooManyPartitions) {
			return nil
		}
	}
	return pending
}

func (h *Handlers) createsOnDemand(c *api.Call, name string) bool {
	if topicconfig.ValidateName(name) != nil || slices.Contains(kafkaInternalTopics, name) {
		return false
	}
	if c.CheckTopic(api.TopicRef{Name: name}, nil) != nil {
		return false
	}
	// Many clients allow creation in every request, even in the one that checks that a deletion has worked. That one
	// must see the topic gone, as on Kafka. A client that does want the topic asks again.
	deleted, remembered := h.deletedAt.Peek(name)
	h.deletedAt.Remove(name)
	return !remembered || time.Since(deleted) > deletionMemory
}
