package broker

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
)

const (
	// A scrape waits this long for a census, and then reports the previous one.
	censusWait    = 500 * time.Millisecond
	censusTimeout = 10 * time.Second
	maxCensusAge  = 2 * time.Minute
	// To spare Postgres, each census is followed by a pause of this many times its duration, within these bounds.
	censusRestFactor             = 20
	minCensusRest, maxCensusRest = time.Second, time.Minute
)

// censusTaker reads the census, which is the metrics of the whole cluster such as consumer lag, from Postgres when a
// scrape wants it. Only the broker that leads the first group shard does so. Each figure then has one source, and its
// cost does not grow with the number of brokers.
type censusTaker struct {
	member *cluster.Member
	store  metadata.StatisticsStore
	grace  time.Duration
	state  *outage.Reporter
	wanted wake.Signal
	taken  wake.Broadcast
	last   atomic.Pointer[datedCensus]
	// vacuum is used only by run.
	vacuum vacuumClock
}

type datedCensus struct {
	metrics.Census
	at, restUntil time.Time
}

func newCensusTaker(
	member *cluster.Member, store metadata.StatisticsStore, gcGrace time.Duration, logger *slog.Logger,
) *censusTaker {
	state := outage.NewReporter(logger, "census")
	return &censusTaker{member: member, store: store, grace: gcGrace, state: state, wanted: wake.NewSignal()}
}

func (c *censusTaker) run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-c.wanted:
		}
		if c.due() {
			c.take(ctx)
		}
		c.taken.Notify()
	}
}

func (c *censusTaker) due() bool {
	last := c.last.Load()
	return last == nil || time.Now().After(last.restUntil)
}

func (c *censusTaker) take(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, censusTimeout)
	defer cancel()
	began := time.Now()
	var census metrics.Census
	vacuum, err := c.store.ReadVacuum(ctx)
	if err == nil {
		figures := c.vacuum.observe(time.Now(), vacuum)
		census, err = c.store.TakeCensus(ctx, c.grace)
		census.Vacuum = figures
	}
	if census.Failed = err != nil; census.Failed {
		c.state.Failed(err)
	} else {
		c.state.Worked()
	}
	rest := min(max(censusRestFactor*time.Since(began), minCensusRest), maxCensusRest)
	c.last.Store(&datedCensus{Census: census, at: began, restUntil: time.Now().Add(rest)})
}

// read returns the census for a scrape, or nil if another broker reports it.
func (c *censusTaker) read() *metrics.Census {
	if c.member.View().Shards[0].Leader != c.member.ID() {
		return nil
	}
	// Without a lease, another broker may have taken the shard.
	if !c.member.Leased() {
		return &metrics.Census{Failed: true}
	}
	if taken := c.taken.Next(); c.due() {
		c.wanted.Notify()
		select {
		case <-taken:
		case <-time.After(censusWait):
		}
	}
	if last := c.last.Load(); last != nil && time.Since(last.at) <= maxCensusAge {
		return &last.Census
	}
	return &metrics.Census{Failed: true}
}
