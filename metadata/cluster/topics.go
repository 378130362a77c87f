package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/internal/wake"
	"github.com/varvelog/varve/metadata"
)

// CreateTopic creates a topic with leaders, and returns it as the view now has
// it. If the name is still being deleted, it waits for that until ctx ends.
func (m *Member) CreateTopic(ctx context.Context, name string, partitions int, overrides map[string]string) (*metadata.Topic, error) {
	for {
		id, err := m.session.CreateTopic(ctx, name, overrides, m.View().LeadersFor(partitions))
		if errors.Is(err, metadata.ErrTopicDeleting) && wake.Sleep(ctx, 20*time.Millisecond) {
			continue
		}
		if err != nil {
			return nil, err
		}
		view, err := m.Refresh(ctx)
		if err != nil {
			return nil, err
		}
		if topic := view.TopicByID(id); topic != nil {
			return topic, nil
		}
		return nil, metadata.ErrUnknownTopic
	}
}

// DeleteTopic deletes a topic, and waits until ctx ends for its leaders to stop
// accepting records.
func (m *Member) DeleteTopic(ctx context.Context, id metadata.TopicID) error {
	if err := m.session.DeleteTopic(ctx, id); err != nil {
		return err
	}
	if _, err := m.Refresh(ctx); err != nil {
		return err
	}
	for {
		view, changed := m.Watch()
		if t := view.byID[id]; t == nil || !view.hasLeader(t) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
