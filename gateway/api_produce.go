package gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

// produceAPI refuses versions 0 to 2, which carry older record formats. Whatever
// acks says, an answer means that the records are durable.
func produceAPI() *api {
	return ownedBy(&api{
		key: kmsg.Produce, maxVersion: 13, maxBytes: produceFrameBytes, pipelined: true,
		decode: func(req kmsg.Request, body []byte) error { return wire.DecodeProduce(req.(*kmsg.ProduceRequest), body) },
		start: func(s *Server, ctx context.Context, c *call, req kmsg.Request) finisher {
			return s.produce(ctx, c, req.(*kmsg.ProduceRequest))
		},
	}, produceOwner)
}

func produceRef(req *kmsg.ProduceRequest, t kmsg.ProduceRequestTopic) topicRef {
	return topicRef{name: t.Topic, id: t.TopicID, byID: req.Version >= 13}
}

func produceOwner(view *cluster.View, req *kmsg.ProduceRequest) model.SessionID {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if leader := produceRef(req, t).leaderIn(view, p.Partition); view.Broker(leader) != nil {
				return leader
			}
		}
	}
	return model.SessionID{}
}

var errUnacknowledged = errors.New("a batch with acks=0 was refused, which only a closed connection can say")

// appended is the outcome so far for one partition of a request.
type appended struct {
	topic     *model.Topic
	partition *tiering.Partition
	// batch aliases the request's frame, and is nil once it has been appended.
	batch   record.Batch
	serial  tiering.Serial
	receipt tiering.Receipt
	err     error
}

// produce gives the batches their offsets, in the order of arrival. They are
// waited for in the order of the answers.
func (s *Server) produce(ctx context.Context, c *call, req *kmsg.ProduceRequest) finisher {
	deadline := time.Now().Add(storageTimeout)
	if req.Acks != 0 {
		// With no answer to ask for a retry, a full buffer must be waited out.
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	size := 0
	var outcomes []appended
	find := s.newFinder(c)
	for _, t := range req.Topics {
		for i, p := range t.Partitions {
			outcomes = append(outcomes, s.checkBatch(ctx, c, find, req, produceRef(req, t), p))
			size += len(p.Records)
			t.Partitions[i].Records = nil
		}
	}
	s.enrolBatches(ctx, req, outcomes)
	for i := range outcomes {
		a := &outcomes[i]
		if a.err == nil {
			a.receipt, a.err = a.partition.Append(ctx, a.batch, journal.LaneFor(size), a.serial)
		}
		a.batch = nil
	}
	s.log.Flush()
	throttleMillis := c.charge(s.meterOf(c, access.ProduceRate, s.produced), size)

	return func(ctx context.Context) (reply, error) {
		if req.Acks == 0 {
			if slices.ContainsFunc(outcomes, func(a appended) bool { return a.err != nil }) {
				return reply{}, errUnacknowledged
			}
			return reply{}, nil
		}
		storing, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		resp := s.produceResponse(storing, c, req, outcomes)
		resp.ThrottleMillis = throttleMillis
		if throttleMillis > 0 && req.Version < producePausesSince {
			s.delayAnswer(ctx, c, 0, nil)
		}
		return c.reply(resp), nil
	}
}

func (s *Server) checkBatch(
	ctx context.Context, c *call, find *finder, req *kmsg.ProduceRequest, ref topicRef, sent kmsg.ProduceRequestTopicPartition,
) appended {
	if req.Version < 3 {
		return appended{err: refuse(kerr.UnsupportedVersion, "Varve stores record format v2 only, which needs Produce version 3.")}
	}
	if req.Acks < -1 || req.Acks > 1 {
		return appended{err: kerr.InvalidRequiredAcks}
	}
	topic, partition, err := find.find(ctx, ref, sent.Partition, noEpoch)
	if err != nil {
		return appended{topic: topic, err: err}
	}
	if need := record.InflationBytes(sent.Records); need > 0 && len(sent.Records) <= topic.Config.MaxMessageBytes {
		hold, err := s.rooms.inflation.Take(ctx, &c.tenant, int64(need))
		defer hold.Release()
		// The deadline also bounds the processor time that one request's batches take.
		if err != nil || ctx.Err() != nil {
			s.limitLog.Report(c.host, limit.Passed("decompression-memory", "its batch had no turn to be decompressed within %v", storageTimeout))
			return appended{topic: topic, err: tiering.ErrBacklogged}
		}
	}
	batch, err := record.Validate(sent.Records, record.Rules{
		MaxBytes: topic.Config.MaxMessageBytes, MaxDecompressedBytes: maxDecompressedBytes, RequireKey: topic.Config.Compact,
		LogAppendTime: topic.Config.LogAppendTime, Now: time.Now().UnixMilli(),
		MaxBeforeMs: topic.Config.TimestampBeforeMaxMs, MaxAfterMs: topic.Config.TimestampAfterMaxMs,
	})
	outcome := appended{topic: topic, partition: partition, batch: batch}
	switch {
	case err != nil:
		outcome.err = s.noteLimit(c, err)
	case batch.Codec() == record.Zstd && req.Version < 7:
		outcome.err = refuse(kerr.UnsupportedCompressionType, "zstd needs Produce version 7.")
	}
	return outcome
}

func (s *Server) produceResponse(ctx context.Context, c *call, req *kmsg.ProduceRequest, outcomes []appended) *kmsg.ProduceResponse {
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	resp.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	for i, t := range req.Topics {
		partitions := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		for j, sent := range t.Partitions {
			partitions[j] = outcomes[0].answer(ctx, sent.Partition)
			if partitions[j].ErrorCode == kerr.NotLeaderForPartition.Code && req.Version >= 10 {
				s.hintLeader(c, resp, &partitions[j], produceRef(req, t))
			}
			outcomes = outcomes[1:]
		}
		resp.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions}
	}
	return resp
}

