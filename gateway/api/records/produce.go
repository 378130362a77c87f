package records

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/relay"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

const (
	maxDecompressedBytes = 256 << 20
	// From this version on, a batch adds its partition to its transaction (KIP-890).
	enrolsItselfSince = 12
)

// errUnacknowledged closes the connection, which is the only way to tell a client that expects no response.
var errUnacknowledged = errors.New("a batch with acks=0 was refused")

// produceFraming lets a connection have many large Produce requests in flight.
func produceFraming(a *api.API) {
	a.MaxBytes = api.ProduceFrameBytes
	a.Pipelined = true
	a.Decode = func(req kmsg.Request, body []byte) error { return wire.DecodeProduce(req.(*kmsg.ProduceRequest), body) }
}

func produceRef(req *kmsg.ProduceRequest, t kmsg.ProduceRequestTopic) api.TopicRef {
	return api.TopicRef{Name: t.Topic, ID: t.TopicID, ByID: req.Version >= 13}
}

func produceLeader(view *cluster.View, req *kmsg.ProduceRequest) model.SessionID {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if leader := produceRef(req, t).LeaderIn(view, p.Partition); view.Broker(leader) != nil {
				return leader
			}
		}
	}
	return model.SessionID{}
}

func authorizeProduce(acl *auth.Checker, req *kmsg.ProduceRequest) api.Decision {
	var denial *kerr.Error
	if req.TransactionID != nil {
		denial = acl.Require(access.Write, access.TransactionalID, *req.TransactionID)
	}
	return api.Decision{Topics: api.WriteTopic.Unless(denial)}
}

// producedBatch is the batch for one partition of a request, and its outcome so far.
type producedBatch struct {
	topic *model.Topic
	index int32
	// partition is nil if another broker leads it. destination is set if the batch may be relayed.
	partition   *tiering.Partition
	destination *relay.Destination
	// batch points into the request's frame, and is nil once it has been appended.
	batch   record.Batch
	serial  tiering.TransactionSerial
	receipt journal.Receipt
	err     error
}

func (b *producedBatch) producer() model.Producer {
	return model.Producer{ID: b.batch.ProducerID(), Epoch: b.batch.ProducerEpoch()}
}

// produce works in two stages. On the connection's reader, it checks the batches and appends them to their partitions,
// which keep them in the order of arrival. The finisher then waits for their commit and answers, so whatever acks says,
// a response means that the records are durable.
func (h *Handlers) produce(ctx context.Context, c *api.Call, req *kmsg.ProduceRequest) api.Finisher {
	arrivedAt := time.Now()
	deadline := arrivedAt.Add(api.StorageTimeout)
	// With acks=0 no response could ask for a retry, so such a request waits for a full buffer however long it takes.
	if req.Acks != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	size := 0
	var outcomes []producedBatch
	find := h.newFinder(c)
	for _, t := range req.Topics {
		for i, p := range t.Partitions {
			outcome := h.checkBatch(ctx, c, find, req, produceRef(req, t), p)
			outcome.index = p.Partition
			outcomes = append(outcomes, outcome)
			size += len(p.Records)
			t.Partitions[i].Records = nil
		}
	}
	h.enrolBatches(ctx, req.TransactionID, req.Version, outcomes)
	from, timesOutAt := journal.Request{Sender: &c.Sender, Class: journal.ClassOf(size)}, time.Time{}
	if req.Acks != 0 {
		timesOutAt = arrivedAt.Add(timeoutOf(req))
		from.Abandoned = func() bool { return !time.Now().Before(timesOutAt) || c.HasLeft() }
	}
	h.appendBatches(ctx, c, req, outcomes, from, timesOutAt)
	throttleMillis := chargeQuota(c, h.meterOf(c, access.ProduceRate, h.produced), size)

	return func(ctx context.Context) (api.Reply, error) {
		if req.Acks == 0 {
			refused := slices.ContainsFunc(outcomes, func(a producedBatch) bool { return a.err != nil })
			if refused || c.Sender.LostUnanswered() {
				return api.Reply{}, errUnacknowledged
			}
			return api.Reply{}, nil
		}
		storing, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		resp := h.produceResponse(storing, c, req, outcomes)
		resp.ThrottleMillis = throttleMillis
		if throttleMillis > 0 && req.Version < producePausesSince {
			h.delayAnswer(ctx, c, 0, nil)
		}
		return c.Reply(resp)
	}
}

