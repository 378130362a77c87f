package broker

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/cluster"
)

// newMetrics returns the set whose gauges follow whichever term serves.
func (b *Broker) newMetrics() *metrics.Set {
	set := metrics.New()
	set.Clients.MaxConnections.Set(float64(b.config.Admission.MaxConnections))
	set.WatchState(b.metricsState)
	set.WatchCensus(func() *metrics.Census {
		if t := b.term.Load(); t != nil {
			return t.census.read()
		}
		return nil
	})
	set.LabelWith(b.namesFor)
	return set
}

// namesFor keeps from a scrape the names that ACLs hide. With no session, the ACLs are not known.
func (b *Broker) namesFor(scrape *http.Request) metrics.Names {
	if !b.config.Security.ACLs {
		return metrics.AllNames{}
	}
	t := b.term.Load()
	if t == nil {
		return nil
	}
	host, _, _ := net.SplitHostPort(scrape.RemoteAddr)
	return t.gateway.NamesFor(host)
}

func (b *Broker) metricsState() metrics.State {
	state := metrics.State{Ready: b.whyNotReady() == "", CheckpointInterval: b.config.Log.CheckpointInterval}
	t := b.term.Load()
	if t == nil {
		return state
	}
	view := t.member.View()
	state.Brokers, state.Log = len(view.Brokers), t.log.State()
	for _, topic := range view.Topics() {
		for _, p := range topic.Partitions {
			if view.Broker(p.Leader) == nil {
				state.Leaderless++
			}
		}
	}
	return state
}

const (
	// A scrape waits this long for a census, and then makes do with the last.
	censusPatience = 500 * time.Millisecond
	censusTimeout  = 10 * time.Second
	maxCensusAge   = 2 * time.Minute
	// A census is followed by a rest of so many times its length, within these bounds.
	censusRestFactor             = 20
	minCensusRest, maxCensusRest = time.Second, time.Minute
)

// censusTaker asks Postgres for the cluster's figures when a scrape wants them.
// Only the leader of the first group shard does, so each figure has one source
// and its cost does not grow with the brokers.
type censusTaker struct {
	member *cluster.Member
	grace  time.Duration
	state  *outage.Reporter
	wanted wake.Signal
	taken  wake.Broadcast
	last   atomic.Pointer[datedCensus]
}

type datedCensus struct {
	metrics.Census
	at, restUntil time.Time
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
	census, err := c.member.Session().Statistics.TakeCensus(ctx, c.grace)
	if census.Failed = err != nil; census.Failed {
		c.state.Failed(err)
	} else {
		c.state.Worked()
	}
	rest := min(max(censusRestFactor*time.Since(began), minCensusRest), maxCensusRest)
	c.last.Store(&datedCensus{Census: census, at: began, restUntil: time.Now().Add(rest)})
}

// read returns nil if another broker reports.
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
		case <-time.After(censusPatience):
		}
	}
	if last := c.last.Load(); last != nil && time.Since(last.at) <= maxCensusAge {
		return &last.Census
	}
	return &metrics.Census{Failed: true}
}
