package consumer

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/assignor"
)

const rebalanceTimeout = 20 * time.Second

var (
	t0       = time.Unix(1_000_000, 0)
	ordersID = group.TopicID{1}
)

func orders(indexes ...int32) []group.Partition {
	partitions := []group.Partition{}
	for _, index := range indexes {
		partitions = append(partitions, group.Partition{Topic: ordersID, Index: index})
	}
	return partitions
}

func (c *TopicSet) with(name string, id byte, partitions int32) *TopicSet {
	next := &TopicSet{Topics: map[string]assignor.Topic{}}
	maps.Copy(next.Topics, c.Topics)
	next.Topics[name] = assignor.Topic{ID: group.TopicID{id}, Partitions: partitions}
	return next
}

func join(id string) Heartbeat {
	return Heartbeat{
		Identity:         group.Identity{MemberID: id},
		RebalanceTimeout: rebalanceTimeout,
		TopicNames:       []string{"orders"},
		Owned:            orders(),
	}
}

func beat(id string, epoch int32, owned []group.Partition) Heartbeat {
	return Heartbeat{Identity: group.Identity{MemberID: id}, Epoch: epoch, RebalanceTimeout: -1, Owned: owned}
}

func static(h Heartbeat) Heartbeat {
	h.InstanceID = "instance"
	return h
}

type scene struct {
	*Group
	t      *testing.T
	topics *TopicSet
}

// alone returns a group whose static member "a" has both partitions of "orders", at epoch 2.
func alone(t *testing.T) *scene {
	s := &scene{Group: New(group.DefaultSettings()), t: t, topics: new(TopicSet).with("orders", 1, 2)}
	s.want(static(join("a")), 2, orders(0, 1))
	return s
}

func (s *scene) want(h Heartbeat, epoch int32, assignment []group.Partition) {
	s.t.Helper()
	got, err := s.Heartbeat(t0, s.topics, h)
	if err != nil || got.Epoch != epoch || !cmp.Equal(got.Assignment, assignment) {
		s.t.Fatalf("got %+v, %v; want epoch %d with %v", got, err, epoch, assignment)
	}
}

func (s *scene) is(got, want error) {
	s.t.Helper()
	if !errors.Is(got, want) {
		s.t.Fatalf("got %v, want %v", got, want)
	}
}

