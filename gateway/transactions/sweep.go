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
	sweepTimeout = 10 * time.Second
	sweepRows    = 10_000

	// idExpiry is how long an unused transactional id is kept, as in Kafka.
	idExpiry       = 7 * 24 * time.Hour
	expiryInterval = 10 * time.Minute
)

// Run does the coordinator's background work until ctx ends.
func (c *Coordinator) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { c.repeat(ctx, pollInterval, c.owing, c.WriteMarkers) })
	loops.Go(func() { c.repeat(ctx, pollInterval, nil, c.abortOverdue) })
	loops.Go(func() {
		c.repeat(ctx, expiryInterval, nil, func(ctx context.Context) error {
			return c.store.Expire(ctx, idExpiry, sweepRows)
		})
	})
	// A notification takes a lock of the whole database, so it is not part of
	// the decision's commit, and decisions that come together share one.
	loops.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-c.decided:
			}
			if len(c.member.View().Brokers) > 1 {
				hintCtx, cancel := context.WithTimeout(ctx, sweepTimeout)
				c.store.NotifyMarkers(hintCtx)
				cancel()
			}
		}
	})
	for ctx.Err() == nil {
		// Hints only shorten the poll, which reports any trouble.
		_ = c.store.ListenForMarkers(ctx, c.owing.Notify)
		wake.Sleep(ctx, time.Second)
	}
}

func (c *Coordinator) repeat(ctx context.Context, interval time.Duration, early wake.Signal, pass func(context.Context) error) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-early:
		}
		passCtx, cancel := context.WithTimeout(ctx, sweepTimeout)
		if err := pass(passCtx); err != nil {
			c.member.Postgres.Failed(err)
		}
		cancel()
	}
}

// WriteMarkers appends the markers that this broker's partitions owe, without waiting for their commit.
func (c *Coordinator) WriteMarkers(ctx context.Context) error {
	polledAt := time.Now()
	owed, err := c.store.OwedMarkers(ctx, sweepRows)
	if err != nil || len(owed) == 0 {
		return err
	}
	return c.log.WriteMarkers(ctx, owed, polledAt)
}

func (c *Coordinator) abortOverdue(ctx context.Context) error {
	overdue, err := c.store.Overdue(ctx, sweepRows)
	for _, t := range overdue {
		// If it has changed, another broker was first, or the next pass will be.
		if err := c.save(ctx, decideAndBump(t, false, t.Producer)); err != nil && !errors.Is(err, model.ErrTransactionChanged) {
			return err
		}
	}
	return err
}
