package transactions

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

func authorizeAddPartitionsToTxn(acl *auth.Checker, req *kmsg.AddPartitionsToTxnRequest) api.Decision {
	denial := acl.Require(access.Write, access.TransactionalID, req.TransactionalID)
	hasPartitions := func(t kmsg.AddPartitionsToTxnRequestTopic) bool { return len(t.Partitions) > 0 }
	if denial != nil && !slices.ContainsFunc(req.Topics, hasPartitions) {
		// With no partition to deny, the handler would go on and begin a transaction.
		return api.Decision{Refusal: req.ResponseKind()}
	}
	return api.Decision{Topics: api.WriteTopic.Unless(denial)}
}

// addPartitionsToTxn adds all of its partitions or none. v4 and v5 are left out: only Kafka's brokers send them.
func (h *Handlers) addPartitionsToTxn(
	ctx context.Context, c *api.Call, req *kmsg.AddPartitionsToTxnRequest, resp *kmsg.AddPartitionsToTxnResponse,
) {
	topics := api.NewTopicFinder(h.Member, c)
	enrolment := transactions.Enrolment{Announces: true}
	var err error
	for _, t := range req.Topics {
		outcomes := make([]kmsg.AddPartitionsToTxnResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: outcomes})
		for i, index := range t.Partitions {
			topic, refusal := topics.FindWritable(ctx, api.TopicRef{Name: t.Topic}, index)
			outcomes[i].Partition, outcomes[i].ErrorCode = index, api.CoordinatorCode(refusal)
			if topic == nil {
				err = kerr.OperationNotAttempted
			} else {
				enrolment.Partitions = append(enrolment.Partitions, topic.Partitions[index].ID)
			}
		}
	}
	if err == nil {
		err = h.coordinate(ctx, req.TransactionalID, func(ctx context.Context) error {
			producer := model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
			_, err := h.Transactions.Enrol(ctx, req.TransactionalID, producer, enrolment)
			return err
		})
	}
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			t.Partitions[i].ErrorCode = cmp.Or(p.ErrorCode, transactionCode(err, req.Version >= 2))
		}
	}
}
