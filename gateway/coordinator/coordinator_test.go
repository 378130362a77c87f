package coordinator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/metadatatest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// node is a cluster member that runs a coordinator and nothing else.
type node struct {
	*Coordinator
	t        *testing.T
	balancer *cluster.Balancer
	admin    *cluster.Admin
	session  *metadata.Session
}

func ok(t *testing.T, err error) {
	t.Helper()
	is(t, err, nil)
}

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func testConfig() Config {
	config := DefaultConfig()
	config.InitialDelay, config.MinSessionTimeout = 0, 0
	return config
}

func start(t *testing.T, url string, lease time.Duration, config Config) *node {
	ctx, cancel := context.WithCancel(context.Background())
	store, err := metadata.Open(ctx, url)
	ok(t, err)
	session, err := store.OpenSession(ctx, metadata.Registration{Place: fmt.Sprintf("%p", store), Lease: lease})
	ok(t, err)
	log := slog.New(slog.DiscardHandler)
	member := cluster.NewMember(session, store.Layout, store.Access, log)
	n := &node{Coordinator: New(member, store.Groups, store.Offsets, config, log), t: t}
	n.admin = cluster.NewAdmin(member, store.Topics, store.Access)
	n.session = session
	n.balancer = cluster.NewShardBalancer(member, store.Leaders, n)
	var running sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		running.Wait()
		session.Disconnect()
		store.Close()
	})
	running.Go(func() {
		if err := member.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	ok(t, member.Join(ctx))
	running.Go(func() { n.Run(ctx) })
	running.Go(func() { n.balancer.Run(ctx) })
	ok(t, member.AwaitLease(ctx))
	ok(t, n.balancer.AwaitPlaced(ctx))
	return n
}

func startAlone(t *testing.T) *node { return start(t, metadatatest.URL(t), time.Minute, testConfig()) }

func (n *node) topic(name string) model.GroupOffset {
	spec := cluster.TopicSpec{Partitions: 2}
	spec.ID, spec.Name, spec.Settings = uuid.New(), name, topicconfig.Store(nil, topicconfig.Forever)
	ok(n.t, n.admin.CreateTopics(n.t.Context(), []cluster.TopicSpec{spec})[0])
	return model.GroupOffset{Topic: spec.ID, Offset: 7}
}

func joinRequest(session time.Duration) classic.JoinRequest {
	return classic.JoinRequest{
		SessionTimeout: session, RebalanceTimeout: time.Minute, ProtocolType: "consumer",
		Protocols: []classic.Protocol{{Name: "range", Metadata: []byte("\x00\x00\x00\x00\x00\x01\x00\x06orders")}},
	}
}

// formClassic makes a stable group of one member, which is subscribed to "orders".
func (n *node) formClassic(id string, session time.Duration) group.Committer {
	joined, err := n.Join(n.t.Context(), id, joinRequest(session))
	ok(n.t, err)
	who := group.Identity{MemberID: joined.MemberID}
	_, err = n.Sync(
		n.t.Context(),
		id,
		classic.SyncRequest{
			Identity:    who,
			Generation:  joined.Generation,
			Assignments: map[string][]byte{who.MemberID: {1}},
		},
	)
	ok(n.t, err)
	return group.Committer{Identity: who, Generation: joined.Generation}
}

// parkJoin returns once a second member's join is waiting for the first's.
func (n *node) parkJoin(id string) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		_, err := n.Join(n.t.Context(), id, joinRequest(time.Minute))
		outcome <- err
	}()
	must.Eventually(
		n.t,
		"the join was parked",
		func() bool { return n.describe(id).Classic.State == group.PreparingRebalance },
	)
	return outcome
}

func (n *node) describe(id string) Description {
	d, err := n.Describe(n.t.Context(), id)
	ok(n.t, err)
	return d
}

func (n *node) stored(id string) []model.FetchedOffset {
	offsets, err := n.Fetch(n.t.Context(), model.OffsetQuery{Group: id})
	ok(n.t, err)
	return offsets[0]
}

func (n *node) offsets(id string) int { return len(n.stored(id)) }

var (
	outsider     = group.Committer{Generation: -1}
	consumerJoin = consumer.Heartbeat{
		Identity:   group.Identity{MemberID: "m"},
		TopicNames: []string{"orders"},
		Owned:      []group.Partition{},
	}
)

