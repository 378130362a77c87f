package gateway

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

const noEpoch = -1

// topicRef is how a request names a topic: by id in the newest versions.
type topicRef struct {
	name string
	id   model.TopicID
	byID bool
}

func (r topicRef) in(view *cluster.View) *model.Topic {
	if r.byID {
		return view.TopicByID(r.id)
	}
	return view.Topic(r.name)
}

// leaderIn returns the partition's leader, or nobody.
func (r topicRef) leaderIn(view *cluster.View, index int32) model.SessionID {
	if topic := r.in(view); topic != nil && index >= 0 && int(index) < len(topic.Partitions) {
		return topic.Partitions[index].Leader
	}
	return model.SessionID{}
}

// finder finds the partitions of one request. Before it refuses any, it asks
// Postgres, once: the client may know of a change that we have not seen yet.
type finder struct {
	server   *Server
	gate     *gate
	view     *cluster.View
	deadline time.Time
	asked    bool
	askErr   error
}

func (s *Server) newFinder(c *call) *finder {
	return &finder{server: s, gate: c.gate, view: s.member.View(), deadline: time.Now().Add(loadTimeout)}
}

// find returns a partition that this broker leads. epoch is the leader epoch
// that the client believes in, or noEpoch.
func (f *finder) find(ctx context.Context, ref topicRef, index, epoch int32) (*model.Topic, *tiering.Partition, error) {
	if denial := f.gate.topicDenial(ref, f.view); denial != nil {
		return nil, nil, denial
	}
	if !f.server.member.Leased() {
		return nil, nil, tiering.ErrNotLeader
	}
	topic, err := f.check(ref, index, epoch)
	if err != nil && !f.asked {
		f.ask(ctx)
		return f.find(ctx, ref, index, epoch)
	}
	if err != nil && f.askErr != nil {
		return nil, nil, tiering.ErrNotLeader
	}
	if err != nil {
		return topic, nil, err
	}
	p, err := f.server.log.Partition(ctx, topic, index, f.deadline)
	return topic, p, err
}

func (f *finder) ask(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, f.deadline)
	defer cancel()
	f.asked = true
	_, f.askErr = f.server.member.Refresh(ctx)
	f.view = f.server.member.View()
}

func (f *finder) check(ref topicRef, index, epoch int32) (*model.Topic, error) {
	topic := ref.in(f.view)
	switch {
	case topic == nil && ref.byID:
		return nil, kerr.UnknownTopicID
	case topic == nil || index < 0 || int(index) >= len(topic.Partitions):
		return nil, kerr.UnknownTopicOrPartition
	}
	placed := topic.Partitions[index]
	switch {
	case epoch >= 0 && epoch < placed.Epoch:
		return topic, kerr.FencedLeaderEpoch
	case epoch > placed.Epoch:
		return topic, kerr.UnknownLeaderEpoch
	case placed.Leader != f.server.member.ID():
		return topic, tiering.ErrNotLeader
	}
	return topic, nil
}

// confirm is the ownership check that must come between the arrival of a
// request and any answer that says where a log ends.
func (s *Server) confirm(ctx context.Context) error {
	if !s.member.Leased() {
		return tiering.ErrNotLeader
	}
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	return s.log.Confirm(ctx)
}
