package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/varvelog/varve/base/version"
)

// Sessions counts changes of who leads.
type Sessions struct{ LeaderMoves, Fences, Lost prometheus.Counter }

func newSessions(s section) *Sessions {
	return &Sessions{
		LeaderMoves: s.counter("varve_leader_moves_total",
			"Partitions that this broker took over from another session, after a release or a fence."),
		Fences: s.counter("varve_fences_total",
			"Sessions of other brokers that this broker fenced because their process had died or their lease had "+
				"run out."),
		Lost: s.counter("varve_sessions_lost_total",
			"Times that this broker found itself fenced, and dropped its state."),
	}
}

// State is a broker at one moment. It is zero while no session serves.
type State struct {
	Ready               bool
	Brokers, Leaderless int
	WatchedPeers        int
	Log                 LogState
	CheckpointInterval  time.Duration
}

// LogState is the partitions that a broker leads, at one moment.
type LogState struct {
	Serving, Loading, Stopped int
	UncheckpointedBytes       int64
	UncheckpointedAge         time.Duration
	// Backlog is how near what awaits a checkpoint is to its limit, from 0 to 1.
	Backlog float64
}

type stateGauges struct {
	ready, brokers, partitions, leaderless sampled
	bytes, age, backlog, interval          sampled
	watchedPeers                           sampled
}

func newStateGauges(s section) stateGauges {
	build := version.Current()
	s.gauges("varve_build_info", "Always 1. The labels say which build this is.", "version", "commit", "go_version").
		WithLabelValues(build.Version, build.Commit, build.Go).Set(1)
	return stateGauges{
		ready:   s.sampledGauge("varve_ready", "1 if /readyz succeeds, and otherwise 0."),
		brokers: s.sampledGauge("varve_brokers", "Brokers in the cluster, as this broker last saw it."),
		watchedPeers: s.sampledGauge("varve_watched_peers",
			"Other brokers to which this broker has a standing connection. A broker that nobody watches is replaced "+
				"only after a whole lease."),
		partitions: s.sampledGauge("varve_partitions",
			"Partitions that this broker leads. The state is serving, loading, or stopped if the log could not be "+
				"rebuilt.", "state"),
		leaderless: s.sampledGauge("varve_leaderless_partitions",
			"Partitions of the whole cluster that have no leader, as this broker last saw it."),
		bytes: s.sampledGauge("varve_uncheckpointed_bytes",
			"Bytes that are in the journal and not yet in a segment."),
		age: s.sampledGauge("varve_uncheckpointed_age_seconds",
			"How long the oldest of those bytes has waited on this broker."),
		backlog: s.sampledGauge("varve_uncheckpointed_budget_ratio",
			"How near those bytes are to their budget. Large requests wait from 0.875, and all from 1."),
		interval: s.sampledGauge("varve_checkpoint_interval_seconds", "The value of --checkpoint-interval."),
	}
}

// WatchState has each scrape call read, which must not wait for the network.
func (s *Set) WatchState(read func() State) {
	g := s.state
	s.registry.MustRegister(sampler(func(emit emitter) {
		state := read()
		emit(g.ready, oneIf(state.Ready))
		emit(g.brokers, float64(state.Brokers))
		emit(g.watchedPeers, float64(state.WatchedPeers))
		emit(g.partitions, float64(state.Log.Serving), "serving")
		emit(g.partitions, float64(state.Log.Loading), "loading")
		emit(g.partitions, float64(state.Log.Stopped), "stopped")
		emit(g.leaderless, float64(state.Leaderless))
		emit(g.bytes, float64(state.Log.UncheckpointedBytes))
		emit(g.age, state.Log.UncheckpointedAge.Seconds())
		emit(g.backlog, state.Log.Backlog)
		emit(g.interval, state.CheckpointInterval.Seconds())
	}))
}
