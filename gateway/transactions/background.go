package transactions

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

const (
	pollInterval = 250 * time.Millisecond
	passTimeout  = 10 * time.Second
	passRows     = 10_000
	// A poll steps over every dead row of the transaction tables, and while an old snapshot is held those pile up. A
	// slow poll is therefore followed by a rest of this many times its duration, up to the maximum.
	pollRestFactor = 50
	maxPollRest    = 5 * time.Second

	// idExpiry is how long an unused transactional id is kept, as in Kafka.
	idExpiry       = 7 * 24 * time.Hour
	expiryInterval = 10 * time.Minute
)

// Run sends the statements of requests, and does the coordinator's background work, until ctx ends.
func (c *Coordinator) Run(ctx context.Context, dial Dialer) {
	c.peers.dial = dial
	defer c.peers.readers.Stop()
	expire := func(ctx context.Context) error { return c.store.Expire(ctx, idExpiry, passRows) }
	var loops sync.WaitGroup
	loops.Go(func() { c.reads.run(ctx) })
	loops.Go(func() { c.writes.run(ctx) })
	loops.Go(func() { c.repeat(ctx, pollInterval, c.owing, c.WriteMarkers) })
	loops.Go(func() { c.repeat(ctx, pollInterval, nil, c.abortOverdue) })
	loops.Go(func() { c.repeat(ctx, expiryInterval, nil, expire) })
	loops.Go(func() { c.repeat(ctx, 0, c.decided, c.notifyOthers) })
	loops.Go(func() { c.store.ListenForMarkers(ctx, c.owing.Notify) })
	loops.Wait()
}

// hastenPolls has every broker look for the markers that it owes, after a decision of which a leader may not know.
func (c *Coordinator) hastenPolls() {
	c.owing.Notify()
	c.decided.Notify()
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
	var pace pollPace
	for {
		var due <-chan time.Time
		if interval > 0 {
			due = time.After(max(interval, pace.rest()))
		}
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-early:
		}
		began := time.Now()
		passCtx, cancel := context.WithTimeout(ctx, passTimeout)
		if err := pass(passCtx); err != nil {
			c.member.Postgres.Failed(err)
		} else {
			pace.record(time.Since(began))
		}
		cancel()
	}
}

// pollPace holds the durations of the latest polls. The quickest counts, so that a stall of Postgres causes no rest.
type pollPace [4]time.Duration

func (p *pollPace) record(took time.Duration) {
	copy(p[1:], p[:])
	p[0] = took
}

func (p *pollPace) rest() time.Duration { return min(pollRestFactor*slices.Min(p[:]), maxPollRest) }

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
		switch _, err := c.write(ctx, t, decideAndBump(t, false, t.Producer)); {
		case err == nil:
			c.hastenPolls()
		case !errors.Is(err, model.ErrTransactionChanged):
			return err
		}
	}
	return err
}
