package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/transactions"
)

// describeTransactionsAPI reads from Postgres, for any transactional id (KIP-664).
func describeTransactionsAPI() *api {
	return newAPI(kmsg.DescribeTransactions, 0, (*Server).describeTransactions)
}

type transactionState = kmsg.DescribeTransactionsResponseTransactionState

func (s *Server) describeTransactions(
	ctx context.Context, _ *call, req *kmsg.DescribeTransactionsRequest,
) (*kmsg.DescribeTransactionsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	resp := kmsg.NewPtrDescribeTransactionsResponse()
	ids, _ := distinct(req.TransactionalIDs, func(id string) string { return id })
	for _, id := range ids {
		state := transactionState{TransactionalID: id}
		err := s.coordinate(ctx, id, func(ctx context.Context) error { return s.describeTransaction(ctx, &state) })
		state.ErrorCode = transactionCode(err, true)
		resp.TransactionStates = append(resp.TransactionStates, state)
	}
	return resp, nil
}

func (s *Server) describeTransaction(ctx context.Context, state *transactionState) error {
	t, err := s.member.Session().Transactions.Read(ctx, state.TransactionalID)
	if err != nil {
		return err
	}
	if t.Version == 0 {
		return kerr.TransactionalIDNotFound
	}
	partitions, err := s.member.Session().Transactions.PartitionNames(ctx, t.Partitions)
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
