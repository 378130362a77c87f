// Package transactions coordinates transactions. Each is a row in Postgres that
// is changed by compare-and-swap, so any broker can coordinate any of them.
//
// The rules in this file are pure. Each takes the row as it was read, and
// returns the change to make, or nil if the row already says what was asked.
package transactions

import (
	"errors"
	"math"
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

// Refusals. None of them changes anything.
var (
	ErrWrongProducer = errors.New("the producer id is not that of the transactional id")
	ErrFenced        = errors.New("a newer epoch of the producer has fenced this one")
	ErrWrongState    = errors.New("the transaction is not in a state that allows this")
	ErrNotEnrolled   = errors.New("it has not been added to an open transaction")
	ErrFinishing     = errors.New("the previous transaction is still being finished")
)

// The highest epoch is kept for the marker that fences the one below it.
const lastEpoch = math.MaxInt16 - 1

// newProducer stands in a change for a producer id that is yet to be allocated.
var newProducer = model.Producer{ID: -1, Epoch: 0}

type change = model.TransactionChange

type rule func(model.Transaction) (*change, error)

// pinned keeps a request of p to the open transaction that it first met. In the
// classic protocol, nothing else keeps one that lost a race out of the next.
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

// confirm saves the row as it is. A change whose writer was cut off can be read
// before the standby has it, and only a write waits for the standby.
func confirm(t model.Transaction) *change { return &change{Transaction: t} }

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

// decideAndBump ends the transaction with markers that fence its epoch. previous
// is who may ask for the same again.
func decideAndBump(t model.Transaction, commit bool, previous model.Producer) *change {
	c := &change{Transaction: t, Decides: true, MarkerEpoch: t.Producer.Epoch + 1}
	c.Phase, c.Producer, c.Previous = decision(commit), successor(t.Producer), previous
	return c
}

// initProducer gives the id a new epoch. claimed is who the caller says it was
// (KIP-360), or NoProducer. An open transaction is aborted first, and then the
// rule must be applied again, as again says.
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
	c.Phase, c.TimeoutMs, c.HasOffsets = model.PhaseEmpty, timeoutMs, false
	switch {
	case t.Version == 0:
		c.Producer = newProducer
	case anonymous || claimed == t.Producer:
		c.Producer, c.Previous = successor(t.Producer), claimed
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

// Enrolment is what a producer wants in its transaction.
type Enrolment struct {
	Partitions []int64
	// Offsets announces consumer offsets, and Pending are some of Group's.
	Offsets bool
	Group   string
	Pending []model.GroupOffset
	// MustBeAnnounced is the classic protocol's write: it is refused unless an
	// earlier request has added what it needs.
	MustBeAnnounced bool
}

// enrol begins a transaction if none is open.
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
	c := &change{Transaction: t, AddPartitions: missing, Group: e.Group, AddOffsets: e.Pending}
	if t.Phase != model.PhaseOngoing {
		c.Phase, c.Serial, c.HasOffsets, c.Previous = model.PhaseOngoing, t.Serial+1, false, model.NoProducer
	}
	c.HasOffsets = c.HasOffsets || e.Offsets
	return c, nil
}

// endClassic keeps the epoch, so it cannot tell a delayed request from one for
// the next transaction.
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

// endAndBump is transactions v2 (KIP-890): each transaction has its own epoch.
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
