package transactions

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

const (
	// finishWait is how long a request waits for the markers of the producer's last transaction. Waiting here is
	// quicker than the client's own pause before it asks again.
	finishWait     = 3 * time.Second
	maxFinishPause = 50 * time.Millisecond
)

// lastSaved is the epoch and the serial with which this broker last saved a producer's transaction.
type lastSaved struct {
	epoch  int16
	serial int64
}

// saved is the outcome of a change, with the clocks from before its statement began.
type saved struct {
	// SavedTransaction is nil if the row was not as the change expected.
	*model.SavedTransaction
	began      time.Time
	peerClocks map[model.SessionID]peerClock
}

// applyUnread is apply for a request of producer p, which it usually serves without a read. It applies the rule to the
// row that it expects, and reads the row only if Postgres finds it otherwise.
//
// A statement can be delayed until the client has gone on through another broker, and must not land in its next
// transaction. In v2 the epoch prevents that. The classic protocol needs the serial, which this broker knows if it has
// served the producer's previous request.
func (c *Coordinator) applyUnread(
	ctx context.Context, id string, p model.Producer, classic bool, r rule,
) (model.Transaction, error) {
	expected := model.Transaction{
		ID: id, Version: model.Unread, Producer: p, Previous: model.NoProducer,
		Phase: model.PhaseOngoing, Serial: model.AnySerial,
	}
	if classic {
		last, found := c.lastSaved.Get(p.ID)
		if !found || last.epoch != p.Epoch {
			return c.apply(ctx, id, pinned(p, r))
		}
		expected.Serial = last.serial
	}
	if next, _ := r(expected); next != nil && next.Producer != newProducer {
		if t, err := c.save(ctx, expected, next); !errors.Is(err, model.ErrTransactionChanged) {
			return t, err
		}
	}
	if classic {
		r = atSerial(p, expected.Serial, r)
	}
	return c.apply(ctx, id, pinned(p, r))
}

// apply reads the id's row and saves the change that decide returns for it. It starts again if someone else has changed
// the row in between. It returns the row's producer and serial as they are afterwards.
func (c *Coordinator) apply(ctx context.Context, id string, decide rule) (model.Transaction, error) {
	began := time.Now()
	for {
		t, err := c.reads.do(ctx, id, len(id))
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
		if t, err = c.save(ctx, t, next); !errors.Is(err, model.ErrTransactionChanged) {
			return t, err
		}
	}
}

// save makes a change to the row t, and tells the leaders of the partitions that it concerns. After a decision it waits
// a short time for the markers, so that the producer's next transaction finds this one complete.
func (c *Coordinator) save(ctx context.Context, t model.Transaction, next *change) (model.Transaction, error) {
	s, err := c.write(ctx, t, next)
	if err != nil {
		c.lastSaved.Remove(t.Producer.ID)
		return t, err
	}
	next.Serial = s.Serial
	c.lastSaved.Add(next.Producer.ID, lastSaved{epoch: next.Producer.Epoch, serial: s.Serial})
	if told := c.tellLeaders(ctx, next, s); next.Decides && !told {
		c.hastenPolls()
	}
	return next.Transaction, nil
}

// write stores a change to the row t. It returns model.ErrTransactionChanged if the row is no longer as t says.
func (c *Coordinator) write(ctx context.Context, t model.Transaction, next *change) (saved, error) {
	if next.Producer == newProducer {
		if err := c.allocate(ctx, next); err != nil || t.Version == 0 {
			return saved{SavedTransaction: &model.SavedTransaction{}}, err
		}
	}
	next.Expected = t.Producer
	const partitionBytes = 64 // More than its id takes, so that this also bounds the rows of a statement.
	bytes := len(next.ID) + partitionBytes*len(next.AddPartitions) + int(model.OffsetBytes(next.Group, next.AddOffsets))
	s, err := c.writes.do(ctx, *next, bytes)
	if err == nil && s.SavedTransaction == nil {
		err = model.ErrTransactionChanged
	}
	return s, err
}

// allocate gives a change its new producer id, and creates the row if there is none. Requests take turns at this. They
// would queue for the counter's row anyway, each on a connection of the shared pool.
func (c *Coordinator) allocate(ctx context.Context, next *change) (err error) {
	if err := c.allocating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.allocating.Release(1)
	if next.Producer.ID, err = c.store.NewProducerID(ctx); err != nil || next.Version != 0 {
		return err
	}
	return c.store.Create(ctx, next.Transaction)
}

// saveAll is the statement of c.writes.
func (c *Coordinator) saveAll(ctx context.Context, changes []change) ([]saved, error) {
	if !c.member.Leased() {
		return nil, ErrOutOfTouch
	}
	began, clocks := time.Now(), c.peers.clocks()
	outcomes, err := c.store.Save(ctx, changes...)
	results := make([]saved, len(outcomes))
	for i, outcome := range outcomes {
		results[i] = saved{SavedTransaction: outcome, began: began, peerClocks: clocks}
	}
	return results, err
}
