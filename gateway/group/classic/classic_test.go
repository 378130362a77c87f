package classic

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/varvelog/varve/gateway/group"
)

const (
	session          = 10 * time.Second
	rebalanceTimeout = 30 * time.Second
)

var (
	t0        = time.Unix(1_000_000, 0)
	errParked = errors.New("no reply yet")
)

// scene drives a group. The member called "a" has the id "a-n" until it is replaced.
type scene struct {
	*Group
	t       *testing.T
	now     time.Time
	tickets Ticket
	got     map[Ticket]Reply
}

func newScene(t *testing.T, initialDelay time.Duration) *scene {
	settings := group.DefaultSettings()
	settings.InitialDelay = initialDelay
	return &scene{Group: New(settings), t: t, now: t0, got: map[Ticket]Reply{}}
}

func id(name string) group.Identity { return group.Identity{MemberID: name + "-n"} }

func first(name string) JoinRequest {
	return JoinRequest{
		Client: group.Client{ID: name}, Nonce: "n", SessionTimeout: session, RebalanceTimeout: rebalanceTimeout,
		ProtocolType: "consumer", Protocols: []Protocol{{Name: "range", Metadata: []byte(name)}},
	}
}

func again(name string) JoinRequest {
	req := first(name)
	req.Identity = id(name)
	return req
}

func static(name, nonce string) JoinRequest {
	req := first(name)
	req.InstanceID, req.Nonce = name, nonce
	return req
}

func (s *scene) join(req JoinRequest) Ticket {
	s.tickets++
	s.Join(s.now, s.tickets, req)
	return s.tickets
}

func (s *scene) sync(name string, assignments map[string][]byte) Ticket {
	s.tickets++
	s.Sync(s.now, s.tickets, SyncRequest{Identity: id(name), Generation: s.generation, Assignments: assignments})
	return s.tickets
}

func (s *scene) pass(d time.Duration) {
	s.now = s.now.Add(d)
	if group.Due(s.NextDeadline(), s.now) {
		s.Expire(s.now)
	}
}

func (s *scene) want(ticket Ticket, want error) Reply {
	s.t.Helper()
	for _, r := range s.Replies() {
		s.got[r.Ticket] = r
	}
	r, ok := s.got[ticket]
	if !ok {
		r.Err = errParked
	}
	s.is(r.Err, want)
	return r
}

func (s *scene) is(got, want error) {
	s.t.Helper()
	if !errors.Is(got, want) {
		s.t.Fatalf("got %v, want %v", got, want)
	}
}

// in returns a group of static members a (the leader) and b, in the state given, at generation 2.
func in(t *testing.T, state group.State) *scene {
	s := newScene(t, 0)
	s.join(static("a", "n"))
	s.join(static("b", "n"))
	s.want(s.join(again("a")), nil)
	if state != group.CompletingRebalance {
		s.want(s.sync("a", map[string][]byte{"a-n": []byte("A"), "b-n": []byte("B")}), nil)
		s.want(s.sync("b", nil), nil)
	}
	if state == group.PreparingRebalance {
		s.join(first("c"))
	}
	if s.State() != state || s.generation != 2 {
		t.Fatalf("set up %s at generation %d", s.State(), s.generation)
	}
	return s
}

func TestHeartbeatAndCommitByPhase(t *testing.T) {
	for name, tc := range map[string]struct {
		state             group.State
		who               group.Identity
		generation        int32
		heartbeat, commit error
	}{
		"stable":         {group.Stable, id("b"), 2, nil, nil},
		"join phase":     {group.PreparingRebalance, id("b"), 2, group.ErrRebalancing, nil},
		"sync phase":     {group.CompletingRebalance, id("b"), 2, nil, group.ErrRebalancing},
		"old generation": {group.Stable, id("b"), 1, group.ErrStaleGeneration, group.ErrStaleGeneration},
		"stranger":       {group.Stable, id("x"), 2, group.ErrUnknownMember, group.ErrUnknownMember},
		"outsider":       {group.Stable, group.Identity{}, -1, group.ErrUnknownMember, group.ErrUnknownMember},
		"other's instance": {
			group.Stable,
			group.Identity{MemberID: "b-n", InstanceID: "a"},
			2,
			group.ErrFencedInstance, group.ErrFencedInstance,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := in(t, tc.state)
			s.is(s.Heartbeat(s.now, tc.who, tc.generation), tc.heartbeat)
			s.is(s.CheckCommit(s.now, group.Committer{Identity: tc.who, Generation: tc.generation}), tc.commit)
		})
	}
}

