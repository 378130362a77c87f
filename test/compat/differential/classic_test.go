//go:build integration

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// member is one client of a classic group. Its methods build its requests.
type member struct {
	group, id  string
	instance   *string
	generation int32
	protocols  []string
}

func (s *script) newMember() *member { return &member{group: s.name, protocols: []string{"range"}} }

func (s *script) newStaticMember(instance string) *member {
	m := s.newMember()
	m.instance = &instance
	return m
}

// ghost returns a copy of m with a member id that the group has never seen.
func (m member) ghost() *member {
	m.id = "ghost"
	return &m
}

// at returns a copy of m in another generation.
func (m member) at(generation int32) *member {
	m.generation = generation
	return &m
}

func (m *member) join() *kmsg.JoinGroupRequest {
	req := kmsg.NewPtrJoinGroupRequest()
	req.Group, req.MemberID, req.InstanceID, req.ProtocolType = m.group, m.id, m.instance, "consumer"
	req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = 600_000, 600_000
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"sample"}}
	for _, name := range m.protocols {
		req.Protocols = append(req.Protocols,
			kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return req
}

// joined takes m's id and generation from an answer to its join.
func (m *member) joined(resp kmsg.Response) *member {
	join := resp.(*kmsg.JoinGroupResponse)
	m.id, m.generation = join.MemberID, join.Generation
	return m
}

// sync gives the listed members the assignments "a", "b" and so on.
func (m *member) sync(assigned ...*member) *kmsg.SyncGroupRequest {
	req := kmsg.NewPtrSyncGroupRequest()
	req.Group, req.MemberID, req.InstanceID, req.Generation = m.group, m.id, m.instance, m.generation
	req.ProtocolType, req.Protocol = new("consumer"), &m.protocols[0]
	for i, other := range assigned {
		req.GroupAssignment = append(req.GroupAssignment,
			kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id, MemberAssignment: []byte{'a' + byte(i)}})
	}
	return req
}

func (m *member) heartbeat() kmsg.Request {
	return &kmsg.HeartbeatRequest{Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
}

func (m *member) leave() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{
		Group:    m.group,
		MemberID: m.id,
		Members:  []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}},
	}
}

// introduce gets m its member id, in the versions in which the broker hands one out before the join.
func (s *script) introduce(m *member) *member {
	if s.versionOf(kmsg.JoinGroup) >= 4 && m.instance == nil {
		m.joined(s.try(m.join()))
	}
	return m
}

// syncing makes m the only member of a group that waits for its assignment.
func (s *script) syncing(m *member) *member { return m.joined(s.must(s.introduce(m).join())) }

// stable makes m the only member of a stable group.
func (s *script) stable(m *member) *member {
	s.must(s.syncing(m).sync(m))
	return m
}

// knock has m ask to join a stable group, which then waits for its other members to join again. The returned function
// waits for m's answer.
func (s *script) knock(m *member) func() {
	answered := s.askLater(s.introduce(m).join())
	s.await("the rebalance to start", func() bool {
		return s.must(describeGroups(m.group)).(*kmsg.DescribeGroupsResponse).Groups[0].State == "PreparingRebalance"
	})
	return func() { m.joined(answered()) }
}

// pair returns the two members of a group that waits for its assignment.
func (s *script) pair() (leader, follower *member) {
	leader, follower = s.stable(s.newMember()), s.newMember()
	admitted := s.knock(follower)
	leader.joined(s.must(leader.join()))
	admitted()
	return leader, follower
}

func findCoordinator(keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorKey: keys[0], CoordinatorKeys: keys}
}

func findTransactionCoordinator(id string) kmsg.Request {
	req := findCoordinator(id)
	req.CoordinatorType = 1
	return req
}

func findCoordinatorCases(c *cases) {
	c.add("group", func(s *script) { s.ask(findCoordinator(s.name)) })
	c.add("empty group id", func(s *script) { s.ask(findCoordinator("")) })
	c.add("several groups", func(s *script) { s.ask(findCoordinator("a", "b", "é/\x00")) }).since(4)
	c.add("transaction", func(s *script) { s.ask(findTransactionCoordinator(s.name)) }).since(1)
	c.add("unknown key type", func(s *script) {
		req := findCoordinator(s.name)
		req.CoordinatorType = 9
		s.ask(req)
	}).since(1)
}

func joinGroupCases(c *cases) {
	refused := func(name string, change func(*kmsg.JoinGroupRequest)) {
		c.add(name, func(s *script) {
			req := s.newMember().join()
			change(req)
			s.ask(req)
		})
	}
	refused("empty group id", func(r *kmsg.JoinGroupRequest) { r.Group = "" })
	refused("session timeout too short", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 })
	refused("session timeout too long", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1_800_001 })
	refused("no protocols", func(r *kmsg.JoinGroupRequest) { r.Protocols = nil })
	refused("no protocol type", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "" })
	refused("member of an unknown group", func(r *kmsg.JoinGroupRequest) { r.MemberID = "ghost" })

	c.add("first member", func(s *script) {
		m := s.newMember()
		s.ask(m.joined(s.ask(m.join())).join())
	})
	c.add("unknown member", func(s *script) { s.ask(s.stable(s.newMember()).ghost().join()) })
	c.add("another protocol type", func(s *script) {
		s.stable(s.newMember())
		req := s.newMember().join()
		req.ProtocolType = "connect"
		s.ask(req)
	})
	c.add("no protocol in common", func(s *script) {
		s.stable(s.newMember())
		s.ask((&member{group: s.name, protocols: []string{"sticky"}}).join())
	})
	c.add("emptied group takes another protocol type", func(s *script) {
		s.must(s.stable(s.newMember()).leave())
		req := s.introduce(s.newMember()).join()
		req.ProtocolType = "connect"
		s.ask(req)
	})
	c.add("second member and the common protocol", func(s *script) {
		leader := s.stable(&member{group: s.name, protocols: []string{"sticky", "range"}})
		admitted := s.knock(s.newMember())
		s.ask(leader.join())
		admitted()
	})
	c.add("leader rejoins a stable group", func(s *script) { s.ask(s.stable(s.newMember()).join()) })
	c.add("follower rejoins a stable group", func(s *script) {
		leader, follower := s.pair()
		s.must(leader.sync(leader, follower))
		s.ask(follower.join())
		s.ask(leader.heartbeat())
	})
	c.add("leader leaves during a rebalance", func(s *script) {
		leader := s.stable(s.newMember())
		admitted := s.knock(s.newMember())
		s.must(leader.leave())
		admitted()
	})
	c.add("group of the consumer protocol", func(s *script) {
		s.settled(s.newConsumer("a"))
		req := s.newMember().join()
		req.ProtocolType = "connect"
		s.ask(req)
	})
	staticJoinCases(c)
}

