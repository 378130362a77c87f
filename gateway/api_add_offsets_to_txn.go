package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/model"
)

// addOffsetsToTxnAPI announces a TxnOffsetCommit, in the classic protocol.
func addOffsetsToTxnAPI() *api { return newAPI(kmsg.AddOffsetsToTxn, 4, (*Server).addOffsetsToTxn) }

func (s *Server) addOffsetsToTxn(ctx context.Context, _ *call, req *kmsg.AddOffsetsToTxnRequest) (*kmsg.AddOffsetsToTxnResponse, error) {
	err := s.coordinate(ctx, req.TransactionalID, func(ctx context.Context) error {
		producer := model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
		_, err := s.transactions.Enrol(ctx, req.TransactionalID, producer, transactions.Enrolment{Offsets: true})
		return err
	})
	resp := kmsg.NewPtrAddOffsetsToTxnResponse()
	resp.ErrorCode = transactionCode(err, req.Version >= 2)
	return resp, nil
}
