package history

import (
	"fmt"
	"sync"
)

// The kinds of violation that only transactions have.
const (
	AbortedRead Kind = "a record of a transaction that did not commit was read"
	Torn        Kind = "a transaction took effect in part"
	CommitLost  Kind = "a committed transaction was lost"
)

// LegsPerTransfer is how many records a transaction writes: a debit and a credit.
const LegsPerTransfer = 2

// Transfer is one transaction of a teller, which is a transactional client. It consumes the teller's order at an
// offset, writes two records (its legs), and commits the next offset. An order that is tried again is another transfer.
type Transfer struct {
	ID
	Order int64
}

func (t Transfer) String() string { return fmt.Sprintf("%v (order %d)", t.ID, t.Order) }

// Leg is one record of a transfer.
type Leg struct {
	Transfer
	Side int
}

// Transfers is what tellers did and what readers of committed records saw. It is safe for concurrent use.
type Transfers struct {
	mu sync.Mutex
	// asked holds the transfers whose commit was asked for, and whether it was acknowledged.
	asked map[Transfer]bool
	seen  map[Leg]bool
	// reached is each teller's offset after its last acknowledged commit.
	reached map[string]int64
	begun   int
	found   []Violation
	counts  map[Kind]int
}

// NewTransfers returns an empty history.
func NewTransfers() *Transfers {
	return &Transfers{
		asked:   map[Transfer]bool{},
		seen:    map[Leg]bool{},
		reached: map[string]int64{},
		counts:  map[Kind]int{},
	}
}

func (h *Transfers) report(kind Kind, format string, args ...any) {
	if h.counts[kind]++; h.counts[kind] <= examplesPerKind {
		h.found = append(h.found, Violation{kind, fmt.Sprintf(format, args...)})
	}
}

// Begin names a teller's next try at an order.
func (h *Transfers) Begin(teller string, order int64) Transfer {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.begun++
	return Transfer{ID{teller, h.begun}, order}
}

// Committing must be called before a commit is asked for. From then on the transfer may take effect.
func (h *Transfers) Committing(t Transfer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.asked[t] = false
}

// Committed notes that the teller was told of success.
func (h *Transfers) Committed(t Transfer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.asked[t], h.reached[t.Producer] = true, t.Order+1
}

// Resumed notes the stable offset that a teller was given when it started again.
func (h *Transfers) Resumed(teller string, offset int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if offset < h.reached[teller] {
		h.report(CommitLost, "%s committed offset %d, and was later given %d", teller, h.reached[teller], offset)
	}
}

// Saw notes a record that a reader of committed records was given.
func (h *Transfers) Saw(leg Leg) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, asked := h.asked[leg.Transfer]; !asked && !h.seen[leg] {
		h.report(AbortedRead, "%v, whose commit had not been asked for", leg.Transfer)
	}
	h.seen[leg] = true
}

// Finish takes all committed records and the tellers' offsets, as read once no transaction is open.
func (h *Transfers) Finish(log []Leg, offsets map[string]int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	type order struct {
		teller string
		offset int64
	}
	stored, legs, served := map[Leg]bool{}, map[Transfer]int{}, map[order]Transfer{}
	for _, leg := range log {
		if stored[leg] {
			h.report(Repeated, "leg %d of %v", leg.Side, leg.Transfer)
			continue
		}
		stored[leg] = true
		legs[leg.Transfer]++
	}
	for t, count := range legs {
		if count != LegsPerTransfer || t.Order >= offsets[t.Producer] {
			h.report(Torn, "%v has %d legs, and its teller's offset is %d", t, count, offsets[t.Producer])
		}
		if other, twice := served[order{t.Producer, t.Order}]; twice {
			h.report(Torn, "%v and %v both stand, so the offset of the first did not", other, t)
		}
		served[order{t.Producer, t.Order}] = t
	}
	for teller, end := range offsets {
		for offset := range end {
			if _, ok := served[order{teller, offset}]; !ok {
				h.report(Torn, "%s has passed order %d, which has no records", teller, offset)
			}
		}
	}
	for t, acknowledged := range h.asked {
		if acknowledged && legs[t] == 0 {
			h.report(CommitLost, "%v has no records", t)
		}
	}
	for leg := range h.seen {
		if legs[leg.Transfer] == 0 {
			h.report(AbortedRead, "%v, which is not committed in the end", leg.Transfer)
		}
	}
}

// Check returns the first few violations of each kind so far.
func (h *Transfers) Check() []Violation {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.found[:len(h.found):len(h.found)]
}

// String sums up how much was checked.
func (h *Transfers) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	committed := 0
	for _, acknowledged := range h.asked {
		if acknowledged {
			committed++
		}
	}
	return fmt.Sprintf("%d transactions committed, %d aborted or abandoned, %d left in doubt",
		committed, h.begun-len(h.asked), len(h.asked)-committed)
}
