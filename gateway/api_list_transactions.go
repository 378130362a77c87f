package gateway

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/model"
)

// listTransactionsAPI lists the ids that the asked node coordinates. v1 filters by
// age and v2 by an RE2 pattern.
func listTransactionsAPI() *api { return newAPI(kmsg.ListTransactions, 2, (*Server).listTransactions) }

var transactionStates = []string{
	"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence",
}

func (s *Server) listTransactions(ctx context.Context, c *call, req *kmsg.ListTransactionsRequest) (*kmsg.ListTransactionsResponse, error) {
	resp := kmsg.NewPtrListTransactionsResponse()
	wanted, err := transactionFilter(req)
	if err != nil {
		resp.ErrorCode = kerr.InvalidRegularExpression.Code
		return resp, nil
	}
	resp.UnknownStateFilters = slices.DeleteFunc(slices.Clone(req.StateFilters), func(state string) bool {
		return slices.Contains(transactionStates, state)
	})
	part, err := s.partToList(ctx, c, req)
	if err != nil {
		resp.ErrorCode = kerr.CoordinatorLoadInProgress.Code
	}
	if err != nil || part.empty() {
		return resp, nil
	}
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	const pageRows = 5000
	for after := ""; ; {
		page, err := s.member.Session().Transactions.ListAfter(ctx, after, pageRows)
		if err != nil {
			resp.ErrorCode, resp.TransactionStates = kerr.CoordinatorLoadInProgress.Code, nil
			return resp, nil
		}
		for _, t := range page {
			after = t.ID
			if part.covers(transactionBroker(part.view, t.ID)) && wanted(t) {
				resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
					TransactionalID: t.ID, ProducerID: t.Producer.ID, TransactionState: transactions.StateName(t),
				})
			}
		}
		if len(page) < pageRows {
			return resp, nil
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
