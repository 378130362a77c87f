package gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

const (
	rememberedDeletions = 10_000
	deletionMemory      = time.Minute
)

// kafkaInternalTopics hold state that Varve keeps in Postgres. A tool that reads
// one must learn that it is missing, and not get an empty topic of that name.
var kafkaInternalTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state"}

func (s *Server) autoCreates(req *kmsg.MetadataRequest) bool {
	// Versions without the flag mean true.
	return s.settings.AutoCreateTopics && (req.AllowAutoTopicCreation || req.Version < 4)
}

// autoCreate creates the missing topics that it may. It returns the names that
// are worth asking for again if the view lacks them: none, if the cluster is full.
func (s *Server) autoCreate(ctx context.Context, c *call, wanted []kmsg.MetadataRequestTopic) (pending map[string]bool) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	pending = map[string]bool{}
	wanted, _ = distinct(wanted, metadataRef)
	var specs []cluster.TopicSpec
	for _, t := range wanted {
		ref := metadataRef(t)
		if !ref.byID && ref.in(s.member.View()) == nil && s.createsOnDemand(c, ref.name) {
			pending[ref.name] = true
			specs = append(specs, s.newTopicSpec(ref.name, s.settings.DefaultPartitions, nil))
		}
	}
	for _, err := range s.admin.CreateTopics(ctx, specs) {
		if errors.Is(s.noteLimit(c, err), model.ErrTooManyTopics) || errors.Is(err, model.ErrTooManyPartitions) {
			return nil
		}
	}
	return pending
}

func (s *Server) createsOnDemand(c *call, name string) bool {
	if topicconfig.ValidateName(name) != nil || slices.Contains(kafkaInternalTopics, name) || !c.gate.mayAutoCreate(name) {
		return false
	}
	// A client that checks its deletion must see the topic gone, as on Kafka, though
	// many allow creation in every request. One that wants the topic asks again.
	deleted, remembered := s.deletedAt.Peek(name)
	s.deletedAt.Remove(name)
	return !remembered || time.Since(deleted) > deletionMemory
}
