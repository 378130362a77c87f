package records

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/relay"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/journal"
)

// This file is the part of Produce that a broker with a zone adds. It receives batches for other leaders, and package
// relay takes them there. produce_relayed.go is the leader's side.

// keepsProduce reports whether a request that could be passed on whole to target is to be received here instead.
func (h *Handlers) keepsProduce(c *api.Client, req *kmsg.ProduceRequest, target *model.Broker) bool {
	if c.Relay == nil {
		return false
	}
	view := h.Member.View()
	var partitions []int64
	for _, t := range req.Topics {
		topic := produceRef(req, t).In(view)
		for _, p := range t.Partitions {
			if !api.HasPartition(topic, p.Partition) {
				continue
			}
			placed := topic.Partitions[p.Partition]
			if h.Brokers.CrossesZones(c, view.Broker(placed.Leader)) {
				return true
			}
			partitions = append(partitions, placed.ID)
		}
	}
	// A partition that has moved into this zone may still have batches here, which the request must not overtake.
	if c.Sender.Holds(partitions) {
		return true
	}
	c.PassedOn.Add(target.Session, partitions, req.Acks != 0)
	return false
}

// findToProduce is find.find, except that it returns no partition and no error for a batch that is to be relayed.
func (h *Handlers) findToProduce(
	ctx context.Context, c *api.Call, find *partitionFinder, ref api.TopicRef, index int32,
) (*model.Topic, *tiering.Partition, error) {
	if topic := ref.In(find.view); h.mayRelay(ctx, c, find.view, topic, index) && !h.leads(topic, index) {
		if denial := c.CheckTopic(ref, topic); denial != nil {
			return nil, nil, denial
		}
		return topic, nil, nil
	}
	topic, partition, err := find.find(ctx, ref, index, noEpoch)
	if isMoving(partition, err) && h.mayRelay(ctx, c, find.view, topic, index) {
		return topic, nil, nil
	}
	return topic, partition, err
}

func (h *Handlers) leads(topic *model.Topic, index int32) bool {
	return topic.Partitions[index].Leader == h.Member.ID()
}

// isMoving reports whether err, which is about a partition that may be nil, will pass when a move has ended.
func isMoving(partition *tiering.Partition, err error) bool {
	return errors.Is(err, tiering.ErrNotLeader) && (partition == nil || partition.HasStopped())
}

// mayRelay reports whether the client's batch for a partition may be relayed. It may have to wait for a request
// that was passed on whole. The topic may be nil.
func (h *Handlers) mayRelay(
	ctx context.Context, c *api.Call, view *cluster.View, topic *model.Topic, index int32,
) bool {
	if c.Relay == nil || !api.HasPartition(topic, index) || !h.Member.Leased() {
		return false
	}
	placed := topic.Partitions[index].Leadership
	leader := view.Broker(placed.Leader)
	return relay.Reaches(leader) && h.Brokers.StandsIn(view, c.Client, leader) && c.PassedOn.AwaitTurn(ctx, placed)
}

// appendBatches gives the journal a request's valid batches. On a broker with a zone, each may go to another leader:
// the present one, or the next if its partition moves while it is being uploaded. The deadline is zero with acks=0.
func (h *Handlers) appendBatches(
	ctx context.Context, c *api.Call, req *kmsg.ProduceRequest, batches []producedBatch,
	from journal.Request, deadline time.Time,
) {
	openSerial := h.openSerial(ctx, req, batches)
	for i := range batches {
		b := &batches[i]
		if b.err == nil && c.Relay != nil {
			b.destination = b.destinationIn(req, deadline, openSerial)
			from.Remote = &journal.Remote{Relay: c.Relay, Details: b.destination}
		}
		switch {
		case b.err != nil:
		case b.partition != nil:
			b.receipt, b.err = b.partition.Append(ctx, b.batch, from, b.serial)
		default:
			placed := b.topic.Partitions[b.index]
			from.Remote.Leader = placed.Leader
			b.receipt, b.err = h.Log.AppendElsewhere(ctx, placed.ID, b.batch, from)
		}
		b.batch = nil
	}
	h.Log.Flush()
	waits := func(b producedBatch) bool { return b.receipt.WaitsForUpload() }
	if openSerial != nil && slices.ContainsFunc(batches, waits) {
		_, _ = openSerial() // The relay fails the batches after an error.
	}
}

// destinationIn returns what the relay needs to know of a valid batch of that request.
func (b *producedBatch) destinationIn(
	req *kmsg.ProduceRequest, deadline time.Time, openSerial func() (int64, error),
) *relay.Destination {
	d := &relay.Destination{Topic: b.topic.ID, Index: b.index, Deadline: deadline}
	if !b.batch.IsTransactional() {
		return d
	}
	d.Transaction = relay.Transaction{ID: *req.TransactionID, Version: req.Version}
	switch {
	case b.partition == nil:
		d.Serial = openSerial
	case b.serial == tiering.Unchecked:
		d.Transaction.Serial = relay.HasRecords
	default:
		d.Transaction.Serial = b.serial
	}
	return d
}

// openSerial returns a function that asks Postgres, once, which transaction is open for the batches that are to be
// relayed. It returns nil if that need not be known.
//
// Their leader checks them only after their upload. Before v12 a producer keeps its epoch from one transaction to the
// next, so a batch whose own transaction was aborted meanwhile would pass for part of the next one.
func (h *Handlers) openSerial(
	ctx context.Context, req *kmsg.ProduceRequest, batches []producedBatch,
) func() (int64, error) {
	var producer model.Producer
	var partitions []int64
	for i := range batches {
		b := &batches[i]
		switch {
		case req.Version >= enrolsItselfSince || b.err != nil || b.partition != nil || !b.batch.IsTransactional():
		case len(partitions) == 0 || b.producer() == producer:
			producer, partitions = b.producer(), append(partitions, b.topic.Partitions[b.index].ID)
		}
	}
	if len(partitions) == 0 {
		return nil
	}
	return sync.OnceValues(func() (int64, error) {
		return h.enrol(ctx, *req.TransactionID, req.Version, producer, partitions)
	})
}
