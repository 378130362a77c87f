package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/model"
)

// initProducerIDAPI gives an idempotent producer a new id each time it asks, and
// a transactional one a new epoch. From v3 a producer may say who it was (KIP-360).
func initProducerIDAPI() *api { return newAPI(kmsg.InitProducerID, 5, (*Server).initProducerID) }

func (s *Server) initProducerID(ctx context.Context, c *call, req *kmsg.InitProducerIDRequest) (*kmsg.InitProducerIDResponse, error) {
	producer := model.NoProducer
	var err error
	switch claimed := (model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}); {
	case (claimed.ID == -1) != (claimed.Epoch == -1):
		err = kerr.InvalidRequest
	case req.TransactionalID == nil:
		producer, err = s.newIdempotentProducer(ctx)
	default:
		err = s.coordinate(ctx, *req.TransactionalID, func(ctx context.Context) (err error) {
			if timeout := fromMillis(req.TransactionTimeoutMillis); timeout <= 0 || timeout > transactions.MaxTimeout {
				return kerr.InvalidTransactionTimeout
			}
			producer, err = s.transactions.InitProducer(ctx, *req.TransactionalID, claimed, req.TransactionTimeoutMillis)
			return err
		})
	}
	resp := kmsg.NewPtrInitProducerIDResponse()
	resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = transactionCode(s.noteLimit(c, err), req.Version >= 4), producer.ID, producer.Epoch
	return resp, nil
}

func (s *Server) newIdempotentProducer(ctx context.Context) (model.Producer, error) {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	id, err := s.member.Session().Transactions.NewProducerID(ctx)
	if err != nil {
		// There is no coordinator to look for, so the client must simply retry.
		return model.NoProducer, kerr.CoordinatorLoadInProgress
	}
	return model.Producer{ID: id}, nil
}
