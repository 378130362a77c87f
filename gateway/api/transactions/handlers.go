// Package transactions serves the APIs of transactional and idempotent producers. It translates requests for the
// coordinator in gateway/transactions. handlers.go lists the APIs, and each has a file of its own.
package transactions

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
)

// Handlers is what these APIs use.
type Handlers struct {
	Member       *cluster.Member
	Transactions *transactions.Coordinator
	Groups       *coordinator.Coordinator
	Store        metadata.TransactionStore
	Brokers      *brokers.Directory
}

// APIs lists the APIs, each with its newest version, its authorization rule and its handler. A transaction is a row in
// Postgres, so any broker can coordinate it, and only a request that involves a group is routed.
func (h *Handlers) APIs() []*api.API {
	return []*api.API{
		api.New(5, authorizeInitProducerID, h.initProducerID, api.Small),
		api.New(3, authorizeAddPartitionsToTxn, h.addPartitionsToTxn),
		api.New(4, authorizeAddOffsetsToTxn, h.addOffsetsToTxn, api.Small),
		api.New(6, authorizeTxnOffsetCommit, h.txnOffsetCommit, routeTxnOffsetCommit),
		api.New(5, authorizeEndTxn, h.endTxn, api.Small),
		api.New(0, authorizeDescribeTransactions, h.describeTransactions),
		api.New(2, authorizeListTransactions, h.listTransactions, api.FanOut),
	}
}

// transactionCode returns the error code for err. Versions from before PRODUCER_FENCED get the older code in its place.
func transactionCode(err error, knowsFenced bool) int16 {
	if errors.Is(err, transactions.ErrFenced) && !knowsFenced {
		return kerr.InvalidProducerEpoch.Code
	}
	return api.CoordinatorCode(err)
}

// coordinate calls serve with a timeout, if the transactional id is valid and the broker is in touch with Postgres.
func (h *Handlers) coordinate(ctx context.Context, id string, serve func(context.Context) error) error {
	if id == "" || len(id) > transactions.MaxIDBytes {
		return kerr.InvalidRequest
	}
	if !h.Member.Leased() {
		return kerr.NotCoordinator
	}
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	return serve(ctx)
}
