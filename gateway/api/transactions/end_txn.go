package transactions

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

func authorizeEndTxn(acl *auth.Checker, req *kmsg.EndTxnRequest) api.Decision {
	return api.RefuseIf(req, acl.Require(access.Write, access.TransactionalID, req.TransactionalID))
}

// endTxn commits or aborts a transaction. v5 raises the producer's epoch (KIP-890).
func (h *Handlers) endTxn(ctx context.Context, _ *api.Call, req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) {
	next := model.NoProducer
	err := h.coordinate(ctx, req.TransactionalID, func(ctx context.Context) (err error) {
		producer := model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
		next, err = h.Transactions.End(ctx, req.TransactionalID, producer, req.Commit, req.Version >= 5)
		return err
	})
	resp.ErrorCode = transactionCode(err, req.Version >= 2)
	resp.ProducerID, resp.ProducerEpoch = next.ID, next.Epoch
}
