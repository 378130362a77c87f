package gateway

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// groupCode is errorCode for the group APIs.
func groupCode(err error) int16 { return errorCode(err, kerr.CoordinatorNotAvailable) }

// ownedByGroup gives a's requests to the coordinator of the group that they name.
func ownedByGroup[Req kmsg.Request](a *api, groupOf func(Req) string) *api {
	return ownedBy(a, func(view *cluster.View, req Req) model.SessionID {
		return view.Shards[model.ShardOf(groupOf(req))].Leader
	})
}

// whileListening returns a context for a request that may be parked for
// minutes. It ends when the client goes, or the server drains.
func (c *call) whileListening(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case <-c.hungUp:
			cancel()
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		cancel()
		watcher.Wait()
	}
}

func identity(memberID string, instanceID *string) group.Identity {
	return group.Identity{MemberID: memberID, InstanceID: *cmp.Or(instanceID, new(""))}
}

// groupClient gives the host as Kafka does, which is how Java prints an address.
func groupClient(c *call) group.Client {
	return group.Client{ID: c.clientID, Host: "/" + c.host}
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func fromMillis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

// distinctGroups keeps a short request from asking for a large answer many times over.
func distinctGroups(ids []string) []string {
	ids, _ = distinct(ids, func(id string) string { return id })
	return ids
}

// offsetTopics finds the topics that a request about offsets names. It asks
// Postgres, once, before it calls a topic or a partition unknown.
type offsetTopics struct {
	member    *cluster.Member
	gate      *gate
	view      *cluster.View
	byID      bool
	refreshed bool
	err       error
}

func (s *Server) offsetTopics(g *gate, byID bool) *offsetTopics {
	return &offsetTopics{member: s.member, gate: g, view: s.member.View(), byID: byID}
}

// find returns the topic that has the partition, or else an error code.
func (t *offsetTopics) find(ctx context.Context, name string, id model.TopicID, partition int32) (*model.Topic, int16) {
	ref := topicRef{name: name, id: id, byID: t.byID}
	if denial := t.gate.topicDenial(ref, t.view); denial != nil {
		return nil, denial.Code
	}
	topic := ref.in(t.view)
	switch {
	case topic != nil && partition >= 0 && int(partition) < len(topic.Partitions):
		return topic, 0
	case !t.refreshed:
		t.refresh(ctx)
		return t.find(ctx, name, id, partition)
	case t.err != nil:
		return nil, groupCode(t.err)
	case topic == nil && t.byID:
		return nil, kerr.UnknownTopicID.Code
	}
	return nil, kerr.UnknownTopicOrPartition.Code
}

func (t *offsetTopics) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	view, err := t.member.Refresh(ctx)
	if t.refreshed, t.err = true, err; err == nil {
		t.view = view
	}
}