func staticJoinCases(c *cases) {
	c.since = 5
	c.add("static member", func(s *script) { s.ask(s.newStaticMember("one").join()) })
	c.add("static member returns", func(s *script) {
		old, returned := s.stable(s.newStaticMember("one")), s.newStaticMember("one")
		returned.joined(s.ask(returned.join()))
		s.ask(returned.sync())
		s.ask(old.join())
	})
	c.add("static member returns before the assignment", func(s *script) {
		s.syncing(s.newStaticMember("one"))
		s.ask(s.newStaticMember("one").join())
	})
	c.add("unknown instance with a member id", func(s *script) {
		m := s.stable(s.newStaticMember("one"))
		m.instance = new("two")
		s.ask(m.join())
	})
}

// memberCases are the refusals that every request by a member shares.
func memberCases(c *cases, staticSince int16, request func(*script, *member) kmsg.Request) {
	c.add("unknown group", func(s *script) { s.ask(request(s, s.newMember().ghost().at(1))) })
	c.add("empty group id", func(s *script) {
		m := s.newMember().ghost()
		m.group = ""
		s.ask(request(s, m))
	})
	c.add("unknown member", func(s *script) { s.ask(request(s, s.stable(s.newMember()).ghost())) })
	c.add("member that has left", func(s *script) {
		m := s.stable(s.newMember())
		s.must(m.leave())
		s.ask(request(s, m))
	})
	c.add("wrong generation", func(s *script) { s.ask(request(s, s.stable(s.newMember()).at(7))) })
	c.add("stable group", func(s *script) { s.ask(request(s, s.stable(s.newMember()))) })
	c.add("before the assignment", func(s *script) { s.ask(request(s, s.syncing(s.newMember()))) })
	c.add("during a rebalance", func(s *script) {
		m := s.stable(s.newMember())
		s.knock(s.newMember())
		s.ask(request(s, m))
	})
	c.add("replaced static member", func(s *script) {
		old := s.stable(s.newStaticMember("one"))
		s.must(s.newStaticMember("one").join())
		s.ask(request(s, old))
	}).since(staticSince)
	c.add("stranger in a group of the consumer protocol", func(s *script) {
		s.settled(s.newConsumer("a"))
		s.ask(request(s, s.newMember().ghost()))
	})
}

func syncGroupCases(c *cases) {
	memberCases(c, 3, func(_ *script, m *member) kmsg.Request { return m.sync(m) })
	c.add("follower waits for the leader", func(s *script) {
		leader, follower := s.pair()
		synced := s.askLater(follower.sync())
		s.ask(leader.sync(leader, follower))
		synced()
	})
	c.add("member left out of the assignment", func(s *script) {
		leader, follower := s.pair()
		s.ask(leader.sync(leader, leader.ghost()))
		s.ask(follower.sync())
	})
	c.add("another protocol", func(s *script) {
		req := s.syncing(s.newMember()).sync()
		req.Protocol = new("sticky")
		s.ask(req)
		req.ProtocolType, req.Protocol = new("connect"), nil
		s.ask(req)
	}).since(5)
	c.add("no protocol", func(s *script) {
		req := s.syncing(s.newMember()).sync()
		req.ProtocolType, req.Protocol = nil, nil
		s.ask(req)
	}).since(5)
}

func heartbeatCases(c *cases) {
	memberCases(c, 3, func(_ *script, m *member) kmsg.Request { return m.heartbeat() })
	c.add("after another member leaves", func(s *script) {
		leader, follower := s.pair()
		s.must(leader.sync(leader, follower))
		s.must(follower.leave())
		s.ask(leader.heartbeat())
	})
}

func leaveGroupCases(c *cases) {
	memberCases(c, 3, func(_ *script, m *member) kmsg.Request { return m.leave() })
	c.add("member that has only been given an id", func(s *script) { s.ask(s.introduce(s.newMember()).leave()) })
	c.since = 3
	c.add("by instance id alone", func(s *script) {
		m := s.stable(s.newStaticMember("one"))
		s.ask(s.newStaticMember("one").leave())
		s.ask(m.heartbeat())
	})
	c.add("known and unknown members together", func(s *script) {
		m := s.stable(s.newMember())
		req := m.leave()
		req.Members = append(req.Members, m.ghost().leave().Members[0], s.newStaticMember("two").leave().Members[0])
		s.ask(req)
	})
	c.add("no members", func(s *script) {
		req := s.stable(s.newMember()).leave()
		req.Members = nil
		s.ask(req)
	})
}
