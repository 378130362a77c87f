package transactions

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/access"
)

type transactionState = kmsg.DescribeTransactionsResponseTransactionState

// authorizeDescribeTransactions also leaves out the topics that the client may not describe.
func authorizeDescribeTransactions(acl *auth.Checker, req *kmsg.DescribeTransactionsRequest) api.Decision {
	denied := api.Filter(&req.TransactionalIDs, func(id string) bool {
		return acl.Allows(access.Describe, access.TransactionalID, id)
	})
	return api.EditResponse(func(resp *kmsg.DescribeTransactionsResponse) {
		for i := range resp.TransactionStates {
			api.Filter(&resp.TransactionStates[i].Topics,
				func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool { return acl.Sees(t.Topic) })
		}
		for _, id := range denied {
			resp.TransactionStates = append(resp.TransactionStates, transactionState{
				TransactionalID: id, ErrorCode: kerr.TransactionalIDAuthorizationFailed.Code,
			})
		}
	})
}

// describeTransactions reads transactions from Postgres, whichever broker coordinates them (KIP-664).
func (h *Handlers) describeTransactions(
	ctx context.Context, _ *api.Call, req *kmsg.DescribeTransactionsRequest, resp *kmsg.DescribeTransactionsResponse,
) {
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	for _, id := range api.Unique(req.TransactionalIDs) {
		state := transactionState{TransactionalID: id}
		err := h.coordinate(ctx, id, func(ctx context.Context) error { return h.describeTransaction(ctx, &state) })
		state.ErrorCode = transactionCode(err, true)
		resp.TransactionStates = append(resp.TransactionStates, state)
	}
}

func (h *Handlers) describeTransaction(ctx context.Context, state *transactionState) error {
	t, err := h.Store.Read(ctx, state.TransactionalID)
	if err != nil {
		return err
	}
	if t.Version == 0 {
		return kerr.TransactionalIDNotFound
	}
	partitions, err := h.Store.PartitionNames(ctx, t.Partitions)
	if err != nil {
		return err
	}
	state.State, state.TimeoutMillis, state.StartTimestamp = transactions.StateName(t), t.TimeoutMs, t.StartedAt
	state.ProducerID, state.ProducerEpoch = t.Producer.ID, t.Producer.Epoch
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			state.Topics = append(state.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: p.Topic})
		}
		last := &state.Topics[len(state.Topics)-1]
		last.Partitions = append(last.Partitions, p.Partition)
	}
	return nil
}
