package broker

import (
	"net"
	"net/http"

	"github.com/varvelog/varve/base/metrics"
)

// newMetrics returns the set whose gauges follow whichever session serves.
func (b *Broker) newMetrics() *metrics.Set {
	set := metrics.New()
	set.Clients.MaxConnections.Set(float64(b.config.Admission.MaxConnections))
	set.WatchState(b.metricsState)
	set.WatchCensus(func() *metrics.Census {
		if s := b.session.Load(); s != nil {
			return s.census.read()
		}
		return nil
	})
	set.LabelWith(b.namesFor)
	return set
}

// namesFor returns the labels under which a scrape may see topics and groups, so that it learns no name that ACLs
// hide. It returns nil while there is no session, since the ACLs are not known then.
func (b *Broker) namesFor(scrape *http.Request) metrics.Names {
	if !b.config.Security.ACLs {
		return metrics.AllNames{}
	}
	s := b.session.Load()
	if s == nil {
		return nil
	}
	host, _, _ := net.SplitHostPort(scrape.RemoteAddr)
	return s.gateway.NamesFor(host)
}

func (b *Broker) metricsState() metrics.State {
	state := metrics.State{Ready: b.whyNotReady() == "", CheckpointInterval: b.config.Log.CheckpointInterval}
	s := b.session.Load()
	if s == nil {
		return state
	}
	view := s.member.View()
	state.Brokers, state.WatchedPeers, state.Log = len(view.Brokers), s.member.WatchedPeers(), s.log.State()
	for _, topic := range view.Topics() {
		for _, p := range topic.Partitions {
			if view.Broker(p.Leader) == nil {
				state.Leaderless++
			}
		}
	}
	return state
}