func TestCommitsFromOutside(t *testing.T) {
	s := newScene(t, 0)
	s.is(s.CheckCommit(t0, group.Committer{Generation: -1}), nil)
	s = in(t, group.CompletingRebalance)
	s.is(s.CheckCommit(t0, group.Committer{Generation: -1, Transactional: true}), nil)
	s.is(
		s.CheckCommit(t0, group.Committer{Identity: id("a"), Generation: 1, Transactional: true}),
		group.ErrStaleGeneration,
	)
}

func TestRefusedJoinsChangeNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*JoinRequest)
		want   error
	}{
		"short session":  {func(r *JoinRequest) { r.SessionTimeout = time.Second }, group.ErrSessionTimeout},
		"long session":   {func(r *JoinRequest) { r.SessionTimeout = time.Hour }, group.ErrSessionTimeout},
		"other type":     {func(r *JoinRequest) { r.ProtocolType = "connect" }, group.ErrInconsistentProtocol},
		"other protocol": {func(r *JoinRequest) { r.Protocols[0].Name = "sticky" }, group.ErrInconsistentProtocol},
		"no protocol":    {func(r *JoinRequest) { r.Protocols = nil }, group.ErrInconsistentProtocol},
		"invented id":    {func(r *JoinRequest) { r.MemberID = "x" }, group.ErrUnknownMember},
		"huge metadata": {
			func(r *JoinRequest) { r.Protocols[0].Metadata = make([]byte, group.MaxMemberBytes) }, group.ErrTooLarge,
		},
		"many protocols": {
			func(r *JoinRequest) { r.Protocols = slices.Repeat(r.Protocols, group.MaxProtocols+1) }, group.ErrTooLarge,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := in(t, group.Stable)
			before, req := s.Describe(), first("c")
			tc.change(&req)
			s.want(s.join(req), tc.want)
			if diff := cmp.Diff(before, s.Describe()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestPromisedIDsCountAndExpire(t *testing.T) {
	s := newScene(t, 0)
	ask := func(name string) Ticket {
		req := first(name)
		req.ConfirmsID = true
		return s.join(req)
	}
	for i := range group.MaxMembers {
		s.want(ask(fmt.Sprint(i)), group.ErrMemberIDRequired)
	}
	s.want(ask("late"), group.ErrFull)
	joined := s.join(again("0"))
	s.want(joined, errParked)
	s.pass(session)
	s.want(joined, nil)
	s.want(s.join(again("1")), group.ErrUnknownMember)
}

func TestInitialDelayRunsFromTheLastJoin(t *testing.T) {
	s := newScene(t, 3*time.Second)
	a := s.join(first("a"))
	s.pass(2 * time.Second)
	b := s.join(first("b"))
	s.pass(2 * time.Second)
	s.want(a, errParked)
	s.pass(time.Second)
	if leader, follower := s.want(a, nil).Join, s.want(b, nil).Join; len(leader.Members) != 2 ||
		follower.Members != nil ||
		follower.Generation != 1 {
		t.Errorf("leader got %+v, follower %+v", leader, follower)
	}
}

func TestRejoinOfAStableGroup(t *testing.T) {
	changed := again("b")
	changed.Protocols[0].Metadata = []byte("more topics")
	for name, tc := range map[string]struct {
		req  JoinRequest
		want error
	}{
		"unchanged follower": {again("b"), nil},
		"changed follower":   {changed, errParked},
		"leader":             {again("a"), errParked},
	} {
		t.Run(name, func(t *testing.T) {
			s := in(t, group.Stable)
			s.want(s.join(tc.req), tc.want)
		})
	}
}

func TestJoinPhaseDropsAMemberThatOnlyHeartbeats(t *testing.T) {
	s := newScene(t, 0)
	s.join(first("a"))
	s.sync("a", nil)
	b := s.join(first("b"))
	for range rebalanceTimeout / time.Second {
		s.want(b, errParked)
		s.is(s.Heartbeat(s.now, id("a"), 1), group.ErrRebalancing)
		s.pass(time.Second)
	}
	if got := s.want(b, nil).Join; got.Leader != "b-n" || len(got.Members) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestSyncWaitsForTheLeader(t *testing.T) {
	s := in(t, group.CompletingRebalance)
	b := s.sync("b", nil)
	s.want(b, errParked)
	a := s.sync("a", map[string][]byte{"b-n": []byte("B")})
	if string(s.want(b, nil).Sync.Assignment) != "B" || len(s.want(a, nil).Sync.Assignment) != 0 {
		t.Errorf("got %+v", s.got)
	}
}

func TestSyncPhaseDropsALeaderThatNeverAssigns(t *testing.T) {
	s := in(t, group.CompletingRebalance)
	b := s.sync("b", nil)
	for range rebalanceTimeout / time.Second {
		s.is(s.Heartbeat(s.now, id("a"), 2), nil)
		s.pass(time.Second)
	}
	s.want(b, group.ErrRebalancing)
	s.is(s.Heartbeat(s.now, id("a"), 2), group.ErrUnknownMember)
}

func TestStaticMemberReturns(t *testing.T) {
	s := in(t, group.Stable)
	got := s.want(s.join(static("a", "2")), nil).Join
	if got.MemberID != "a-2" || got.Leader != "a-n" || got.Generation != 2 ||
		string(s.Describe().Members[0].Assignment) != "A" {
		t.Errorf("got %+v in %+v", got, s.Describe())
	}
	s.is(s.Heartbeat(s.now, group.Identity{MemberID: "a-n", InstanceID: "a"}, 2), group.ErrFencedInstance)
	req := static("a", "3")
	req.CanSkipAssignment = true
	if got := s.want(s.join(req), nil).Join; !got.SkipAssignment || got.Leader != "a-3" || len(got.Members) != 2 {
		t.Errorf("got %+v", got)
	}

	s = in(t, group.CompletingRebalance)
	old := s.sync("b", nil)
	s.want(s.join(static("b", "2")), errParked)
	s.want(old, group.ErrFencedInstance)
	s.is(s.Heartbeat(s.now, id("a"), 2), group.ErrRebalancing)
}

func TestLeave(t *testing.T) {
	s := in(t, group.Stable)
	errs := s.Leave(s.now, []group.Identity{{MemberID: "x", InstanceID: "a"}, {InstanceID: "a"}, id("x"), id("b")})
	for i, want := range []error{group.ErrFencedInstance, nil, group.ErrUnknownMember, nil} {
		s.is(errs[i], want)
	}
	if s.State() != group.Empty || s.generation != 3 || !s.NextDeadline().IsZero() {
		t.Errorf("left %+v", s.Describe())
	}
}

func TestSubscriptions(t *testing.T) {
	s := newScene(t, 0)
	req := first("a")
	req.Protocols[0].Metadata = []byte("\x00\x03\x00\x00\x00\x02\x00\x01x\x00\x01y and the rest")
	s.join(req)
	if got, ok := s.Subscriptions(); !ok || !cmp.Equal(got, map[string]bool{"x": true, "y": true}) {
		t.Errorf("got %v, %t", got, ok)
	}
	s.join(first("b"))
	if _, ok := s.Subscriptions(); ok {
		t.Error("read topics from metadata that has none")
	}
}

func TestSnapshotVersion1(t *testing.T) {
	stored := strings.Join([]string{
		"\x01\x07Stable\x00\x00\x00\x02\x09consumer\x06range\x03",
		"\x04a-n\x02a\x02a\x01\x01\x00\x00\x27\x10\x00\x00\x75\x30\x02\x06range\x02a\x02A",
		"\x04b-n\x02b\x02b\x01\x00\x00\x00\x27\x10\x00\x00\x75\x30\x02\x06range\x02b\x02B",
	}, "")
	s := in(t, group.Stable)
	if got := s.Snapshot(); string(got) != stored {
		t.Errorf("snapshot = %q", got)
	}
	restored, err := Restore(t0, s.settings, []byte(stored))
	s.is(err, nil)
	if diff := cmp.Diff(s.Describe(), restored.Describe()); diff != "" {
		t.Error(diff)
	}
	for n := range len(stored) {
		_, err := Restore(t0, s.settings, []byte(stored[:n]))
		s.is(err, group.ErrBadSnapshot)
	}
	_, err = Restore(t0, s.settings, []byte("\x02"+stored[1:]))
	s.is(err, group.ErrBadSnapshot)
}
