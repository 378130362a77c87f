package records

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/relay"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/journal"
)

// AppendRelayed implements relay.Append. The broker that has received the batches has authorized and validated them,
// and has charged the quota and the inline budget. What is left is every check that depends on the log.
func (h *Handlers) AppendRelayed(ctx, attended context.Context, relayed []relay.Batch) []relay.Verdict {
	defer h.Log.Flush()
	batches := make([]producedBatch, len(relayed))
	find := h.newFinder(&api.Call{})
	for i, r := range relayed {
		b := &batches[i]
		b.batch, b.index = r.Batch, r.Index
		b.topic, b.partition, b.err = find.find(ctx, api.TopicRef{ID: r.Topic, ByID: true}, r.Index, noEpoch)
	}
	h.enrolRelayed(ctx, relayed, batches)

	verdicts := make([]relay.Verdict, len(relayed))
	// If the batches behind one that will be sent again were stored, they would come before it.
	retried := map[partitionRef]*relay.Refusal{}
	for i, r := range relayed {
		b, v, ref := &batches[i], &verdicts[i], partitionRef{r.Topic, r.Index}
		if v.Refusal = retried[ref]; v.Refusal != nil {
			continue
		}
		if b.err == nil {
			v.LogStart = b.topic.Partitions[b.index].LogStart
			v.Placement, b.err = b.appendRelayed(ctx, attended, r)
		}
		if b.err != nil {
			if v.Refusal = refusalOf(b.partition, b.err); v.Refusal.IsRetriable() {
				retried[ref] = v.Refusal
			}
		}
	}
	return verdicts
}

type partitionRef struct {
	topic [16]byte
	index int32
}

// enrolRelayed is enrolBatches for each run of batches that have one transaction. It then refuses those that arrived at
// their receiver during an earlier transaction than the one that is open.
func (h *Handlers) enrolRelayed(ctx context.Context, relayed []relay.Batch, batches []producedBatch) {
	for start, end := 0, 0; start < len(batches); start = end {
		t, producer := relayed[start].Transaction, batches[start].producer()
		for end < len(batches) && relayed[end].Transaction == t && batches[end].producer() == producer {
			end++
		}
		h.enrolBatches(ctx, &t.ID, t.Version, batches[start:end])
		for i := start; i < end; i++ {
			switch b := &batches[i]; {
			case b.err != nil || t.Serial == tiering.Unchecked:
			case b.serial == tiering.Unchecked && t.Serial != relay.HasRecords:
				b.serial = t.Serial
			case b.serial != tiering.Unchecked && b.serial != t.Serial:
				b.err = tiering.ErrNotInTransaction
			}
		}
	}
}

func (b *producedBatch) appendRelayed(ctx, attended context.Context, r relay.Batch) (journal.Placement, error) {
	if !r.Unanswered {
		ctx = attended
	}
	ctx, cancel := context.WithDeadline(ctx, r.Expires)
	defer cancel()
	return b.partition.AppendRelayed(ctx, r.Relayed, b.serial)
}

// refusalOf returns a leader's error as the receiver is to be told of it.
func refusalOf(partition *tiering.Partition, err error) *relay.Refusal {
	if errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition) {
		// The topic has been deleted, which the receiver will see for itself.
		err = tiering.ErrNotLeader
	}
	return &relay.Refusal{
		Code: api.ErrorCode(err, kerr.RequestTimedOut), Reason: *api.ErrorMessage(err),
		ByLog: refusedByLog(err), Moving: isMoving(partition, err),
	}
}
