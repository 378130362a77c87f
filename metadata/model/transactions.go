package model

import (
	"errors"
	"fmt"
)

// ErrTransactionChanged means that someone else has changed the transaction since it was read.
var ErrTransactionChanged = errors.New("the transaction has changed")

// MaxTransactionalIDs bounds the transactional ids. It is compared with Postgres's own estimate of their number, which
// costs no scan.
const MaxTransactionalIDs = 1_000_000

// ErrTooManyTransactions refuses a new transactional id until unused ones have expired.
var ErrTooManyTransactions = fmt.Errorf("a cluster holds about %d transactional ids at most", MaxTransactionalIDs)

// Phase is the stored state of a transactional id.
type Phase string

// There is no phase for a complete transaction: it is one that is committed or aborted, with no partitions left.
const (
	PhaseEmpty     Phase = "empty"
	PhaseOngoing   Phase = "ongoing"
	PhaseCommitted Phase = "committed"
	PhaseAborted   Phase = "aborted"
)

// Producer is one epoch of one producer id.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer is the value that Kafka uses for none.
var NoProducer = Producer{ID: -1, Epoch: -1}

// Transaction is a transactional id and its latest transaction.
type Transaction struct {
	ID string
	// Version changes with each write. It is 0 if the id has no row.
	Version  int64
	Producer Producer
	// Previous is the producer whose request last raised the epoch. It may repeat that request if the reply was lost.
	Previous  Producer
	TimeoutMs int32
	Phase     Phase
	// Serial numbers the transactions of the id.
	Serial int64
	// HasOffsets says that the producer has added consumer offsets to the transaction, or announced that it will.
	HasOffsets bool
	// StartedAt is in Unix milliseconds, or -1.
	StartedAt int64
	// Partitions are those of live topics that have no marker yet.
	Partitions []int64
}

// Unread is the Version of a change that is made without reading the row first. It matches a row of the Expected
// producer whose transaction is open. If the change is to the ongoing phase, it also matches one whose last transaction
// is complete, and begins the next. It keeps the row's timeout, and can set HasOffsets but not clear it. The row must
// have the change's Serial beforehand, unless that is AnySerial.
const (
	Unread    = -1
	AnySerial = -1
)

// TransactionChange is a transaction's next state, and what comes with it.
type TransactionChange struct {
	// Transaction has the version that was read, or Unread.
	Transaction
	// Expected is the row's producer before the change.
	Expected Producer
	// AddPartitions and AddOffsets go with the ongoing phase.
	AddPartitions []int64
	Group         string
	AddOffsets    []GroupOffset
	// Announces says that the producer has yet to send its batches for AddPartitions, as in the classic protocol.
	Announces bool
	// Decides says that this change commits or aborts the transaction. Its markers then carry MarkerEpoch.
	Decides     bool
	MarkerEpoch int16
}

// SavedTransaction is the outcome of a change that Postgres has committed.
type SavedTransaction struct {
	Serial int64
	// Partitions has, by their leaders, the partitions that the change announced, or that owe markers because of it.
	Partitions map[SessionID][]int64
}

// TransactionPartition names one partition's part in one transaction.
type TransactionPartition struct {
	Partition  int64
	ProducerID int64
	Serial     int64
}

// OwedMarker is a marker that a partition's leader has yet to write.
type OwedMarker struct {
	TransactionPartition
	ProducerEpoch int16
	Commits       bool
}
