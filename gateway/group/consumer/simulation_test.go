package consumer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/gateway/group"
)

// simClient behaves as a Kafka consumer does: it sends only what has changed,
// sends everything after a failure, and takes its time over a revocation.
type simClient struct {
	group.Identity
	stopped     bool
	asleepUntil time.Time
	epoch       int32
	topics      []string
	assignor    *string
	owned       []group.Partition
	told        []group.Partition
	sendAll     bool
	sendOwned   bool
}

type simulation struct {
	t        *testing.T
	rng      *rand.Rand
	faulty   bool
	now      time.Time
	g        *Group
	topicSet *TopicSet
	clients  []*simClient
	starts   int
	// stored is taken only when the revision moves, as the coordinator does it.
	stored   []byte
	revision uint64
}

func TestSeededRunsKeepOneOwnerAndSettle(t *testing.T) {
	seeds.Run(t, 100, func(t *testing.T, seed uint64) {
		s := &simulation{
			t:      t,
			rng:    rand.New(rand.NewPCG(seed, 0)),
			faulty: true,
			now:    t0,
			g:      New(group.DefaultSettings()),
		}
		s.topicSet, s.stored = new(TopicSet).with("a", 1, 4).with("b", 2, 4), s.g.Snapshot()
		for _, instance := range []string{"one", "two", "", "", ""} {
			c := &simClient{Identity: group.Identity{InstanceID: instance}}
			s.start(c)
			s.clients = append(s.clients, c)
		}
		s.run(6 * time.Minute)
		s.faulty = false
		s.start(s.clients[4])
		s.clients[4].topics = []string{"a", "b"}
		s.run(2 * time.Minute)
		reconciled := s.g.epoch
		s.moveCoordinator()
		s.run(time.Minute)
		want := int(s.topicSet.Topics["a"].Partitions + s.topicSet.Topics["b"].Partitions)
		if owned := s.checkOwners(); s.g.State() != group.Stable || s.g.epoch != reconciled || owned != want {
			t.Errorf(
				"%d of %d partitions owned, reconciled at epoch %d, then %+v",
				owned,
				want,
				reconciled,
				s.g.Describe(),
			)
		}
	})
}

func (s *simulation) fault(oneIn int) bool { return s.faulty && s.rng.IntN(oneIn) == 0 }

func (s *simulation) someTopics() []string {
	return [][]string{{"a"}, {"b"}, {"a", "b"}, {"a", "b"}}[s.rng.IntN(4)]
}

func (s *simulation) start(c *simClient) {
	s.starts++
	*c = simClient{
		Identity: group.Identity{MemberID: fmt.Sprint("m", s.starts), InstanceID: c.InstanceID},
		topics:   s.someTopics(),
		assignor: []*string{nil, new("uniform"), new("range")}[s.rng.IntN(3)],
	}
}

func (s *simulation) run(d time.Duration) {
	for range d / time.Second {
		s.now = s.now.Add(time.Second)
		if group.Due(s.g.NextDeadline(), s.now) {
			s.g.Expire(s.now)
		}
		for _, i := range s.rng.Perm(len(s.clients)) {
			s.disturb(s.clients[i])
			s.act(s.clients[i])
			s.checkOwners()
		}
		if s.g.Revision() != s.revision {
			s.stored, s.revision = s.g.Snapshot(), s.g.Revision()
		}
		switch {
		case s.fault(20):
			s.moveCoordinator()
		case s.fault(100):
			s.topicSet = s.topicSet.with("a", 1, s.topicSet.Topics["a"].Partitions+1)
		case s.fault(100):
			s.topicSet = s.topicSet.with("b", s.topicSet.Topics["b"].ID[0]+1, 4) // deleted and made again
		}
	}
}

func (s *simulation) moveCoordinator() {
	g, err := Restore(s.now, s.g.settings, s.stored)
	if err != nil {
		s.t.Fatal(err)
	}
	s.g, s.revision = g, g.Revision()
}

func (s *simulation) disturb(c *simClient) {
	switch {
	case c.stopped:
		if s.fault(15) {
			s.start(c)
		}
	case s.fault(60):
		c.stopped, c.owned = true, nil
		h := Heartbeat{Identity: c.Identity, Epoch: LeaveEpoch}
		if c.InstanceID != "" {
			h.Epoch = PauseEpoch
		}
		if !s.fault(3) {
			_, _ = s.g.Heartbeat(s.now, s.topicSet, h) // a client that is closing ignores the answer
		}
	case s.fault(100):
		c.asleepUntil = s.now.Add(time.Duration(s.rng.IntN(70)) * time.Second)
	case s.fault(60):
		c.topics, c.sendAll = s.someTopics(), true
	}
}

func (s *simulation) act(c *simClient) {
	if c.stopped || s.now.Before(c.asleepUntil) {
		return
	}
	if !slices.Equal(c.owned, c.told) && !s.fault(2) {
		c.owned, c.sendOwned = c.told, true
	}
	h := Heartbeat{Identity: c.Identity, Epoch: c.epoch, RebalanceTimeout: -1}
	if c.sendAll = c.sendAll || c.epoch == JoinEpoch; c.sendAll {
		h.RebalanceTimeout, h.TopicNames, h.Assignor = rebalanceTimeout, c.topics, c.assignor
	}
	if c.sendAll || c.sendOwned {
		h.Owned = append([]group.Partition{}, c.owned...)
	}
	result, err := s.g.Heartbeat(s.now, s.topicSet, h)
	c.sendAll, c.sendOwned = false, false
	switch {
	case s.fault(8):
		c.sendAll = true // the reply is lost
	case err != nil:
		c.epoch, c.owned, c.told = JoinEpoch, nil, nil
	case result.Assignment != nil:
		c.epoch, c.told = result.Epoch, result.Assignment
		for _, p := range c.told {
			if !slices.Contains(c.owned, p) {
				c.owned, c.sendOwned = append(slices.Clone(c.owned), p), true
			}
		}
	default:
		c.epoch = result.Epoch
	}
}

// checkOwners counts the partitions that are being consumed by clients that the group has not removed.
func (s *simulation) checkOwners() int {
	owners := map[group.Partition]*simClient{}
	for _, c := range s.clients {
		if s.g.members[c.MemberID] == nil {
			continue
		}
		for _, p := range c.owned {
			if owners[p] != nil {
				s.t.Fatalf("%v belongs to %+v and to %+v", p, owners[p], c)
			}
			owners[p] = c
		}
	}
	return len(owners)
}
