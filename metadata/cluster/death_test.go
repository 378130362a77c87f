package cluster

import (
	"context"
	"log/slog"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/base/testkit/ports"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/metadatatest"
	"github.com/varvelog/varve/metadata/model"
)

func TestVerdict(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		change func(*signs)
		want   verdict
	}{
		"both signs":                     {func(*signs) {}, dead},
		"silent since before the break":  {func(s *signs) { s.suspected, s.silent = 0, 2000*ms }, dead},
		"a last renewal was on its way":  {func(s *signs) { s.suspected = s.silent + 20*ms }, dead},
		"no connection has broken":       {func(s *signs) { s.disconnected = false }, undecided},
		"the port does not refuse":       {func(s *signs) { s.refused = false }, undecided},
		"one renewal is missing":         {func(s *signs) { s.silent = 499 * ms }, undecided},
		"nobody's renewals get through":  {func(s *signs) { s.silent, s.ownSilent = 1200*ms, 1000*ms }, undecided},
		"this broker has never renewed":  {func(s *signs) { s.ownSilent = math.MaxInt64 }, undecided},
		"its lease is longer":            {func(s *signs) { s.lease = time.Minute }, undecided},
		"it has renewed since the break": {func(s *signs) { s.suspected = s.silent + 200*ms }, leftToLease},
		"Postgres has just come back":    {func(s *signs) { s.recovered = 2999 * ms }, leftToLease},
		"its lease is of unknown length": {func(s *signs) { s.lease = 0 }, leftToLease},
		"a lease has passed":             {func(s *signs) { s.suspected, s.silent = s.lease, s.lease }, leftToLease},
	} {
		s := signs{
			disconnected: true, refused: true, suspected: 300 * ms,
			lease: 3 * time.Second, silent: 500 * ms, ownSilent: 240 * ms, recovered: time.Hour,
		}
		c.change(&s)
		if got := s.verdict(); got != c.want {
			t.Errorf("%s: the verdict is %d, want %d", name, got, c.want)
		}
	}
}

const (
	// With steadyLease, a broker that misses two renewals is not merely on a busy machine.
	steadyLease = 12 * time.Second
	// briefLease is for the tests that wait for a lease to run out.
	briefLease = 3 * time.Second

	renewalText = "SET lease_expires"
	fencedEarly = "its process has died"
	fencedLate  = "its lease ran out"
)

// process is a member with a peer port. It watches the others.
type process struct {
	testMember
	port     net.Listener
	accepted chan net.Conn
	dials    atomic.Int32
	messages sync.Map
}

func startProcess(t *testing.T, url, place string, lease time.Duration) *process {
	t.Helper()
	p := &process{port: must.Get(net.Listen("tcp", ports.Reserve(t)))(t), accepted: make(chan net.Conn, 1000)}
	var parts sync.WaitGroup
	t.Cleanup(func() {
		_ = p.port.Close()
		parts.Wait()
		for len(p.accepted) > 0 {
			p.breakConnection()
		}
	})
	parts.Go(func() {
		for socket, err := p.port.Accept(); err == nil; socket, err = p.port.Accept() {
			p.accepted <- socket
		}
	})
	note := func(_ []string, a slog.Attr) slog.Attr {
		p.messages.Store(a.Value.String(), true)
		return a
	}
	p.testMember = joinAs(t, pgproxy.Start(t, url), metadata.Registration{
		Place: place, PeerAddress: p.port.Addr().String(), Lease: lease, Settings: &model.BrokerSettings{Lease: lease},
	}, slog.NewTextHandler(t.Output(), &slog.HandlerOptions{ReplaceAttr: note}))
	parts.Go(func() {
		p.WatchPeers(t.Context(), func(ctx context.Context, b *model.Broker) (net.Conn, error) {
			p.dials.Add(1)
			return new(net.Dialer).DialContext(ctx, "tcp", b.PeerAddress)
		})
	})
	return p
}

func (p *process) breakConnection() { _ = (<-p.accepted).Close() }

// closePort first waits for the standing connection to be accepted, since it would otherwise be reset.
func (p *process) closePort() {
	p.accepted <- <-p.accepted
	_ = p.port.Close()
}

// cutFromPeers does to the peer port what the end of the process would.
func (p *process) cutFromPeers() {
	p.closePort()
	p.breakConnection()
}

func (p *process) logged(message string) bool {
	_, found := p.messages.Load(message)
	return found
}

// awaitFence returns why the process fenced another.
func (p *process) awaitFence(t *testing.T) string {
	t.Helper()
	must.Eventually(t, "a fence", func() bool { return p.logged(fencedEarly) || p.logged(fencedLate) })
	if p.logged(fencedEarly) {
		return fencedEarly
	}
	return fencedLate
}

