package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/model"
)

// endTxnAPI answers once the decision is stored; the markers follow. Version 5
// raises the producer's epoch (KIP-890).
func endTxnAPI() *api { return newAPI(kmsg.EndTxn, 5, (*Server).endTxn) }

func (s *Server) endTxn(ctx context.Context, _ *call, req *kmsg.EndTxnRequest) (*kmsg.EndTxnResponse, error) {
	next := model.NoProducer
	err := s.coordinate(ctx, req.TransactionalID, func(ctx context.Context) (err error) {
		producer := model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
		next, err = s.transactions.End(ctx, req.TransactionalID, producer, req.Commit, req.Version >= 5)
		return err
	})
	resp := kmsg.NewPtrEndTxnResponse()
	resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = transactionCode(err, req.Version >= 2), next.ID, next.Epoch
	return resp, nil
}