func TestAMoveCausesNoRebalance(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), metadatatest.URL(t)
	old := start(t, url, time.Minute, testConfig())
	offset := old.topic("orders")
	who := old.formClassic("classic", time.Minute)
	ok(t, old.Commit(ctx, "classic", who, []model.GroupOffset{offset}, 0))
	joined, err := old.ConsumerHeartbeat(ctx, "consumer", consumerJoin)
	ok(t, err)
	old.formClassic("rebalancing", time.Minute)
	parked := old.parkJoin("rebalancing")
	before := []Description{old.describe("classic"), old.describe("consumer")}

	next := start(t, url, time.Minute, testConfig())
	ok(t, old.session.Drain(ctx))
	ok(t, old.balancer.AwaitHandedOver(ctx))

	is(t, <-parked, ErrNotCoordinator)
	is(t, old.Heartbeat(ctx, "classic", who.Identity, who.Generation), ErrNotCoordinator)
	is(t, old.Commit(ctx, "classic", who, []model.GroupOffset{offset}, 0), ErrNotCoordinator)
	ok(t, next.Heartbeat(ctx, "classic", who.Identity, who.Generation))
	beat, err := next.ConsumerHeartbeat(
		ctx,
		"consumer",
		consumer.Heartbeat{Identity: consumerJoin.Identity, Epoch: joined.Epoch, RebalanceTimeout: -1},
	)
	if err != nil || beat.Epoch != joined.Epoch || beat.Assignment != nil {
		t.Errorf("heartbeat after the move: %+v, %v", beat, err)
	}
	for _, n := range []*node{old, next} {
		if diff := cmp.Diff(before, []Description{n.describe("classic"), n.describe("consumer")}); diff != "" ||
			n.offsets("classic") != 1 {
			t.Errorf("%d offsets; %s", n.offsets("classic"), diff)
		}
		is(t, n.CheckFetch(ctx, "consumer", "m", joined.Epoch+1), group.ErrStaleEpoch)
	}
}

// lockRows runs a locking statement, and holds its locks until the function returned is called.
func lockRows(t *testing.T, url, sql string) (unlock func()) {
	conn, err := pgx.Connect(t.Context(), url)
	ok(t, err)
	_, err = conn.Exec(t.Context(), "BEGIN; "+sql)
	ok(t, err)
	return func() { ok(t, conn.Close(t.Context())) }
}

func TestTheListAgreesWithADescriptionWhileAWriteWaits(t *testing.T) {
	t.Parallel()
	url := metadatatest.URL(t)
	n := start(t, url, time.Minute, testConfig())
	who := n.formClassic("g", time.Minute)

	unlock := lockRows(t, url, `SELECT FROM groups FOR UPDATE`)
	parked := n.parkJoin("g")
	listed, err := n.List(t.Context())
	unlock()
	ok(t, err)
	wanted := []Summary{{ID: "g", Kind: Classic, ProtocolType: "consumer", State: group.PreparingRebalance}}
	if diff := cmp.Diff(wanted, listed); diff != "" {
		t.Error(diff)
	}

	rejoin := joinRequest(time.Minute)
	rejoin.Identity = who.Identity
	_, err = n.Join(t.Context(), "g", rejoin)
	ok(t, err)
	ok(t, <-parked)
}

func TestRepliesWaitForPostgresAndCommitsShareAStatement(t *testing.T) {
	t.Parallel()
	url := metadatatest.URL(t)
	n := start(t, url, time.Minute, testConfig())
	offset := n.topic("orders")
	joined, err := n.Join(t.Context(), "g", joinRequest(time.Minute))
	ok(t, err)
	ok(t, n.Commit(t.Context(), "warm", outsider, []model.GroupOffset{offset}, 0))
	must.Eventually(t, "all shards were loaded", func() bool {
		return !n.shards[model.GroupShards-1].needsLoad(n.member.View().Shards[model.GroupShards-1])
	})

	unlock := lockRows(t, url, `SELECT FROM group_shards FOR UPDATE`)
	const commits = 20
	replies := make(chan error, commits+1)
	go func() {
		_, err := n.Sync(
			t.Context(),
			"g",
			classic.SyncRequest{Identity: group.Identity{MemberID: joined.MemberID}, Generation: 1},
		)
		replies <- err
	}()
	queued := func(batches, rows int) func() bool {
		return func() bool {
			n.writer.mu.Lock()
			defer n.writer.mu.Unlock()
			return len(n.writer.queue) == batches && (batches == 0 || len(n.writer.queue[0].commits) == rows)
		}
	}
	must.Eventually(t, "the group was stable", func() bool { return n.describe("g").Classic.State == group.Stable })
	must.Eventually(t, "its write had begun", queued(0, 0))
	for i := range commits {
		go func() { replies <- n.Commit(t.Context(), fmt.Sprint(i), outsider, []model.GroupOffset{offset}, 0) }()
	}
	must.Eventually(t, "the commits formed one batch", queued(1, commits))
	if len(replies) > 0 {
		t.Errorf("a reply left before its write: %v", <-replies)
	}
	unlock()
	for range commits + 1 {
		ok(t, <-replies)
	}
}

