package gateway

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/model"
)

// transactionCode is errorCode for the coordinator's APIs. Versions from before
// PRODUCER_FENCED know only the older code.
func transactionCode(err error, knowsFenced bool) int16 {
	if errors.Is(err, transactions.ErrFenced) && !knowsFenced {
		return kerr.InvalidProducerEpoch.Code
	}
	return errorCode(err, kerr.CoordinatorNotAvailable)
}

// coordinate runs a request for a transactional id, which any broker may serve
// while it is in touch with Postgres.
func (s *Server) coordinate(ctx context.Context, id string, serve func(context.Context) error) error {
	if id == "" || len(id) > transactions.MaxIDBytes {
		return kerr.InvalidRequest
	}
	if !s.member.Leased() {
		return kerr.NotCoordinator
	}
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	return serve(ctx)
}

// writeRefusal translates why a write could not join its transaction. From some
// version on, a client can be told that only an abort will help.
func writeRefusal(err error, knowsAbortable bool) error {
	switch {
	case errors.Is(err, transactions.ErrFenced):
		return refuse(kerr.InvalidProducerEpoch, "%v", err)
	case knowsAbortable && errors.Is(err, transactions.ErrNotEnrolled):
		return refuse(kerr.TransactionAbortable, "%v", err)
	default:
		return err
	}
}

// enrolBatches checks in Postgres, once for a request, that the partitions in
// which its transaction has no records yet are part of it. From Produce v12 it
// adds them (KIP-890).
func (s *Server) enrolBatches(ctx context.Context, req *kmsg.ProduceRequest, batches []appended) {
	var producer model.Producer
	var joining []*appended
	for i := range batches {
		b := &batches[i]
		if b.err != nil || !b.batch.IsTransactional() {
			continue
		}
		switch sender := (model.Producer{ID: b.batch.ProducerID(), Epoch: b.batch.ProducerEpoch()}); {
		case req.TransactionID == nil:
			b.err = refuse(kerr.TransactionalIDAuthorizationFailed, "A transactional batch needs a transactional id in its request.")
		case b.partition.InTransaction(sender):
		case len(joining) > 0 && sender != producer:
			b.err = transactions.ErrWrongProducer
		default:
			producer, joining = sender, append(joining, b)
		}
	}
	if len(joining) == 0 {
		return
	}
	enrolment := transactions.Enrolment{MustBeAnnounced: req.Version < 12}
	for _, b := range joining {
		enrolment.Partitions = append(enrolment.Partitions, b.partition.ID())
	}
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	serial, err := s.transactions.Enrol(ctx, *req.TransactionID, producer, enrolment)
	err = writeRefusal(err, req.Version >= 11)
	if errors.Is(err, transactions.ErrOutOfTouch) || errorCode(err, kerr.ConcurrentTransactions) == kerr.ConcurrentTransactions.Code {
		// Nothing has been stored, and every client retries this code.
		err = refuse(kerr.NotEnoughReplicas, "The transaction cannot be checked at the moment.")
	}
	for _, b := range joining {
		b.serial, b.err = serial, err
	}
}
