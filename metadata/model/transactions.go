package model

import (
	"errors"
	"fmt"
)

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

// ErrTransactionChanged means that the row is no longer the one that was read.
var ErrTransactionChanged = errors.New("the transaction has changed")

// maxTransactionalIDs is held against Postgres's own estimate, which costs no scan.
const MaxTransactionalIDs = 1_000_000

// ErrTooManyTransactions refuses a new transactional id until unused ones have expired.
var ErrTooManyTransactions = fmt.Errorf("a cluster holds about %d transactional ids at most", MaxTransactionalIDs)

// Phase is the stored state of a transactional id.
type Phase string

// A decided transaction is complete once it has no partitions left.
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
	// Version is 0 if the id has no row.
	Version  int64
	Producer Producer
	// Previous may repeat the request that last raised the epoch.
	Previous  Producer
	TimeoutMs int32
	Phase     Phase
	Serial    int64
	// HasOffsets says that consumer offsets have been announced.
	HasOffsets bool
	// StartedAt is in Unix milliseconds, or -1.
	StartedAt int64
	// Partitions are those of live topics that have no marker yet.
	Partitions []int64
}

// TransactionChange is a transaction's next state, and what comes with it.
type TransactionChange struct {
	// Transaction has the version that was read.
	Transaction
	// AddPartitions and AddOffsets go with the ongoing phase.
	AddPartitions []int64
	Group         string
	AddOffsets    []GroupOffset
	// Decides says that the phase has just left ongoing, with markers of that epoch.
	Decides     bool
	MarkerEpoch int16
}

// TopicPartition names a partition as clients do.
type TopicPartition struct {
	Topic     string
	Partition int32
}
