package api

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

// ErrNoLease means that the broker cannot renew its session's lease, so what it knows may be out of date.
var ErrNoLease = errors.New("the broker has lost touch with Postgres")

// refusal is a Kafka error with a message for the client.
type refusal struct {
	code    *kerr.Error
	message string
}

// Errorf returns an error that the client is sent as that code, with that message.
func Errorf(code *kerr.Error, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.code }

// errorCodes gives Kafka's error code for each sentinel error of the other packages.
var errorCodes = []struct {
	err  error
	code *kerr.Error
}{
	{tiering.ErrNotLeader, kerr.NotLeaderForPartition},
	{tiering.ErrOutOfRange, kerr.OffsetOutOfRange},
	// This is the only retriable code that every client takes to mean that the batch was certainly not stored.
	{tiering.ErrBacklogged, kerr.NotEnoughReplicas},
	{journal.ErrDropped, kerr.NotEnoughReplicas},
	{tiering.ErrNotInTransaction, kerr.InvalidTxnState},
	{transactions.ErrWrongProducer, kerr.InvalidProducerIDMapping},
	{transactions.ErrFenced, kerr.ProducerFenced},
	{transactions.ErrWrongState, kerr.InvalidTxnState},
	{transactions.ErrNotEnrolled, kerr.InvalidTxnState},
	{transactions.ErrOutOfTouch, kerr.NotCoordinator},
	{transactions.ErrFinishing, kerr.ConcurrentTransactions},
	{transactions.ErrMovedOn, kerr.CoordinatorLoadInProgress},
	{producers.ErrOutOfOrder, kerr.OutOfOrderSequenceNumber},
	{producers.ErrStaleEpoch, kerr.InvalidProducerEpoch},
	{producers.ErrInTransaction, kerr.InvalidTxnState},
	{record.ErrCorrupt, kerr.CorruptMessage},
	{record.ErrTooLarge, kerr.MessageTooLarge},
	{record.ErrInvalid, kerr.InvalidRecord},
	{record.ErrTimestamp, kerr.InvalidTimestamp},
	{record.ErrCodec, kerr.UnsupportedCompressionType},
	{metadata.ErrAccessFull, kerr.PolicyViolation},
	{model.ErrTopicExists, kerr.TopicAlreadyExists},
	{model.ErrTopicDeleting, kerr.TopicAlreadyExists},
	{model.ErrTooManyTopics, kerr.PolicyViolation},
	{model.ErrTooManyPartitions, kerr.PolicyViolation},
	{model.ErrTooManyTransactions, kerr.PolicyViolation},
	{tiering.ErrImporting, kerr.PolicyViolation},
	{tiering.ErrMarkerLost, kerr.InvalidRecord},
	{model.ErrHasRecords, importapi.ErrHasRecords},
	{model.ErrOtherSource, importapi.ErrOtherSource},
	{model.ErrNotImporting, importapi.ErrNotImporting},
	{model.ErrStopped, importapi.ErrStopped},
	{model.ErrWrongEnd, importapi.ErrWrongEnd},
	{model.ErrFirstRelease, importapi.ErrOldBroker},
	{model.ErrUnknownTopic, kerr.UnknownTopicOrPartition},
	{coordinator.ErrNotCoordinator, kerr.NotCoordinator},
	{coordinator.ErrLoading, kerr.CoordinatorLoadInProgress},
	{coordinator.ErrTooManyGroups, kerr.GroupMaxSizeReached},
	{coordinator.ErrGroupsFull, kerr.GroupMaxSizeReached},
	{coordinator.ErrOffsetsFull, kerr.InvalidCommitOffsetSize},
	{group.ErrInvalidID, kerr.InvalidGroupID},
	{group.ErrNotFound, kerr.GroupIDNotFound},
	{group.ErrNotEmpty, kerr.NonEmptyGroup},
	{group.ErrFull, kerr.GroupMaxSizeReached},
	{group.ErrTooLarge, kerr.InvalidRequest},
	{group.ErrInvalidRequest, kerr.InvalidRequest},
	{group.ErrUnknownMember, kerr.UnknownMemberID},
	{group.ErrMemberIDRequired, kerr.MemberIDRequired},
	{group.ErrStaleGeneration, kerr.IllegalGeneration},
	{group.ErrRebalancing, kerr.RebalanceInProgress},
	{group.ErrInconsistentProtocol, kerr.InconsistentGroupProtocol},
	{group.ErrSessionTimeout, kerr.InvalidSessionTimeout},
	{group.ErrFencedInstance, kerr.FencedInstanceID},
	{group.ErrUnreleasedInstance, kerr.UnreleasedInstanceID},
	{group.ErrFencedEpoch, kerr.FencedMemberEpoch},
	{group.ErrStaleEpoch, kerr.StaleMemberEpoch},
	{group.ErrUnknownAssignor, kerr.UnsupportedAssignor},
	{group.ErrInvalidPattern, kerr.InvalidRegularExpression},
	{group.ErrNeedsEpochs, kerr.UnsupportedVersion},
}

// ErrorCode returns Kafka's code for err, or 0 for nil. An error that has no code of its own is a failure of Postgres
// or the bucket. It gets the code outage, which must be one that clients retry in the caller's API.
func ErrorCode(err error, outage *kerr.Error) int16 {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	}
	for _, known := range errorCodes {
		if errors.Is(err, known.err) {
			return known.code.Code
		}
	}
	return outage.Code
}

// CoordinatorCode is ErrorCode for the APIs of the group and transaction coordinators.
func CoordinatorCode(err error) int16 { return ErrorCode(err, kerr.CoordinatorNotAvailable) }

// ErrorMessage returns the message for the client, or nil for nil. It hides the text of errors from Postgres and the
// bucket, which may name hosts and users.
func ErrorMessage(err error) *string {
	switch {
	case err == nil:
		return nil
	case ErrorCode(err, kerr.UnknownServerError) == kerr.UnknownServerError.Code:
		return new("The broker cannot reach its storage at the moment.")
	default:
		return new(err.Error())
	}
}

// TransactionalWriteError translates the reason why records or offsets could not be added to a transaction.
// knowsAbortable says that the request's version has the code that tells a client to abort.
func TransactionalWriteError(err error, knowsAbortable bool) error {
	switch {
	case errors.Is(err, transactions.ErrFenced):
		return Errorf(kerr.InvalidProducerEpoch, "%v", err)
	case knowsAbortable && errors.Is(err, transactions.ErrNotEnrolled):
		return Errorf(kerr.TransactionAbortable, "%v", err)
	default:
		return err
	}
}
