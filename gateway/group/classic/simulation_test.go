package classic

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/gateway/group"
)

const simPartitions = 8

var errMoved = errors.New("the coordinator moved")

type step int

const (
	mustJoin step = iota
	mustSync
	consuming
	stopped
)

// simClient behaves as a Kafka consumer does. A partition is one byte.
type simClient struct {
	group.Identity
	step        step
	waitingFor  Ticket
	asleepUntil time.Time
	joined      JoinResult
	owned       []byte
	ownedIn     int32 // the generation that gave it
}

type simulation struct {
	t           *testing.T
	rng         *rand.Rand
	cooperative bool
	faulty      bool
	now         time.Time
	g           *Group
	clients     []*simClient
	tickets     Ticket
	// stored is taken only when the revision moves, as the coordinator does it.
	stored   []byte
	revision uint64
}

func TestSeededRunsKeepOneOwnerAndSettle(t *testing.T) {
	seeds.Run(t, 150, func(t *testing.T, seed uint64) {
		settings := group.DefaultSettings()
		settings.InitialDelay *= time.Duration(seed % 3)
		s := &simulation{
			t:           t,
			rng:         rand.New(rand.NewPCG(seed, 0)),
			cooperative: seed%2 == 0,
			faulty:      true,
			now:         t0,
			g:           New(settings),
		}
		s.stored = s.g.Snapshot()
		for i := range 5 {
			s.clients = append(s.clients, &simClient{})
			if i < 2 {
				s.clients[i].InstanceID = fmt.Sprint("instance", i)
			}
		}
		s.run(10 * time.Minute)
		s.faulty = false
		s.clients[0].step = mustJoin
		s.run(3 * time.Minute)
		settled := s.g.generation
		s.moveCoordinator()
		s.run(time.Minute)
		if owned := s.checkOwners(); s.g.State() != group.Stable || s.g.generation != settled ||
			owned != simPartitions {
			t.Errorf("%d partitions owned, settled at generation %d, then %+v", owned, settled, s.g.Describe())
		}
	})
}

func (s *simulation) fault(oneIn int) bool { return s.faulty && s.rng.IntN(oneIn) == 0 }

func (s *simulation) run(d time.Duration) {
	for range d / time.Second {
		s.now = s.now.Add(time.Second)
		if group.Due(s.g.NextDeadline(), s.now) {
			s.g.Expire(s.now)
			s.deliver()
		}
		for _, i := range s.rng.Perm(len(s.clients)) {
			s.disturb(s.clients[i])
			s.act(s.clients[i])
			s.deliver()
			s.checkOwners()
		}
		if s.fault(60) {
			s.moveCoordinator()
		}
		if s.fault(100) {
			s.g.Interrupt(s.now, errMoved)
			s.deliver()
		}
	}
}

func (s *simulation) moveCoordinator() {
	g, err := Restore(s.now, s.g.settings, s.stored)
	if err != nil {
		s.t.Fatal(err)
	}
	s.g, s.revision = g, g.Revision()
	for _, c := range s.clients {
		if c.waitingFor != 0 {
			c.receive(Reply{Err: errMoved})
		}
	}
}

func (s *simulation) disturb(c *simClient) {
	fresh := simClient{Identity: group.Identity{InstanceID: c.InstanceID}}
	switch {
	case c.step == stopped:
		if s.fault(15) {
			*c = fresh
		}
	case s.fault(60):
		if s.fault(2) {
			s.g.Leave(s.now, []group.Identity{c.Identity})
		}
		*c = fresh
		c.step = stopped
	case s.fault(80):
		c.asleepUntil = s.now.Add(time.Duration(s.rng.IntN(40)) * time.Second)
	case c.waitingFor != 0 && s.fault(30):
		c.receive(Reply{Err: errMoved}) // gives up waiting
	}
}

func (s *simulation) act(c *simClient) {
	if c.step == stopped || c.waitingFor != 0 || s.now.Before(c.asleepUntil) {
		return
	}
	if c.step == consuming {
		if err := s.g.Heartbeat(s.now, c.Identity, c.joined.Generation); err != nil && !s.fault(10) {
			c.receive(Reply{Err: err})
		}
		return
	}
	s.tickets++
	c.waitingFor = s.tickets
	if c.step == mustSync {
		s.g.Sync(
			s.now,
			s.tickets,
			SyncRequest{Identity: c.Identity, Generation: c.joined.Generation, Assignments: assign(c.joined)},
		)
		return
	}
	if !s.cooperative {
		c.owned = nil
	}
	req := first("client")
	req.Identity, req.Nonce, req.ConfirmsID = c.Identity, fmt.Sprint(s.tickets), s.rng.IntN(2) == 0
	req.Protocols[0].Metadata = c.owned
	s.g.Join(s.now, s.tickets, req)
}

// assign deals the partitions out, and holds back those that another member has yet to give up.
func assign(joined JoinResult) map[string][]byte {
	assignments := map[string][]byte{}
	for p := byte(0); p < simPartitions && len(joined.Members) > 0; p++ {
		to := joined.Members[int(p)%len(joined.Members)].MemberID
		if !slices.ContainsFunc(
			joined.Members,
			func(m Member) bool { return m.MemberID != to && slices.Contains(m.Metadata, p) },
		) {
			assignments[to] = append(assignments[to], p)
		}
	}
	return assignments
}

func (s *simulation) deliver() {
	if s.g.Revision() != s.revision {
		s.stored, s.revision = s.g.Snapshot(), s.g.Revision()
	}
	for _, r := range s.g.Replies() {
		for _, c := range s.clients {
			if c.waitingFor != r.Ticket {
				continue
			}
			if s.fault(10) {
				r = Reply{Err: errMoved} // lost on the way
			}
			c.receive(r)
		}
	}
}

func (c *simClient) receive(r Reply) {
	was := c.step
	c.waitingFor, c.step = 0, mustJoin
	switch {
	case errors.Is(r.Err, group.ErrMemberIDRequired):
		c.MemberID = r.Join.MemberID
	case errors.Is(r.Err, group.ErrUnknownMember), errors.Is(r.Err, group.ErrFencedInstance):
		c.MemberID, c.owned = "", nil
	case errors.Is(r.Err, group.ErrStaleGeneration):
		c.owned = nil
	case r.Err != nil:
	case was == mustJoin:
		c.MemberID, c.joined, c.step = r.Join.MemberID, r.Join, mustSync
	default:
		revoked := slices.ContainsFunc(c.owned, func(p byte) bool { return !slices.Contains(r.Sync.Assignment, p) })
		c.owned, c.ownedIn = r.Sync.Assignment, c.joined.Generation
		if !revoked {
			c.step = consuming
		}
	}
}

// checkOwners counts the partitions that have an owner: a client that believes
// that it has the partition, and whose commit the group would accept.
func (s *simulation) checkOwners() int {
	var owners [simPartitions]*simClient
	n := 0
	for _, c := range s.clients {
		if s.g.CheckCommit(
			s.now,
			group.Committer{Identity: c.Identity, Generation: c.ownedIn, Transactional: true},
		) != nil {
			continue
		}
		for _, p := range c.owned {
			if owners[p] != nil {
				s.t.Fatalf("partition %d belongs to %+v and to %+v", p, owners[p], c)
			}
			owners[p] = c
			n++
		}
	}
	return n
}
