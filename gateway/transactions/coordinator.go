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

// ErrOutOfTouch means that the broker's lease ran out during a request. Its
// client may have gone on through another broker, so it changes nothing.
var ErrOutOfTouch = errors.New("the broker has lost touch with Postgres")

const (
	// A request waits this long for the last transaction's markers. That is
	// quicker than a client's own pause before it asks again.
	finishWait     = 3 * time.Second
	maxFinishPause = 50 * time.Millisecond
)

// Coordinator is one session's part in transactions: it serves requests, writes
// the markers that its partitions owe, and aborts what has timed out.
type Coordinator struct {
	member *cluster.Member
	store  metadata.TransactionStore
	log    *tiering.Log
	// owing wakes this broker's marker loop, and decided those of the others.
	owing, decided wake.Signal
}

// New returns a coordinator whose transactions finish only once it runs.
func New(member *cluster.Member, store metadata.TransactionStore, log *tiering.Log) *Coordinator {
	return &Coordinator{member: member, store: store, log: log, owing: wake.NewSignal(), decided: wake.NewSignal()}
}

// apply reads the id's row and saves what decide makes of it, until no other
// change comes between. It returns the row as it then is.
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

// InitProducer fences the id's earlier producers, aborts what they left open,
// and returns the new one. claimed is who the caller was, or NoProducer.
func (c *Coordinator) InitProducer(ctx context.Context, id string, claimed model.Producer, timeoutMs int32) (model.Producer, error) {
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

// Enrol makes sure that e is in the producer's open transaction, and returns
// that transaction's serial.
func (c *Coordinator) Enrol(ctx context.Context, id string, p model.Producer, e Enrolment) (tiering.Serial, error) {
	t, err := c.apply(ctx, id, pinned(p, func(t model.Transaction) (*change, error) { return enrol(t, p, e) }))
	if err != nil {
		return tiering.Unchecked, err
	}
	return t.Serial, nil
}

// End decides the transaction, with its consumer offsets. The markers follow.
// With bump, the producer goes on as the one returned.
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
