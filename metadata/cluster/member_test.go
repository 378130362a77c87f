package cluster

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/metadatatest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

const longLease = time.Minute

// testMember balances partitions that need no releasing.
type testMember struct {
	*Member
	*Admin
	postgres *pgproxy.Proxy
	ended    chan error
}

func (testMember) Release(context.Context, []model.Leadership) error { return nil }

func join(t *testing.T, postgres *pgproxy.Proxy, lease time.Duration) testMember {
	t.Helper()
	return joinAs(t, postgres, metadata.Registration{Place: postgres.URL, Lease: lease}, slog.DiscardHandler)
}

func joinAs(t *testing.T, postgres *pgproxy.Proxy, reg metadata.Registration, log slog.Handler) testMember {
	t.Helper()
	store, err := metadata.Open(t.Context(), postgres.URL)
	must.Succeed(t, err)
	session, err := store.OpenSession(t.Context(), reg)
	must.Succeed(t, err)
	member := NewMember(session, store.Layout, store.Access, slog.New(log))
	m := testMember{member, NewAdmin(member, store.Topics, store.Access), postgres, make(chan error, 1)}
	var parts sync.WaitGroup
	t.Cleanup(func() {
		postgres.SetDown(true)
		parts.Wait()
		session.Disconnect()
		store.Close()
	})
	parts.Go(func() { m.ended <- m.Run(t.Context()) })
	must.Succeed(t, m.Join(t.Context()))
	must.Succeed(t, m.AwaitLease(t.Context()))
	parts.Go(func() { NewPartitionBalancer(m.Member, store.Leaders, m).Run(t.Context()) })
	return m
}

func (m testMember) leads(count int) func() bool {
	return func() bool { return loadsOf([]model.SessionID{m.ID()}, m.View().partitionSets()...)[0] == count }
}

func createTopic(t *testing.T, m testMember, name string, partitions int) *model.Topic {
	t.Helper()
	spec := TopicSpec{Partitions: partitions}
	spec.ID, spec.Name, spec.Settings = uuid.New(), name, topicconfig.Store(nil, topicconfig.Forever)
	must.Succeed(t, m.CreateTopics(t.Context(), []TopicSpec{spec})[0])
	return m.View().Topic(name)
}

func TestLeadershipsFollowMembersWithNoNotifications(t *testing.T) {
	t.Parallel()
	url := metadatatest.URL(t)
	deaf := func() *pgproxy.Proxy {
		postgres := pgproxy.Start(t, url)
		postgres.HoldStatement("LISTEN")
		return postgres
	}
	first := join(t, deaf(), longLease)
	topic := createTopic(t, first, "spread", 4)
	second := join(t, deaf(), longLease)
	must.Eventually(t, "the new member has its share", second.leads(2))
	must.Succeed(t, first.session.Drain(t.Context()))
	must.Eventually(t, "the leaving member has handed over", second.leads(4))
	must.Succeed(t, first.DeleteTopics(t.Context(), []model.TopicID{topic.ID})[0])
	must.Eventually(t, "the topic has gone", second.leads(0))
}

func TestSilentMemberIsFencedAndLosesItsLeaderships(t *testing.T) {
	t.Parallel()
	url := metadatatest.URL(t)
	silent := join(t, pgproxy.Start(t, url), 500*time.Millisecond)
	createTopic(t, silent, "orphaned", 2)
	silent.postgres.SetDown(true)
	must.Eventually(t, "the lease runs out", func() bool { return !silent.Leased() })

	survivor := join(t, pgproxy.Start(t, url), time.Second)
	must.Eventually(t, "the survivor leads all", survivor.leads(2))
	silent.postgres.SetDown(false)
	if err := <-silent.ended; !errors.Is(err, model.ErrFenced) {
		t.Errorf("the fenced member ended with %v", err)
	}
}

func TestPostgresRestartMovesNothing(t *testing.T) {
	t.Parallel()
	const lease = 3 * time.Second
	server := pgtest.StartServer(t, nil)
	url := server.URL(t)
	early, late := join(t, pgproxy.Start(t, url), lease), join(t, pgproxy.Start(t, url), lease)
	before := createTopic(t, late, "steady", 4)

	late.postgres.SetDown(true)
	server.Crash()
	must.Eventually(t, "both leases run out", func() bool { return !early.Leased() && !late.Leased() })
	server.Restart()
	// One member gets through first, and sees the other's lease lapsed.
	must.Eventually(t, "one member is back", early.Leased)
	renewal := early.postgres.HoldReply("SET lease_expires")
	renewal.Await()
	renewal.Release()
	nextRenewal := early.postgres.HoldStatement("SET lease_expires")
	nextRenewal.Await()
	late.postgres.SetDown(false)
	must.Eventually(t, "the other is back or fenced", func() bool { return late.Leased() || len(late.ended) > 0 })
	nextRenewal.Release()

	view, err := late.Refresh(t.Context())
	must.Succeed(t, err)
	if after := view.Topic("steady"); len(view.Brokers) != 2 || !slices.Equal(after.Partitions, before.Partitions) {
		t.Errorf("%d brokers lead %+v, which was %+v", len(view.Brokers), after.Partitions, before.Partitions)
	}
}

func TestRaceOwnershipCheckThatBeganBeforeTheRequest(t *testing.T) {
	t.Parallel()
	m := join(t, pgproxy.Start(t, metadatatest.URL(t)), longLease)
	stale := m.postgres.HoldReply("access_version FROM cluster")
	stale.Await()
	must.Succeed(t, m.session.End(t.Context()))

	// The read in flight says that all is well. It arrives once Refresh waits.
	if _, err := m.Refresh(onWait{t.Context(), stale.Release}); err == nil {
		t.Error("a check that was asked for after the fence succeeded")
	}
}

// onWait is a context that tells when someone waits on it.
type onWait struct {
	context.Context
	tell func()
}

func (c onWait) Done() <-chan struct{} {
	c.tell()
	return c.Context.Done()
}
