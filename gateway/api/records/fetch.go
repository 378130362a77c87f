package records

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

func fetchRef(req *kmsg.FetchRequest, t kmsg.FetchRequestTopic) api.TopicRef {
	return api.TopicRef{Name: t.Topic, ID: t.TopicID, ByID: req.Version >= 13}
}

// fetchLeader routes a Fetch. One that has a leader in another zone stays here: see fetch_leaders.go.
func (h *Handlers) fetchLeader(view *cluster.View, req *kmsg.FetchRequest) model.SessionID {
	if h.crossesZones(view, req) {
		return model.SessionID{}
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if leader := fetchRef(req, t).LeaderIn(view, p.Partition); view.Broker(leader) != nil {
				return leader
			}
		}
	}
	return model.SessionID{}
}

func authorizeFetch(*auth.Checker, *kmsg.FetchRequest) api.Decision {
	return api.Decision{Topics: api.ReadTopic}
}

// startFetch leaves all the work to the finisher. Fetch is staged only because it encodes its own response.
func (h *Handlers) startFetch(_ context.Context, c *api.Call, req *kmsg.FetchRequest) api.Finisher {
	return func(ctx context.Context) (api.Reply, error) { return h.fetch(ctx, c, req) }
}

// fetch waits for records (fetch_wait.go), reads them once (fetch_read.go), and encodes the response around them
// without a copy. It declines fetch sessions, because an incremental request names nothing to route by.
func (h *Handlers) fetch(ctx context.Context, c *api.Call, req *kmsg.FetchRequest) (api.Reply, error) {
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	// Epochs 0 and -1 make a full request; any other continues a session.
	if req.Version >= 7 && req.SessionEpoch != 0 && req.SessionEpoch != -1 {
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return c.Reply(resp)
	}
	f := h.newFetch(ctx, c, req)
	f.preferReplica(c)
	if err := f.await(ctx, c); err != nil {
		return api.Reply{}, err
	}
	for asks := 1; ; asks++ {
		if err := f.readWithinQuota(ctx, c); err != nil {
			return api.Reply{}, err
		}
		if len(f.leaders) == 0 || asks == maxAsks || !f.mustAskAgain() {
			break
		}
		f.release()
	}
	f.chargeQuota(ctx, c, resp)

	for i, wanted := range f.wanted {
		f.answers = append(f.answers, f.reads[i].answer(wanted.index))
		c.ErrorCode = cmp.Or(c.ErrorCode, f.answers[i].ErrorCode)
	}
	answers := f.answers
	resp.Topics = make([]kmsg.FetchResponseTopic, len(f.topics))
	for i, t := range f.topics {
		resp.Topics[i] = kmsg.FetchResponseTopic{Topic: t.name, TopicID: t.id, Partitions: answers[:t.partitions]}
		answers = answers[t.partitions:]
	}
	next := 0
	buffers := wire.EncodeFetch(c.CorrelationID, resp, func() [][]byte {
		next++
		return f.reads[next-1].Chunks
	})
	if !slices.ContainsFunc(f.reads, func(r partitionRead) bool { return r.Held() > 0 || len(r.Chunks) > 0 }) {
		// The answer to an idle consumer refers to nothing of the fetch, and so needs no reservation while it is
		// written.
		f.release()
		return api.Reply{Buffers: buffers}, nil
	}
	return api.Reply{Buffers: buffers, Written: f.release, Retained: f.retained(), Reserved: f.reservation}, nil
}

// readWithinQuota reads as much as the client's quota allows.
func (f *fetch) readWithinQuota(ctx context.Context, c *api.Call) error {
	if len(f.leaders) > 0 {
		reservation, err := f.takePlans(ctx, c)
		if err != nil {
			return err
		}
		defer reservation.Release()
	}
	f.findAvailable()
	f.confirmOutOfRange(ctx)
	if f.meter.owed(0) > maxFetchDebt {
		return nil
	}
	return f.read(ctx, c)
}

// chargeQuota counts the records of the response, and sets its throttle time.
func (f *fetch) chargeQuota(ctx context.Context, c *api.Call, resp *kmsg.FetchResponse) {
	size := 0
	for i := range f.reads {
		switch r := &f.reads[i]; {
		case len(r.Chunks) == 0:
			continue
		case r.remote != nil:
			f.handlers.Log.CountFetched(r.remote.topic, r.Size())
		default:
			r.partition.CountFetched(r.Size())
		}
		size += f.reads[i].Size()
	}
	resp.ThrottleMillis = chargeQuota(c, f.meter, size)
	if resp.ThrottleMillis > 0 && f.req.Version < fetchPausesSince {
		f.handlers.delayAnswer(ctx, c, int64(size)+f.retained(), f.reservation)
	}
}

func (r *partitionRead) answer(index int32) kmsg.FetchResponseTopicPartition {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.HighWatermark = index, -1
	if elsewhere, ok := errors.AsType[readElsewhere](r.err); ok {
		p.PreferredReadReplica, r.Bounds = elsewhere.node, elsewhere.bounds
	} else if r.err != nil {
		p.ErrorCode = readErrorCode(r.err)
		switch p.ErrorCode {
		case kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, api.TopicDenied:
			// With these errors, Kafka sends an empty list instead of a null one.
			p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
		}
		return p
	}
	p.HighWatermark, p.LastStableOffset, p.LogStartOffset = r.HighWatermark, r.LastStableOffset, r.LogStart
	if r.at.CommittedOnly {
		p.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(r.Aborts))
		for i, a := range r.Aborts {
			p.AbortedTransactions[i].ProducerID, p.AbortedTransactions[i].FirstOffset = a.ProducerID, a.FirstOffset
		}
	}
	return p
}
