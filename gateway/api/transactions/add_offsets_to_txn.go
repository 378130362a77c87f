package transactions

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

func authorizeAddOffsetsToTxn(acl *auth.Checker, req *kmsg.AddOffsetsToTxnRequest) api.Decision {
	return api.RefuseIf(req, requireForOffsets(acl, req.TransactionalID, req.Group))
}

// requireForOffsets asks for the rights to commit a group's offsets in a transaction.
func requireForOffsets(acl *auth.Checker, transactionalID, group string) *kerr.Error {
	return cmp.Or(
		acl.Require(access.Write, access.TransactionalID, transactionalID),
		acl.Require(access.Read, access.Group, group))
}

// addOffsetsToTxn announces a TxnOffsetCommit, which clients must do before transactions v2.
func (h *Handlers) addOffsetsToTxn(
	ctx context.Context, _ *api.Call, req *kmsg.AddOffsetsToTxnRequest, resp *kmsg.AddOffsetsToTxnResponse,
) {
	err := h.coordinate(ctx, req.TransactionalID, func(ctx context.Context) error {
		producer := model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
		enrolment := transactions.Enrolment{Offsets: true, Announces: true}
		_, err := h.Transactions.Enrol(ctx, req.TransactionalID, producer, enrolment)
		return err
	})
	resp.ErrorCode = transactionCode(err, req.Version >= 2)
}