// requireSpares waits for the verdict on a broken connection, after which the watcher dials again.
func (p *process) requireSpares(t *testing.T, other *process) {
	t.Helper()
	must.Eventually(t, "a verdict", func() bool { return p.dials.Load() > 1 || p.logged(fencedEarly) })
	if must.Get(p.Refresh(t.Context()))(t).Broker(other.ID()) == nil {
		t.Error("a living broker was fenced")
	}
}

func watchedPair(t *testing.T, url string, lease time.Duration) (watcher, watched *process) {
	t.Helper()
	watcher, watched = startProcess(t, url, "watcher", lease), startProcess(t, url, "watched", lease)
	must.Eventually(t, "a standing connection", func() bool { return watcher.WatchedPeers() == 1 })
	return watcher, watched
}

func TestADeadProcessIsFencedEarly(t *testing.T) {
	t.Parallel()
	watcher, watched := watchedPair(t, metadatatest.URL(t), steadyLease)
	createTopic(t, watched.testMember, "orphaned", 2)
	watched.postgres.SetDown(true)
	watched.cutFromPeers()
	must.Equal(t, "the fence", fencedEarly, watcher.awaitFence(t))
	must.Eventually(t, "the survivor leads all", watcher.leads(2))
}

func TestASilentBrokerKeepsItsLeaseUnlessItsConnectionBreaksAndItsPortRefuses(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*process){
		"it is only starved":     func(*process) {},
		"its connection breaks":  (*process).breakConnection,
		"it has closed its port": (*process).closePort,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			watcher, watched := watchedPair(t, metadatatest.URL(t), briefLease)
			watched.postgres.HoldStatement(renewalText).Await()
			disturb(watched)
			must.Equal(t, "the fence", fencedLate, watcher.awaitFence(t))
		})
	}
}

func TestABrokerThatIsOnlyCutFromItsPeersIsNotFenced(t *testing.T) {
	t.Parallel()
	watcher, watched := watchedPair(t, metadatatest.URL(t), steadyLease)
	watched.cutFromPeers()
	watcher.requireSpares(t, watched)
}

// Both signs are there, but the missed renewals say nothing of the broker.
func TestAPostgresRestartCausesNoEarlyFenceEvenOfABrokerCutFromItsPeers(t *testing.T) {
	t.Parallel()
	server := pgtest.StartServer(t, nil)
	watcher, watched := watchedPair(t, server.URL(t), steadyLease)
	watched.postgres.SetDown(true)
	server.Crash()
	server.Restart()
	must.Eventually(t, "the watcher is back, and the other has missed renewals", func() bool {
		lease, err := watcher.session.LeaseOf(t.Context(), watched.ID())
		return err == nil && lease.Silent > steadyLease/4 && !watcher.recoveredAt.Load().IsZero()
	})
	watched.cutFromPeers()
	watcher.requireSpares(t, watched)
}

func TestRaceRenewalBetweenTheVerdictAndTheFence(t *testing.T) {
	t.Parallel()
	watcher, watched := watchedPair(t, metadatatest.URL(t), steadyLease)
	renewal := watched.postgres.HoldStatement(renewalText)
	fence := watcher.postgres.HoldStatement("pg_terminate_backend")
	renewal.Await()
	watched.cutFromPeers()
	fence.Await()
	before := *watched.renewedAt.Load()
	renewal.Release()
	must.Eventually(t, "the renewal", func() bool { return watched.renewedAt.Load().After(before) })
	fence.Release()
	watcher.requireSpares(t, watched)
}

func TestARestartedBrokerFencesItsLastRunEarly(t *testing.T) {
	t.Parallel()
	url := metadatatest.URL(t)
	last := startProcess(t, url, "here", steadyLease)
	last.postgres.SetDown(true)
	_ = last.port.Close()
	next := startProcess(t, url, "here", steadyLease)
	must.Equal(t, "the fence", fencedEarly, next.awaitFence(t))
	must.Equal(t, "the node id", last.NodeID(), next.NodeID())
}

// Containers with one host name and one listen address have the same place.
func TestANewBrokerDoesNotTakeAStarvedOneInTheSamePlaceForDead(t *testing.T) {
	t.Parallel()
	for name, starve := range map[string]func(*process){
		"it is connected to Postgres": func(p *process) {
			p.postgres.HoldStatement(renewalText).Await()
			_ = p.port.Close()
		},
		"its port accepts": func(p *process) { p.postgres.SetDown(true) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := metadatatest.URL(t)
			starve(startProcess(t, url, "here", briefLease))
			must.Equal(t, "the fence", fencedLate, startProcess(t, url, "here", briefLease).awaitFence(t))
		})
	}
}

func TestABrokerOfTheFirstReleaseIsNotWatched(t *testing.T) {
	t.Parallel()
	url := metadatatest.URL(t)
	join(t, pgproxy.Start(t, url), longLease)
	watcher, _ := watchedPair(t, url, steadyLease)
	must.Equal(t, "dials", 1, watcher.dials.Load())
}