// timeoutOf returns how long after a request's arrival its batches may still be given offsets.
func timeoutOf(req *kmsg.ProduceRequest) time.Duration {
	if req.TimeoutMillis <= 0 {
		return api.StorageTimeout
	}
	return min(api.StorageTimeout, time.Duration(req.TimeoutMillis)*time.Millisecond)
}

// checkBatch finds a batch's partition, and validates the batch against the topic's settings. Versions 0 to 2 are
// refused, because they carry older record formats.
func (h *Handlers) checkBatch(
	ctx context.Context, c *api.Call, find *partitionFinder,
	req *kmsg.ProduceRequest, ref api.TopicRef, sent kmsg.ProduceRequestTopicPartition,
) producedBatch {
	if req.Version < 3 {
		const reason = "Varve stores record format v2 only, which needs Produce version 3."
		return producedBatch{err: api.Errorf(kerr.UnsupportedVersion, reason)}
	}
	if req.Acks < -1 || req.Acks > 1 {
		return producedBatch{err: kerr.InvalidRequiredAcks}
	}
	topic, partition, err := h.findToProduce(ctx, c, find, ref, sent.Partition)
	if err != nil {
		return producedBatch{topic: topic, err: err}
	}
	if topic.Import.Is(model.Importing) && partition != nil {
		// The leader's view is never behind a promotion. To refuse here spares an upload and a transaction's enrolment.
		return producedBatch{topic: topic, err: tiering.ErrImporting}
	}
	if need := record.InflationBytes(sent.Records); need > 0 && len(sent.Records) <= topic.Config.MaxMessageBytes {
		reservation, err := h.Pools.Decompression.Reserve(ctx, &c.Memory.Owner, int64(need))
		defer reservation.Release()
		// The deadline also bounds the processor time that one request's batches take.
		if err != nil || ctx.Err() != nil {
			c.LimitLog.Report(c.Host, limit.Exceeded("decompression-memory",
				"its batch had no turn to be decompressed within %v", api.StorageTimeout))
			return producedBatch{topic: topic, err: tiering.ErrBacklogged}
		}
	}
	batch, err := record.Validate(sent.Records, record.Rules{
		MaxBytes:             topic.Config.MaxMessageBytes,
		MaxDecompressedBytes: maxDecompressedBytes,
		RequireKey:           topic.Config.Compact,
		LogAppendTime:        topic.Config.LogAppendTime,
		Now:                  time.Now().UnixMilli(),
		MaxBeforeMs:          topic.Config.TimestampBeforeMaxMs,
		MaxAfterMs:           topic.Config.TimestampAfterMaxMs,
	})
	outcome := producedBatch{topic: topic, partition: partition, batch: batch}
	switch {
	case err != nil:
		outcome.err = c.NoteLimit(err)
	case batch.Codec() == record.Zstd && req.Version < 7:
		outcome.err = api.Errorf(kerr.UnsupportedCompressionType, "zstd needs Produce version 7.")
	}
	return outcome
}

// enrolBatches handles the transactional batches whose partitions are led here, and have no records of their
// transaction yet. id and version are those of their request.
func (h *Handlers) enrolBatches(ctx context.Context, id *string, version int16, batches []producedBatch) {
	var producer model.Producer
	var joining []*producedBatch
	var partitions []int64
	for i := range batches {
		b := &batches[i]
		if b.err != nil || !b.batch.IsTransactional() {
			continue
		}
		switch sender := b.producer(); {
		case id == nil:
			b.err = api.Errorf(kerr.TransactionalIDAuthorizationFailed,
				"A transactional batch needs a transactional id in its request.")
		case len(*id) > transactions.MaxIDBytes:
			// No producer has such an id, and a relay might repeat it for every batch of a message.
			b.err = transactions.ErrWrongProducer
		case b.partition == nil || b.partition.InTransaction(sender):
		case len(joining) > 0 && sender != producer:
			b.err = transactions.ErrWrongProducer
		default:
			producer, joining, partitions = sender, append(joining, b), append(partitions, b.partition.ID())
		}
	}
	if len(joining) == 0 {
		return
	}
	serial, err := h.enrol(ctx, *id, version, producer, partitions)
	for _, b := range joining {
		b.serial, b.err = serial, err
	}
}

