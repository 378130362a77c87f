package transactions

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

var transactionStates = []string{
	"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence",
}

func authorizeListTransactions(acl *auth.Checker, _ *kmsg.ListTransactionsRequest) api.Decision {
	return api.EditResponse(func(resp *kmsg.ListTransactionsResponse) {
		api.Filter(&resp.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
			return acl.Has(access.Describe, access.TransactionalID, t.TransactionalID)
		})
	})
}

// listTransactions lists the ids that the node coordinates. v1 filters by age, and v2 by an RE2 pattern.
func (h *Handlers) listTransactions(
	ctx context.Context, c *api.Call, req *kmsg.ListTransactionsRequest, resp *kmsg.ListTransactionsResponse,
) {
	wanted, err := transactionFilter(req)
	if err != nil {
		resp.ErrorCode = kerr.InvalidRegularExpression.Code
		return
	}
	resp.UnknownStateFilters = slices.DeleteFunc(slices.Clone(req.StateFilters), func(state string) bool {
		return slices.Contains(transactionStates, state)
	})
	share, err := h.Brokers.Share(ctx, c, req)
	if err != nil {
		resp.ErrorCode = kerr.CoordinatorLoadInProgress.Code
	}
	if err != nil || share.Empty() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	const pageRows = 5000
	for after := ""; ; {
		page, err := h.Store.ListAfter(ctx, after, pageRows)
		if err != nil {
			resp.ErrorCode, resp.TransactionStates = kerr.CoordinatorLoadInProgress.Code, nil
			return
		}
		for _, t := range page {
			after = t.ID
			if share.Covers(brokers.TransactionCoordinator(share.View, t.ID)) && wanted(t) {
				resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
					TransactionalID: t.ID, ProducerID: t.Producer.ID, TransactionState: transactions.StateName(t),
				})
			}
		}
		if len(page) < pageRows {
			return
		}
	}
}

func transactionFilter(req *kmsg.ListTransactionsRequest) (func(model.Transaction) bool, error) {
	var pattern *regexp.Regexp
	if text := req.TransactionalIDPattern; text != nil && *text != "" {
		var err error
		if pattern, err = group.CompilePattern(*text); err != nil {
			return nil, err
		}
	}
	now := time.Now().UnixMilli()
	return func(t model.Transaction) bool {
		return (len(req.StateFilters) == 0 || slices.Contains(req.StateFilters, transactions.StateName(t))) &&
			(len(req.ProducerIDFilters) == 0 || slices.Contains(req.ProducerIDFilters, t.Producer.ID)) &&
			(req.DurationFilterMillis < 0 || now-t.StartedAt > req.DurationFilterMillis) &&
			(pattern == nil || pattern.FindString(t.ID) == t.ID)
	}, nil
}