func TestHandOverWaitsForTheOwner(t *testing.T) {
	s := alone(t)
	s.want(join("b"), 3, orders())
	s.want(beat("a", 2, nil), 2, orders(0))
	s.want(beat("a", 2, orders(0, 1)), 2, nil)
	s.want(beat("b", 3, nil), 3, nil)
	s.want(beat("a", 2, orders(0)), 3, nil)
	s.want(beat("b", 3, nil), 3, orders(1))
	if s.State() != group.Stable {
		t.Errorf("state = %s", s.State())
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	edit := func(change func(*Heartbeat)) Heartbeat {
		h := join("b")
		change(&h)
		return h
	}
	for name, tc := range map[string]struct {
		h    Heartbeat
		want error
	}{
		"no member id":          {join(""), group.ErrInvalidRequest},
		"no rebalance timeout":  {edit(func(h *Heartbeat) { h.RebalanceTimeout = -1 }), group.ErrInvalidRequest},
		"no subscription":       {edit(func(h *Heartbeat) { h.TopicNames = nil }), group.ErrInvalidRequest},
		"joins with partitions": {edit(func(h *Heartbeat) { h.Owned = orders(0) }), group.ErrInvalidRequest},
		"dynamic pause":         {beat("a", PauseEpoch, nil), group.ErrInvalidRequest},
		"unknown assignor":      {edit(func(h *Heartbeat) { h.Assignor = new("sticky") }), group.ErrUnknownAssignor},
		"bad pattern":           {edit(func(h *Heartbeat) { h.Pattern = new("a(?=b)") }), group.ErrInvalidPattern},
		"long pattern": {
			edit(func(h *Heartbeat) { h.Pattern = new(strings.Repeat("a", group.MaxPatternBytes+1)) }),
			group.ErrInvalidPattern,
		},
		"explosive pattern": {
			edit(func(h *Heartbeat) { h.Pattern = new(strings.Repeat("a{1000}b{1000}", 100)) }),
			group.ErrInvalidPattern,
		},
		"huge subscription": {
			edit(func(h *Heartbeat) { h.TopicNames[0] = strings.Repeat("a", group.MaxMemberBytes) }), group.ErrTooLarge,
		},
		"instance in use":  {static(join("b")), group.ErrUnreleasedInstance},
		"other's instance": {static(beat("b", 2, nil)), group.ErrFencedInstance},
		"stranger":         {beat("b", 2, nil), group.ErrUnknownMember},
		"stranger leaves":  {beat("b", LeaveEpoch, nil), group.ErrUnknownMember},
		"epoch ahead":      {beat("a", 3, orders()), group.ErrFencedEpoch},
		"epoch never held": {beat("a", 1, orders()), group.ErrFencedEpoch},
	} {
		t.Run(name, func(t *testing.T) {
			s := alone(t)
			before := s.Describe()
			_, err := s.Heartbeat(t0, s.topics, tc.h)
			s.is(err, tc.want)
			if diff := cmp.Diff(before, s.Describe()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestMemberLimit(t *testing.T) {
	s := alone(t)
	for i := range group.MaxMembers - 1 {
		s.index(&member{profile: profile{Identity: group.Identity{MemberID: fmt.Sprint(i)}}})
	}
	_, err := s.Heartbeat(t0, s.topics, join("late"))
	s.is(err, group.ErrFull)
}

func TestPreviousEpochSurvivesALostReply(t *testing.T) {
	s := alone(t)
	s.topics = s.topics.with("orders", 1, 3)
	s.want(beat("a", 2, nil), 3, orders(0, 1, 2))
	s.want(beat("a", 2, orders(0, 1)), 3, orders(0, 1, 2))
	_, err := s.Heartbeat(t0, s.topics, beat("a", 2, orders(7)))
	s.is(err, group.ErrFencedEpoch)
}

func TestCommitEpochs(t *testing.T) {
	s := alone(t)
	s.topics = s.topics.with("orders", 1, 3)
	s.want(beat("a", 2, nil), 3, orders(0, 1, 2))
	a := group.Identity{MemberID: "a"}
	for name, tc := range map[string]struct {
		c     group.Committer
		index int32
		want  error
	}{
		"current":              {group.Committer{Identity: a, Generation: 3}, 2, nil},
		"older, held since":    {group.Committer{Identity: a, Generation: 2}, 0, nil},
		"older, granted later": {group.Committer{Identity: a, Generation: 2}, 2, group.ErrStaleEpoch},
		"ahead":                {group.Committer{Identity: a, Generation: 4}, 0, group.ErrStaleEpoch},
		"old request version": {
			group.Committer{Identity: a, Generation: 3, PredatesEpochs: true}, 0, group.ErrNeedsEpochs,
		},
		"outsider":               {group.Committer{Generation: -1}, 0, group.ErrUnknownMember},
		"outsider's transaction": {group.Committer{Generation: -1, Transactional: true}, 0, nil},
	} {
		if got := s.CheckCommit(tc.c, orders(tc.index)); !errors.Is(got, tc.want) {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
	s.is(s.CheckFetch("a", 3), nil)
	s.is(s.CheckFetch("a", 2), group.ErrStaleEpoch)
}

func TestStaticMemberResumesItsShare(t *testing.T) {
	s := alone(t)
	s.want(static(beat("a", PauseEpoch, nil)), PauseEpoch, nil)
	s.want(static(join("a2")), 2, orders(0, 1))
	_, err := s.Heartbeat(t0, s.topics, static(beat("a", 2, nil)))
	s.is(err, group.ErrFencedInstance)
}

func TestMemberThatClingsIsRemoved(t *testing.T) {
	s := alone(t)
	s.want(join("b"), 3, orders())
	s.want(beat("a", 2, nil), 2, orders(0))
	if got := s.NextDeadline(); !got.Equal(t0.Add(rebalanceTimeout)) {
		t.Fatalf("next deadline after %v", got.Sub(t0))
	}
	s.Expire(t0.Add(rebalanceTimeout))
	s.want(beat("b", 3, nil), 4, orders(0, 1))
}

func TestPatternMatchesWholeNamesAndFollowsTopics(t *testing.T) {
	s := alone(t)
	h := beat("a", 2, nil)
	h.TopicNames, h.Pattern = []string{}, new("or|orders|ord.*-eu")
	s.want(h, 3, nil)
	s.topics = s.topics.with("old-orders", 2, 1).with("orders2", 3, 1)
	s.want(beat("a", 3, nil), 3, nil)
	s.topics = s.topics.with("orders-eu", 4, 1)
	s.want(beat("a", 3, nil), 4, append(orders(0, 1), group.Partition{Topic: group.TopicID{4}}))
}

func TestSnapshotVersion1(t *testing.T) {
	topic := "\x02" + string(ordersID[:])
	stored := "\x01\x00\x00\x00\x02\x00\x08uniform" + "\x0c\x59\x41\x1b\x0d\x13\x93\xca" + "\x02" +
		"\x02a\x09instance\x01\x01\x01\x01\x01\x02\x07orders\x00\x00\x4e\x20\x00\x00\x00\x02\x00\x00\x00\x00" +
		topic + "\x03\x00\x00\x02\x00" + topic + "\x03\x00\x04\x02\x04" + "\x01"
	s := alone(t)
	if got := s.Snapshot(); string(got) != stored {
		t.Errorf("snapshot = %q", got)
	}
	for n := range len(stored) {
		_, err := Restore(t0, s.settings, []byte(stored[:n]))
		s.is(err, group.ErrBadSnapshot)
	}
	restored, err := Restore(t0, s.settings, []byte(stored))
	s.is(err, nil)
	s.Group = restored
	s.want(beat("a", 2, nil), 2, nil)
}
