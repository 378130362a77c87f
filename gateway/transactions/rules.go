package transactions

import (
	"errors"
	"math"
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

// These errors refuse a request, and leave the transaction as it was.
var (
	ErrWrongProducer = errors.New("the producer id is not that of the transactional id")
	ErrFenced        = errors.New("a newer epoch of the producer has fenced this one")
	ErrWrongState    = errors.New("the transaction is not in a state that allows this")
	ErrNotEnrolled   = errors.New("it has not been added to an open transaction")
	ErrFinishing     = errors.New("the previous transaction is still being finished")
	ErrMovedOn       = errors.New("the producer has begun a transaction through another broker")
)

// lastEpoch is the highest epoch that a producer is given. The one above it is kept for the markers that fence it.
const lastEpoch = math.MaxInt16 - 1

// newProducer, in a change, asks for a producer id to be allocated before the change is saved.
var newProducer = model.Producer{ID: -1, Epoch: 0}

type change = model.TransactionChange

// A rule is pure. It takes a transaction's row as it was read or is expected to be, and returns the change to save. It
// returns no change if it refuses the request, or if there is nothing to write.
type rule func(model.Transaction) (*change, error)

// pinned ties a request of producer p to the open transaction that it first saw. Without it, a request of the classic
// protocol that lost a race and is applied again could land in the producer's next transaction.
func pinned(p model.Producer, r rule) rule {
	var met int64
	return func(t model.Transaction) (*change, error) {
		if met != 0 && met != t.Serial && t.Producer == p {
			return nil, ErrWrongState
		}
		if t.Phase == model.PhaseOngoing {
			met = t.Serial
		}
		return r(t)
	}
}

// atSerial ties a request of producer p to the serial that its coordinator knew when the request arrived. If the row is
// at another, the request may have been delayed, or the coordinator may have been out of date. It is refused with an
// error that is retried, which only a client that still waits for the answer does.
func atSerial(p model.Producer, serial int64, r rule) rule {
	return func(t model.Transaction) (*change, error) {
		if t.Producer == p && t.Serial != serial {
			return nil, ErrMovedOn
		}
		return r(t)
	}
}

// confirm returns a change that saves the row as it is, for a request whose work is already done. The earlier write may
// be visible although the standby lacks it, and only another write waits for the standby.
func confirm(t model.Transaction) *change { return &change{Transaction: t} }

// finishing reports whether the transaction is decided but still lacks some of its markers.
func finishing(t model.Transaction) bool {
	return t.Phase != model.PhaseOngoing && len(t.Partitions) > 0
}

func successor(p model.Producer) model.Producer {
	if p.Epoch >= lastEpoch {
		return newProducer
	}
	return model.Producer{ID: p.ID, Epoch: p.Epoch + 1}
}

func decision(commit bool) model.Phase {
	if commit {
		return model.PhaseCommitted
	}
	return model.PhaseAborted
}

// decideAndBump ends the transaction and raises the epoch, so that its markers fence the producer's present one.
// previous is the producer that may repeat the request.
func decideAndBump(t model.Transaction, commit bool, previous model.Producer) *change {
	c := &change{Transaction: t, Decides: true, MarkerEpoch: t.Producer.Epoch + 1}
	c.Phase = decision(commit)
	c.Producer = successor(t.Producer)
	c.Previous = previous
	return c
}

// initProducer gives the id a new epoch. claimed is who the caller says it was (KIP-360), or model.NoProducer. If a
// transaction is open, the change only aborts it, and again says that the rule must then be applied once more.
func initProducer(t model.Transaction, claimed model.Producer, timeoutMs int32) (c *change, again bool, err error) {
	anonymous := claimed == model.NoProducer || t.Version == 0
	switch {
	case !anonymous && claimed != t.Producer && claimed != t.Previous:
		return nil, false, ErrFenced
	case finishing(t):
		return nil, false, ErrFinishing
	case t.Phase == model.PhaseOngoing:
		return decideAndBump(t, false, claimed), true, nil
	}
	c = &change{Transaction: t}
	c.Phase = model.PhaseEmpty
	c.TimeoutMs = timeoutMs
	c.HasOffsets = false
	switch {
	case t.Version == 0:
		c.Producer = newProducer
	case anonymous || claimed == t.Producer:
		c.Producer = successor(t.Producer)
		c.Previous = claimed
	}
	return c, false, nil
}

func checkProducer(t model.Transaction, p model.Producer) error {
	switch {
	case t.Version == 0 || t.Producer.ID != p.ID:
		return ErrWrongProducer
	case t.Producer.Epoch != p.Epoch:
		return ErrFenced
	}
	return nil
}

// Enrolment is what a producer wants to add to its transaction.
type Enrolment struct {
	Partitions []int64
	// Offsets says that the transaction will have consumer offsets. Pending are offsets of Group to stage in it.
	Offsets bool
	Group   string
	Pending []model.GroupOffset
	// Announces is set for an AddPartitionsToTxn or AddOffsetsToTxn, which only the classic protocol has.
	Announces bool
	// MustBeAnnounced is set for a Produce or TxnOffsetCommit of the classic protocol. That is refused unless an
	// earlier AddPartitionsToTxn or AddOffsetsToTxn has added what it needs.
	MustBeAnnounced bool
}

// enrol adds e to the open transaction, and begins one if none is open.
func enrol(t model.Transaction, p model.Producer, e Enrolment) (*change, error) {
	if err := checkProducer(t, p); err != nil {
		return nil, err
	}
	enrolled := slices.Sorted(slices.Values(t.Partitions))
	missing := slices.DeleteFunc(slices.Clone(e.Partitions), func(id int64) bool {
		_, found := slices.BinarySearch(enrolled, id)
		return found
	})
	announced := t.Phase == model.PhaseOngoing && len(missing) == 0 && (t.HasOffsets || !e.Offsets)
	switch {
	case announced && len(e.Pending) == 0 && e.MustBeAnnounced:
		return nil, nil
	case announced && len(e.Pending) == 0:
		return confirm(t), nil
	case !announced && e.MustBeAnnounced:
		return nil, ErrNotEnrolled
	case finishing(t):
		return nil, ErrFinishing
	}
	c := &change{Transaction: t, AddPartitions: missing, Group: e.Group, AddOffsets: e.Pending, Announces: e.Announces}
	if t.Phase != model.PhaseOngoing {
		c.Phase = model.PhaseOngoing
		c.Serial++
		c.HasOffsets = false
		c.Previous = model.NoProducer
	}
	c.HasOffsets = c.HasOffsets || e.Offsets
	return c, nil
}

// endClassic ends a transaction and keeps the epoch. As in Kafka, it therefore cannot tell a delayed request from one
// for the next transaction.
func endClassic(t model.Transaction, p model.Producer, commit bool) (*change, error) {
	switch err := checkProducer(t, p); {
	case err != nil:
		return nil, err
	case t.Phase == decision(commit):
		return confirm(t), nil
	case t.Phase != model.PhaseOngoing:
		return nil, ErrWrongState
	}
	c := &change{Transaction: t, Decides: true, MarkerEpoch: p.Epoch}
	c.Phase = decision(commit)
	return c, nil
}

// endAndBump ends a transaction of protocol v2 (KIP-890), in which each transaction has its own epoch.
func endAndBump(t model.Transaction, p model.Producer, commit bool) (*change, error) {
	if p == t.Previous && p != model.NoProducer {
		switch {
		case t.Phase == decision(commit):
			return confirm(t), nil
		case t.Phase == model.PhaseEmpty && !commit:
			return nil, ErrFenced
		default:
			return nil, ErrWrongState
		}
	}
	switch err := checkProducer(t, p); {
	case err != nil:
		return nil, err
	case t.Phase != model.PhaseOngoing && commit:
		return nil, ErrWrongState
	case finishing(t):
		return nil, ErrFinishing
	}
	// An abort needs no open transaction: the client cannot know if one began.
	return decideAndBump(t, commit, p), nil
}

// StateName returns the transaction's state as Kafka names it.
func StateName(t model.Transaction) string {
	stage := "Complete"
	if finishing(t) {
		stage = "Prepare"
	}
	switch t.Phase {
	case model.PhaseOngoing:
		return "Ongoing"
	case model.PhaseCommitted:
		return stage + "Commit"
	case model.PhaseAborted:
		return stage + "Abort"
	default:
		return "Empty"
	}
}