// enrol checks with one query that the partitions are part of the producer's transaction, or else adds them if the
// request's version allows that. It returns the transaction's serial.
func (h *Handlers) enrol(
	ctx context.Context, id string, version int16, producer model.Producer, partitions []int64,
) (tiering.TransactionSerial, error) {
	slices.Sort(partitions)
	enrolment := transactions.Enrolment{
		Partitions: slices.Compact(partitions), MustBeAnnounced: version < enrolsItselfSince,
	}
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	serial, err := h.Transactions.Enrol(ctx, id, producer, enrolment)
	err = api.TransactionalWriteError(err, version >= 11)
	busy := api.ErrorCode(err, kerr.ConcurrentTransactions) == kerr.ConcurrentTransactions.Code
	if busy || errors.Is(err, transactions.ErrOutOfTouch) {
		// Nothing has been stored, and every client retries this code.
		err = api.Errorf(kerr.NotEnoughReplicas, "The transaction cannot be checked at the moment.")
	}
	return serial, err
}

func (h *Handlers) produceResponse(
	ctx context.Context, c *api.Call, req *kmsg.ProduceRequest, outcomes []producedBatch,
) *kmsg.ProduceResponse {
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	resp.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	for i, t := range req.Topics {
		partitions := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		for j := range t.Partitions {
			partitions[j] = outcomes[0].answer(ctx)
			if partitions[j].ErrorCode == kerr.NotLeaderForPartition.Code && req.Version >= 10 {
				h.hintLeader(c, resp, &partitions[j], produceRef(req, t))
			}
			outcomes = outcomes[1:]
		}
		resp.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions}
	}
	return resp
}

// answer waits for the batch's commit, and returns its part of the response.
func (b *producedBatch) answer(ctx context.Context) kmsg.ProduceResponseTopicPartition {
	p := kmsg.NewProduceResponseTopicPartition()
	p.Partition, p.BaseOffset = b.index, -1
	err := b.err
	if err == nil {
		err = b.receipt.Wait(ctx)
	}
	if err != nil {
		// A timeout tells the client that the batch may or may not have been stored.
		p.ErrorCode, p.ErrorMessage = api.ErrorCode(err, kerr.RequestTimedOut), api.ErrorMessage(err)
		if refusedByLog(err) {
			p.LogStartOffset = b.logStart()
		}
		// With this list, a client can fail only the records that are at fault (KIP-467).
		if broken, ok := errors.AsType[*record.RuleError](err); ok {
			for _, i := range broken.Culprits {
				p.ErrorRecords = append(p.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{
					RelativeOffset: i,
				})
			}
		}
		return p
	}
	p.BaseOffset, p.LogStartOffset = b.receipt.BaseOffset, b.logStart()
	if b.topic.Config.LogAppendTime {
		p.LogAppendTime = b.receipt.MaxTimestamp
	}
	return p
}

// logStart returns where the log starts, as the leader that has decided about the batch knows it.
func (b *producedBatch) logStart() int64 {
	start := b.topic.Partitions[b.index].LogStart
	if b.destination != nil {
		start = max(start, b.destination.LogStart)
	}
	return start
}

// refusedByLog reports whether Kafka would have reached the partition's log before it refused the batch. Only then does
// its response say where the log starts.
func refusedByLog(err error) bool {
	if refusal, ok := errors.AsType[*relay.Refusal](err); ok {
		return refusal.ByLog
	}
	is := func(cause error) bool { return errors.Is(err, cause) }
	badProducer := is(producers.ErrOutOfOrder) || is(producers.ErrStaleEpoch) || is(producers.ErrInTransaction)
	return !is(record.ErrNotOneBatch) && (badProducer || is(record.ErrInvalid) || is(record.ErrTimestamp))
}

// hintLeader names the partition's new leader, so that the client can retry there without a pause (KIP-951).
func (h *Handlers) hintLeader(
	c *api.Call, resp *kmsg.ProduceResponse, p *kmsg.ProduceResponseTopicPartition, ref api.TopicRef,
) {
	view := h.Member.View()
	leader, led := brokers.NodeOf(h.Brokers.Nodes(view, c.Client), ref.LeaderIn(view, p.Partition))
	if !led || leader.Session == h.Member.ID() {
		return
	}
	p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = leader.ID, ref.In(view).Partitions[p.Partition].Epoch
	if !slices.ContainsFunc(resp.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.ID }) {
		resp.Brokers = append(resp.Brokers, kmsg.ProduceResponseBroker{
			NodeID: leader.ID, Host: leader.Host, Port: leader.Port, Rack: leader.Rack(),
		})
	}
}
