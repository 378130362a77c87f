package transactions

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

const (
	pollInterval = 250 * time.Millisecond
	passTimeout  = 10 * time.Second
	passRows     = 10_000

	// idExpiry is how long an unused transactional id is kept, as in Kafka.
	idExpiry       = 7 * 24 * time.Hour
	expiryInterval = 10 * time.Minute
)

// Run does the coordinator's background work until ctx ends.
func (c *Coordinator) Run(ctx context.Context) {
	expire := func(ctx context.Context) error { return c.store.Expire(ctx, idExpiry, passRows) }
	var loops sync.WaitGroup
	loops.Go(func() { c.repeat(ctx, pollInterval, c.owing, c.WriteMarkers) })
	loops.Go(func() { c.repeat(ctx, pollInterval, nil, c.abortOverdue) })
	loops.Go(func() { c.repeat(ctx, expiryInterval, nil, expire) })
	loops.Go(func() { c.repeat(ctx, 0, c.decided, c.notifyOthers) })
	loops.Go(func() { c.store.ListenForMarkers(ctx, c.owing.Notify) })
	loops.Wait()
}

// notifyOthers tells the other brokers that they may owe markers. A notification takes a lock of the whole database, so
// it is not part of the decision's commit, and decisions that come together share one.
func (c *Coordinator) notifyOthers(ctx context.Context) error {
	if len(c.member.View().Brokers) > 1 {
		c.store.NotifyMarkers(ctx)
	}
	return nil
}

// repeat calls pass at each interval, unless that is zero, and whenever early is notified, until ctx ends.
func (c *Coordinator) repeat(
	ctx context.Context, interval time.Duration, early wake.Signal, pass func(context.Context) error,
) {
	tick := time.Tick(interval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case <-early:
		}
		passCtx, cancel := context.WithTimeout(ctx, passTimeout)
		if err := pass(passCtx); err != nil {
			c.member.Postgres.Failed(err)
		}
		cancel()
	}
}

// WriteMarkers appends the markers that this broker's partitions owe, without waiting for their commit.
func (c *Coordinator) WriteMarkers(ctx context.Context) error {
	polledAt := time.Now()
	owed, err := c.store.OwedMarkers(ctx, passRows)
	if err != nil || len(owed) == 0 {
		return err
	}
	return c.log.WriteMarkers(ctx, owed, polledAt)
}

func (c *Coordinator) abortOverdue(ctx context.Context) error {
	overdue, err := c.store.Overdue(ctx, passRows)
	for _, t := range overdue {
		// If the transaction has changed, either another broker has ended it or the next pass will.
		err := c.save(ctx, decideAndBump(t, false, t.Producer))
		if err != nil && !errors.Is(err, model.ErrTransactionChanged) {
			return err
		}
	}
	return err
}
