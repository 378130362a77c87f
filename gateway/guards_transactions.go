package gateway

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
)

// guardInitProducerID lets whoever may write some topic be idempotent (KIP-679).
func guardInitProducerID(g *gate, req *kmsg.InitProducerIDRequest) kmsg.Response {
	var denial *kerr.Error
	if req.TransactionalID != nil {
		denial = g.demand(access.Write, access.TransactionalID, *req.TransactionalID)
	} else if !g.policy.AllowsSome(g.who, access.Write, access.Topic) {
		denial = g.demandOnCluster(access.IdempotentWrite)
	}
	if denial == nil {
		return nil
	}
	return &kmsg.InitProducerIDResponse{Version: req.Version, ErrorCode: denial.Code, ProducerID: -1, ProducerEpoch: -1}
}

func guardAddPartitionsToTxn(g *gate, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	g.topicOperation, g.refusal = access.Write, g.demand(access.Write, access.TransactionalID, req.TransactionalID)
	for _, t := range req.Topics {
		if len(t.Partitions) > 0 {
			return nil
		}
	}
	if g.refusal != nil {
		return req.ResponseKind() // With no partition to refuse, the handler would begin a transaction.
	}
	return nil
}

func guardAddOffsetsToTxn(g *gate, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	return refusedWith(req, cmp.Or(g.demand(access.Write, access.TransactionalID, req.TransactionalID), g.demand(access.Read, access.Group, req.Group)))
}

func guardTxnOffsetCommit(g *gate, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	g.topicOperation = access.Read
	g.refusal = cmp.Or(g.demand(access.Write, access.TransactionalID, req.TransactionalID), g.demand(access.Read, access.Group, req.Group))
	return nil
}

func guardEndTxn(g *gate, req *kmsg.EndTxnRequest) kmsg.Response {
	return refusedWith(req, g.demand(access.Write, access.TransactionalID, req.TransactionalID))
}

func guardDescribeTransactions(g *gate, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	denied := withhold(&req.TransactionalIDs, func(id string) bool { return g.allows(access.Describe, access.TransactionalID, id) })
	return amendWith(g, func(resp *kmsg.DescribeTransactionsResponse) {
		for i := range resp.TransactionStates {
			withhold(&resp.TransactionStates[i].Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool { return g.sees(t.Topic) })
		}
		for _, id := range denied {
			resp.TransactionStates = append(resp.TransactionStates, transactionState{TransactionalID: id, ErrorCode: kerr.TransactionalIDAuthorizationFailed.Code})
		}
	})
}

func guardListTransactions(g *gate, _ kmsg.Request) kmsg.Response {
	return amendWith(g, func(resp *kmsg.ListTransactionsResponse) {
		withhold(&resp.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
			return g.has(access.Describe, access.TransactionalID, t.TransactionalID)
		})
	})
}
