package records

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

const (
	// noEpoch stands for a leader epoch that is unknown, or is not to be checked.
	noEpoch = -1
	// readCommitted is the isolation level that hides open and aborted transactions.
	readCommitted = 1
)

// routeToLeader routes the requests that list topics by name, each with its partitions. Their generated types share
// the names of those fields but no method. Produce and Fetch have routes of their own, which need no reflection.
var routeToLeader = api.RouteTo(func(view *cluster.View, req kmsg.Request) model.SessionID {
	for _, t := range reflect.ValueOf(req).Elem().FieldByName("Topics").Seq2() {
		ref := api.TopicRef{Name: t.FieldByName("Topic").String()}
		for _, index := range t.FieldByName("Partitions").Seq2() {
			if index.Kind() == reflect.Struct {
				index = index.FieldByName("Partition")
			}
			if leader := ref.LeaderIn(view, int32(index.Int())); view.Broker(leader) != nil {
				return leader
			}
		}
	}
	return model.SessionID{}
})

// partitionFinder looks up the partitions of one request. Before it refuses any, it reads a fresh view from Postgres,
// at most once: the client may know of a change that this broker does not.
type partitionFinder struct {
	handlers   *Handlers
	call       *api.Call
	view       *cluster.View
	deadline   time.Time
	refreshed  bool
	refreshErr error
}

func (h *Handlers) newFinder(c *api.Call) *partitionFinder {
	return &partitionFinder{handlers: h, call: c, view: h.Member.View(), deadline: time.Now().Add(api.LoadTimeout)}
}

// find returns a partition if the client is authorized for its topic and this broker leads it. epoch is the leader
// epoch that the client believes in, or noEpoch.
func (f *partitionFinder) find(
	ctx context.Context, ref api.TopicRef, index, epoch int32,
) (*model.Topic, *tiering.Partition, error) {
	topic := ref.In(f.view)
	if denial := f.call.CheckTopic(ref, topic); denial != nil {
		return nil, nil, denial
	}
	if !f.handlers.Member.Leased() {
		return nil, nil, tiering.ErrNotLeader
	}
	switch err := f.checkLeader(ref, topic, index, epoch); {
	case err == nil:
		p, err := f.handlers.Log.Partition(ctx, topic, index, f.deadline)
		return topic, p, err
	case !f.refreshed:
		f.refresh(ctx)
		return f.find(ctx, ref, index, epoch)
	case f.refreshErr != nil:
		return nil, nil, tiering.ErrNotLeader
	default:
		return topic, nil, err
	}
}

func (f *partitionFinder) refresh(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, f.deadline)
	defer cancel()
	f.refreshed = true
	_, f.refreshErr = f.handlers.Member.Refresh(ctx)
	f.view = f.handlers.Member.View()
}

func (f *partitionFinder) checkLeader(ref api.TopicRef, topic *model.Topic, index, epoch int32) error {
	switch {
	case topic == nil && ref.ByID:
		return kerr.UnknownTopicID
	case !api.HasPartition(topic, index):
		return kerr.UnknownTopicOrPartition
	case epoch >= 0 && epoch < topic.Partitions[index].Epoch:
		return kerr.FencedLeaderEpoch
	case epoch > topic.Partitions[index].Epoch:
		return kerr.UnknownLeaderEpoch
	case topic.Partitions[index].Leader != f.handlers.Member.ID():
		return tiering.ErrNotLeader
	}
	return nil
}

// confirmLeadership asks Postgres whether this broker still leads what it believes it does. It must be called between
// the arrival of a request and any answer that says where a log ends, because a leader can be deposed without knowing.
func (h *Handlers) confirmLeadership(ctx context.Context) error {
	if !h.Member.Leased() {
		return tiering.ErrNotLeader
	}
	ctx, cancel := context.WithTimeout(ctx, api.LoadTimeout)
	defer cancel()
	return h.Log.Confirm(ctx)
}

// readErrorCode gives every failure of storage, damage included, the one code that all consumers retry from the same
// offset.
func readErrorCode(err error) int16 {
	if _, refused := errors.AsType[*kerr.Error](err); refused || err == nil || errors.Is(err, tiering.ErrOutOfRange) {
		return api.ErrorCode(err, kerr.NotLeaderForPartition)
	}
	return kerr.NotLeaderForPartition.Code
}
