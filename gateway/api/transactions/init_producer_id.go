package transactions

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// authorizeInitProducerID lets a client that may write to some topic be an idempotent producer (KIP-679).
func authorizeInitProducerID(acl *auth.Checker, req *kmsg.InitProducerIDRequest) api.Decision {
	var denial *kerr.Error
	if req.TransactionalID != nil {
		denial = acl.Require(access.Write, access.TransactionalID, *req.TransactionalID)
	} else if !acl.HasOnSome(access.Write, access.Topic) {
		denial = acl.RequireOnCluster(access.IdempotentWrite)
	}
	if denial == nil {
		return api.Decision{}
	}
	resp := &kmsg.InitProducerIDResponse{
		Version: req.Version, ErrorCode: denial.Code, ProducerID: -1, ProducerEpoch: -1,
	}
	return api.Decision{Refusal: resp}
}

// initProducerID gives an idempotent producer a new id each time that it asks, and a transactional one a new epoch.
// From v3 a producer may say which id and epoch it had (KIP-360).
func (h *Handlers) initProducerID(
	ctx context.Context, c *api.Call, req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse,
) {
	producer := model.NoProducer
	var err error
	switch claimed := (model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}); {
	case (claimed.ID == -1) != (claimed.Epoch == -1):
		err = kerr.InvalidRequest
	case req.TransactionalID == nil:
		producer, err = h.newIdempotentProducer(ctx)
	default:
		err = h.coordinate(ctx, *req.TransactionalID, func(ctx context.Context) (err error) {
			timeout := api.FromMillis(req.TransactionTimeoutMillis)
			if timeout <= 0 || timeout > transactions.MaxTimeout {
				return kerr.InvalidTransactionTimeout
			}
			producer, err = h.Transactions.InitProducer(ctx, *req.TransactionalID, claimed,
				req.TransactionTimeoutMillis)
			return err
		})
	}
	resp.ErrorCode = transactionCode(c.NoteLimit(err), req.Version >= 4)
	resp.ProducerID, resp.ProducerEpoch = producer.ID, producer.Epoch
}

func (h *Handlers) newIdempotentProducer(ctx context.Context) (model.Producer, error) {
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	id, err := h.Store.NewProducerID(ctx)
	if err != nil {
		// There is no coordinator to look for, so the client must simply retry.
		return model.NoProducer, kerr.CoordinatorLoadInProgress
	}
	return model.Producer{ID: id}, nil
}
