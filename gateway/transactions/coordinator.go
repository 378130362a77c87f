// Package transactions is the transaction coordinator. A transaction is a row in Postgres that is changed by
// compare-and-swap, so any broker can coordinate any of them.
//
// Start with coordinator.go, which has the requests. rules.go decides, with pure functions, what each one changes.
// background.go writes the markers, and aborts what has timed out.
package transactions

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// MaxTimeout is the longest timeout that a producer may ask for, as in Kafka.
const MaxTimeout = 15 * time.Minute

// MaxIDBytes lets a transactional id and a group id share one index entry.
const MaxIDBytes = 1024

// ErrOutOfTouch means that the broker's lease ran out during a request. The client may have carried on through another
// broker since, so the request changes nothing.
var ErrOutOfTouch = errors.New("the broker has lost touch with Postgres")

const (
	// finishWait is how long a request waits for the markers of the producer's last transaction. Waiting here is
	// quicker than the client's own pause before it asks again.
	finishWait     = 3 * time.Second
	maxFinishPause = 50 * time.Millisecond
)

// Coordinator is one session's part in transactions: it serves requests, writes the markers that its partitions owe,
// and aborts what has timed out.
type Coordinator struct {
	member *cluster.Member
	store  metadata.TransactionStore
	log    *tiering.Log
	// owing wakes the loop that writes this broker's markers. decided wakes the loop that notifies the other brokers.
	owing, decided wake.Signal
}

// New returns a coordinator. It can serve requests at once, but writes markers only while Run runs.
func New(member *cluster.Member, store metadata.TransactionStore, log *tiering.Log) *Coordinator {
	return &Coordinator{member: member, store: store, log: log, owing: wake.NewSignal(), decided: wake.NewSignal()}
}

// apply reads the id's row and saves the change that decide returns for it. It starts again if someone else has changed
// the row in between. It returns the row as it is afterwards.
func (c *Coordinator) apply(ctx context.Context, id string, decide rule) (model.Transaction, error) {
	began := time.Now()
	for {
		t, err := c.store.Read(ctx, id)
		if err != nil {
			return t, err
		}
		next, err := decide(t)
		if waited := time.Since(began); errors.Is(err, ErrFinishing) && waited < finishWait {
			if wake.Sleep(ctx, min(waited/2, maxFinishPause)) {
				continue
			}
		}
		if next == nil {
			return t, err
		}
		if !c.member.Leased() {
			return t, ErrOutOfTouch
		}
		if err = c.save(ctx, next); !errors.Is(err, model.ErrTransactionChanged) {
			return next.Transaction, err
		}
	}
}

func (c *Coordinator) save(ctx context.Context, next *change) (err error) {
	if next.Producer == newProducer {
		if next.Producer.ID, err = c.store.NewProducerID(ctx); err != nil {
			return err
		}
	}
	if err = c.store.Save(ctx, *next); err == nil && next.Decides && len(next.Partitions) > 0 {
		c.owing.Notify()
		c.decided.Notify()
	}
	return err
}

// InitProducer fences the id's earlier producers, aborts what they left open, and returns the new producer. claimed is
// the producer that the caller says it was, or model.NoProducer.
func (c *Coordinator) InitProducer(
	ctx context.Context, id string, claimed model.Producer, timeoutMs int32,
) (model.Producer, error) {
	for {
		var again bool
		t, err := c.apply(ctx, id, func(t model.Transaction) (next *change, err error) {
			next, again, err = initProducer(t, claimed, timeoutMs)
			return next, err
		})
		if err != nil {
			return model.NoProducer, err
		}
		if !again {
			return t.Producer, nil
		}
	}
}

// Enrol adds partitions or consumer offsets to the producer's open transaction, unless they are in it already, and
// returns that transaction's serial.
func (c *Coordinator) Enrol(
	ctx context.Context, id string, p model.Producer, e Enrolment,
) (tiering.TransactionSerial, error) {
	t, err := c.apply(ctx, id, pinned(p, func(t model.Transaction) (*change, error) { return enrol(t, p, e) }))
	if err != nil {
		return tiering.Unchecked, err
	}
	return t.Serial, nil
}

// End commits or aborts the transaction, together with its consumer offsets. The markers are written afterwards. With
// bump, which is transactions v2, the producer must go on with the id and epoch that are returned.
func (c *Coordinator) End(ctx context.Context, id string, p model.Producer, commit, bump bool) (model.Producer, error) {
	end := endClassic
	if bump {
		end = endAndBump
	}
	t, err := c.apply(ctx, id, pinned(p, func(t model.Transaction) (*change, error) { return end(t, p, commit) }))
	if err != nil {
		return model.NoProducer, err
	}
	return t.Producer, nil
}
