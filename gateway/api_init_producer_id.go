package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// initProducerIDAPI gives an idempotent producer a new id each time it asks.
func initProducerIDAPI() *api { return newAPI(kmsg.InitProducerID, 5, (*Server).initProducerID) }

func (s *Server) initProducerID(ctx context.Context, _ *call, req *kmsg.InitProducerIDRequest) (*kmsg.InitProducerIDResponse, error) {
	resp := kmsg.NewPtrInitProducerIDResponse()
	resp.ProducerID, resp.ProducerEpoch = -1, -1
	if req.TransactionalID != nil || (req.ProducerID < 0) != (req.ProducerEpoch < 0) {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp, nil
	}
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	id, err := s.member.Session().NewProducerID(ctx)
	if resp.ErrorCode = errorCode(err, kerr.CoordinatorLoadInProgress); err == nil {
		resp.ProducerID, resp.ProducerEpoch = id, 0
	}
	return resp, nil
}
