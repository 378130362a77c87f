package gateway

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// fetchAPI refuses versions 0 to 3, which cannot carry record format v2. It
// declines fetch sessions: an incremental request names nothing to route by.
func fetchAPI() *api {
	return ownedBy(&api{
		key: kmsg.Fetch, maxVersion: 18, maxBytes: defaultFrameBytes, decode: kmsg.Request.ReadFrom,
		start: func(s *Server, _ context.Context, c *call, req kmsg.Request) finisher {
			return func(ctx context.Context) (reply, error) { return s.fetch(ctx, c, req.(*kmsg.FetchRequest)) }
		},
	}, fetchOwner)
}

func fetchRef(req *kmsg.FetchRequest, t kmsg.FetchRequestTopic) topicRef {
	return topicRef{name: t.Topic, id: t.TopicID, byID: req.Version >= 13}
}

func fetchOwner(view *cluster.View, req *kmsg.FetchRequest) model.SessionID {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if leader := fetchRef(req, t).leaderIn(view, p.Partition); view.Broker(leader) != nil {
				return leader
			}
		}
	}
	return model.SessionID{}
}

const readCommitted = 1

func (s *Server) fetch(ctx context.Context, c *call, req *kmsg.FetchRequest) (reply, error) {
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	// Epochs 0 and -1 make a full request; any other continues a session.
	if req.Version >= 7 && req.SessionEpoch != 0 && req.SessionEpoch != -1 {
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return c.reply(resp), nil
	}
	f := s.newFetch(ctx, c, req)
	if err := f.await(ctx, c); err != nil {
		return reply{}, err
	}
	f.survey()
	if err := f.readWithinQuota(ctx, c, resp); err != nil {
		return reply{}, err
	}

	for i, wanted := range f.wanted {
		f.answers = append(f.answers, f.reads[i].answer(wanted.index))
	}
	answers := f.answers
	resp.Topics = make([]kmsg.FetchResponseTopic, len(f.topics))
	for i, t := range f.topics {
		resp.Topics[i] = kmsg.FetchResponseTopic{Topic: t.name, TopicID: t.id, Partitions: answers[:t.partitions]}
		answers = answers[t.partitions:]
	}
	c.errorCode = firstError(resp)
	next := 0
	buffers := wire.EncodeFetch(c.correlationID, resp, func() [][]byte {
		next++
		return f.reads[next-1].Chunks
	})
	if !slices.ContainsFunc(f.reads, func(r partitionRead) bool { return r.Held() > 0 || len(r.Chunks) > 0 }) {
		// The answer to an idle consumer refers to nothing of the fetch, and so needs no room while it is written.
		f.release()
		return reply{buffers: buffers}, nil
	}
	return reply{buffers: buffers, written: f.release, retained: f.retained(), reserved: f.hold}, nil
}

func (f *fetch) readWithinQuota(ctx context.Context, c *call, resp *kmsg.FetchResponse) error {
	m := f.server.meterOf(c, access.FetchRate, f.server.fetched)
	if m.rate > 0 {
		f.req.MaxBytes = int32(min(int64(f.req.MaxBytes), m.rate))
	}
	if m.owed(0) > maxFetchDebt {
		f.confirmOutOfRange(ctx)
	} else if err := f.read(ctx, &c.tenant); err != nil {
		return err
	}
	size := 0
	for i := range f.reads {
		if r := &f.reads[i]; len(r.Chunks) > 0 {
			size += r.Size()
			r.partition.CountFetched(r.Size())
		}
	}
	resp.ThrottleMillis = c.charge(m, size)
	if resp.ThrottleMillis > 0 && f.req.Version < fetchPausesSince {
		f.server.delayAnswer(ctx, c, int64(size)+f.retained(), f.hold)
	}
	return nil
}

func (r *partitionRead) answer(index int32) kmsg.FetchResponseTopicPartition {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.HighWatermark = index, -1
	if r.err != nil {
		p.ErrorCode = readErrorCode(r.err)
		if errors.Is(r.err, kerr.UnknownTopicOrPartition) || errors.Is(r.err, kerr.UnknownTopicID) || errors.Is(r.err, kerr.TopicAuthorizationFailed) {
			p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{} // Kafka's is not null here.
		}
		return p
	}
	p.HighWatermark, p.LastStableOffset, p.LogStartOffset = r.End, r.Stable, r.Start
	if r.at.CommittedOnly {
		p.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(r.Aborts))
		for i, a := range r.Aborts {
			p.AbortedTransactions[i].ProducerID, p.AbortedTransactions[i].FirstOffset = a.ProducerID, a.FirstOffset
		}
	}
	return p
}

// readErrorCode gives every failure of storage, damage included, the one code
// that all consumers retry from the same offset.
func readErrorCode(err error) int16 {
	if _, refused := errors.AsType[*kerr.Error](err); refused || err == nil || errors.Is(err, tiering.ErrOutOfRange) {
		return errorCode(err, kerr.NotLeaderForPartition)
	}
	return kerr.NotLeaderForPartition.Code
}