func TestALapsedLeaseRefusesAndThenResumes(t *testing.T) {
	t.Parallel()
	const session = 3 * time.Second
	ctx, url := t.Context(), metadatatest.URL(t)
	n := start(t, url, 1500*time.Millisecond, testConfig())
	n.formClassic("rebalancing", time.Minute)
	parked := n.parkJoin("rebalancing")
	who := n.formClassic("g", session)

	unlock := lockRows(t, url, `SELECT FROM sessions FOR UPDATE`)
	var heard time.Time
	must.Eventually(t, "heartbeats were refused", func() bool {
		heard = time.Now()
		return errors.Is(n.Heartbeat(ctx, "g", who.Identity, who.Generation), ErrNotCoordinator)
	})
	is(t, <-parked, ErrNotCoordinator)
	_, err := n.Describe(ctx, "g")
	is(t, err, ErrNotCoordinator)
	must.Eventually(t, "the session had run out", func() bool { return time.Since(heard) > session })
	unlock()
	must.Eventually(t, "the session was renewed", func() bool {
		var deadline time.Time
		n.shards[model.ShardOf("g")].show("g", func(m machine) { deadline = m.NextDeadline() })
		return n.member.Leased() && deadline.After(time.Now())
	})
	ok(t, n.Heartbeat(ctx, "g", who.Identity, who.Generation))
}

func TestASilentMemberExpires(t *testing.T) {
	t.Parallel()
	n := startAlone(t)
	_, err := n.Join(t.Context(), "g", joinRequest(50*time.Millisecond))
	ok(t, err)
	must.Eventually(t, "the group was listed as empty", func() bool {
		groups, err := n.List(t.Context())
		ok(t, err)
		return cmp.Equal(groups, []Summary{{ID: "g", Kind: Classic, ProtocolType: "consumer", State: group.Empty}})
	})
}

func TestAGroupChangesProtocolOnlyWhenEmpty(t *testing.T) {
	t.Parallel()
	ctx, n := t.Context(), startAlone(t)
	who := n.formClassic("g", time.Minute)
	ok(t, n.Commit(ctx, "g", who, []model.GroupOffset{n.topic("orders")}, 0))
	_, err := n.ConsumerHeartbeat(ctx, "g", consumerJoin)
	is(t, err, group.ErrNotFound)
	_, err = n.Leave(ctx, "g", []group.Identity{who.Identity})
	ok(t, err)

	_, err = n.ConsumerHeartbeat(ctx, "g", consumerJoin)
	ok(t, err)
	_, err = n.Join(ctx, "g", joinRequest(time.Minute))
	is(t, err, group.ErrInconsistentProtocol)
	_, err = n.ConsumerHeartbeat(
		ctx,
		"g",
		consumer.Heartbeat{Identity: consumerJoin.Identity, Epoch: consumer.LeaveEpoch},
	)
	ok(t, err)

	_, err = n.Join(ctx, "g", joinRequest(time.Hour))
	is(t, err, group.ErrSessionTimeout)
	if n.describe("g").Consumer == nil {
		t.Error("a refused join changed the protocol")
	}
	n.formClassic("g", time.Minute)
	if n.offsets("g") != 1 {
		t.Error("the offsets were lost")
	}
}

func TestExpirySparesLiveSubscriptions(t *testing.T) {
	t.Parallel()
	ctx, config := t.Context(), testConfig()
	config.OffsetRetention, config.ExpiryInterval = time.Millisecond, 20*time.Millisecond
	n := start(t, metadatatest.URL(t), time.Minute, config)
	offsets := []model.GroupOffset{n.topic("orders"), n.topic("other")}
	who := n.formClassic("g", time.Minute)
	ok(t, n.Commit(ctx, "g", who, offsets, 0))
	ok(t, n.Commit(ctx, "standalone", outsider, offsets, 0))
	must.Eventually(
		t,
		"the unused offsets expired",
		func() bool { return n.offsets("standalone") == 0 && n.offsets("g") < 2 },
	)
	if left := n.stored("g"); len(left) != 1 || left[0].TopicName != "orders" {
		t.Fatalf("left %+v", left)
	}
	_, err := n.Leave(ctx, "g", []group.Identity{who.Identity})
	ok(t, err)
	must.Eventually(t, "the group was removed", func() bool {
		_, err := n.Describe(ctx, "g")
		return errors.Is(err, group.ErrNotFound)
	})
}

func TestCheckCommitStoresNothing(t *testing.T) {
	t.Parallel()
	ctx, n := t.Context(), startAlone(t)
	offsets := []model.GroupOffset{n.topic("orders")}
	who := n.formClassic("g", time.Minute)
	who.Transactional = true
	ok(t, n.CheckCommit(ctx, "g", who, offsets))
	is(t, n.CheckCommit(ctx, "absent", who, offsets), group.ErrNotFound)
	who.Generation++
	is(t, n.CheckCommit(ctx, "g", who, offsets), group.ErrStaleGeneration)
	if n.offsets("g") != 0 {
		t.Error("a check stored offsets")
	}
}

func TestGroupLimit(t *testing.T) {
	t.Parallel()
	n := startAlone(t)
	s, err := n.lock(t.Context(), "g")
	ok(t, err)
	for i := range maxGroupsPerShard {
		s.install(fmt.Sprint(i), classic.New(n.config.Settings))
	}
	s.mu.Unlock()
	_, err = n.Join(t.Context(), "g", joinRequest(time.Minute))
	is(t, err, ErrTooManyGroups)
}
