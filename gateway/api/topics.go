package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// TopicRef is how a request names a topic: by name or, in the newest versions, by id.
type TopicRef struct {
	Name string
	ID   model.TopicID
	ByID bool
}

// In returns the topic, or nil if the view has none such.
func (r TopicRef) In(view *cluster.View) *model.Topic {
	if r.ByID {
		return view.TopicByID(r.ID)
	}
	return view.Topic(r.Name)
}

// LeaderIn returns the leader of one of the topic's partitions, or the zero id if there is no such partition.
func (r TopicRef) LeaderIn(view *cluster.View, index int32) model.SessionID {
	if topic := r.In(view); HasPartition(topic, index) {
		return topic.Partitions[index].Leader
	}
	return model.SessionID{}
}

// HasPartition reports whether the topic, which may be nil, has a partition with that index.
func HasPartition(topic *model.Topic, index int32) bool {
	return topic != nil && index >= 0 && int(index) < len(topic.Partitions)
}

// TopicFinder looks up the topics that one request to a coordinator names. Before it calls a topic or a partition
// unknown, it reads a fresh view from Postgres, at most once: the client may know of a change that this broker does
// not.
type TopicFinder struct {
	member     *cluster.Member
	call       *Call
	view       *cluster.View
	refreshed  bool
	refreshErr error
}

// NewTopicFinder returns the finder for one request.
func NewTopicFinder(member *cluster.Member, c *Call) *TopicFinder {
	return &TopicFinder{member: member, call: c, view: member.View()}
}

// Find returns the topic if the client is authorized for it and it has that partition.
func (f *TopicFinder) Find(ctx context.Context, ref TopicRef, partition int32) (*model.Topic, error) {
	topic := ref.In(f.view)
	if denial := f.call.CheckTopic(ref, topic); denial != nil {
		return nil, denial
	}
	switch {
	case HasPartition(topic, partition):
		return topic, nil
	case !f.refreshed:
		f.refresh(ctx)
		return f.Find(ctx, ref, partition)
	case f.refreshErr != nil:
		return nil, f.refreshErr
	case topic == nil && ref.ByID:
		return nil, kerr.UnknownTopicID
	}
	return nil, kerr.UnknownTopicOrPartition
}

// FindWritable is Find for a partition that is to be written to. It refuses one that is being imported.
func (f *TopicFinder) FindWritable(ctx context.Context, ref TopicRef, partition int32) (*model.Topic, error) {
	topic, err := f.Find(ctx, ref, partition)
	switch {
	case err != nil || !topic.Import.Is(model.Importing):
		return topic, err
	case !f.refreshed:
		f.refresh(ctx)
		return f.FindWritable(ctx, ref, partition)
	}
	return nil, cmp.Or(f.refreshErr, tiering.ErrImporting)
}

func (f *TopicFinder) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, LoadTimeout)
	defer cancel()
	view, err := f.member.Refresh(ctx)
	if f.refreshed, f.refreshErr = true, err; err == nil {
		f.view = view
	}
}