func (a appended) answer(ctx context.Context, index int32) kmsg.ProduceResponseTopicPartition {
	p := kmsg.NewProduceResponseTopicPartition()
	p.Partition, p.BaseOffset = index, -1
	err := a.err
	if err == nil {
		err = a.receipt.Wait(ctx)
	}
	if err != nil {
		// A timeout is the code that says "may or may not have been stored".
		p.ErrorCode, p.ErrorMessage = errorCode(err, kerr.RequestTimedOut), errorMessage(err)
		if refusedByLog(err) {
			p.LogStartOffset = a.topic.Partitions[index].LogStart
		}
		// With these, a client can fail the culprits alone (KIP-467).
		if broken, ok := errors.AsType[*record.RuleError](err); ok {
			for _, i := range broken.Culprits {
				p.ErrorRecords = append(p.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: i})
			}
		}
		return p
	}
	p.BaseOffset, p.LogStartOffset = a.receipt.BaseOffset, a.topic.Partitions[index].LogStart
	if a.topic.Config.LogAppendTime {
		p.LogAppendTime = a.receipt.MaxTimestamp
	}
	return p
}

// refusedByLog reports whether Kafka would have reached the partition's log
// before refusing, and so would say where the log starts.
func refusedByLog(err error) bool {
	return !errors.Is(err, record.ErrNotOneBatch) && slices.ContainsFunc(
		[]error{record.ErrInvalid, record.ErrTimestamp, producers.ErrOutOfOrder, producers.ErrStaleEpoch, producers.ErrInTransaction},
		func(cause error) bool { return errors.Is(err, cause) })
}

// hintLeader lets a client retry at the new leader with no pause (KIP-951).
func (s *Server) hintLeader(c *call, resp *kmsg.ProduceResponse, p *kmsg.ProduceResponseTopicPartition, ref topicRef) {
	view := s.member.View()
	leader, led := nodeOf(s.nodes(view, c.client), ref.leaderIn(view, p.Partition))
	if !led || leader.session == s.member.ID() {
		return
	}
	p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = leader.id, ref.in(view).Partitions[p.Partition].Epoch
	if !slices.ContainsFunc(resp.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.id }) {
		resp.Brokers = append(resp.Brokers, kmsg.ProduceResponseBroker{NodeID: leader.id, Host: leader.host, Port: leader.port})
	}
}
