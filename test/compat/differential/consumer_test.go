//go:build integration

package differential

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type heartbeatRequest = kmsg.ConsumerGroupHeartbeatRequest

// consumer is one client of a group of the consumer protocol (KIP-848).
type consumer struct {
	group, id string
	instance  *string
	epoch     int32
	owned     []kmsg.ConsumerGroupHeartbeatRequestTopic
}

func (s *script) newConsumer(id string) *consumer { return &consumer{group: s.name, id: id} }

func (s *script) newStaticConsumer(id, instance string) *consumer {
	return &consumer{group: s.name, id: id, instance: &instance}
}

// at returns a copy of c with another epoch.
func (c consumer) at(epoch int32) *consumer {
	c.epoch = epoch
	return &c
}

// join subscribes to the sample topic with the range assignor, whose choice of partitions, unlike the uniform one's, is
// specified.
func (c *consumer) join() *heartbeatRequest {
	req := c.at(0).heartbeat()
	req.RebalanceTimeoutMillis, req.SubscribedTopicNames, req.ServerAssignor = 600_000, []string{"sample"}, new("range")
	req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	return req
}

// heartbeat returns a request that says that nothing has changed.
func (c *consumer) heartbeat() *heartbeatRequest {
	req := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	req.Group, req.MemberID, req.InstanceID, req.MemberEpoch = c.group, c.id, c.instance, c.epoch
	return req
}

// acknowledge reports the partitions that c was last given.
func (c *consumer) acknowledge() *heartbeatRequest {
	req := c.heartbeat()
	req.Topics = append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, c.owned...)
	return req
}

// heard takes c's id, epoch and partitions from an answer.
func (c *consumer) heard(answer kmsg.Response) *consumer {
	resp := answer.(*kmsg.ConsumerGroupHeartbeatResponse)
	c.id, c.epoch = *resp.MemberID, resp.MemberEpoch
	if resp.Assignment != nil {
		c.owned = nil
		for _, t := range resp.Assignment.Topics {
			c.owned = append(c.owned,
				kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: slices.Clone(t.Partitions)})
		}
	}
	return c
}

// settled makes c the only member of a stable group.
func (s *script) settled(c *consumer) *consumer {
	return c.heard(s.must(c.heard(s.must(c.join())).acknowledge()))
}

func consumerHeartbeatCases(c *cases) {
	join := func(name string, change func(*heartbeatRequest)) *scenario {
		return c.add(name, func(s *script) {
			req := s.newConsumer("a").join()
			change(req)
			s.ask(req)
		})
	}
	join("first member", func(*heartbeatRequest) {})
	join("default assignor", func(r *heartbeatRequest) { r.ServerAssignor = nil })
	join("unknown assignor", func(r *heartbeatRequest) { r.ServerAssignor = new("sticky") })
	join("no member id", func(r *heartbeatRequest) { r.MemberID = "" })
	join("empty group id", func(r *heartbeatRequest) { r.Group = "" })
	join("empty instance id", func(r *heartbeatRequest) { r.InstanceID = new("") })
	join("empty rack", func(r *heartbeatRequest) { r.RackID = new("") })
	join("join without a rebalance timeout", func(r *heartbeatRequest) { r.RebalanceTimeoutMillis = -1 })
	join("join without a subscription", func(r *heartbeatRequest) { r.SubscribedTopicNames = nil })
	join("join with an empty subscription", func(r *heartbeatRequest) { r.SubscribedTopicNames = []string{} })
	join("join with null partitions", func(r *heartbeatRequest) { r.Topics = nil })
	join("join that claims partitions", func(r *heartbeatRequest) {
		r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: [16]byte{1}, Partitions: []int32{0}}}
	})
	join("unknown topic", func(r *heartbeatRequest) { r.SubscribedTopicNames = []string{"missing"} })
	join("unknown group", func(r *heartbeatRequest) { r.MemberEpoch = 1 })
	join("leave an unknown group", func(r *heartbeatRequest) { r.MemberEpoch = -1 })
	join("epoch below -2", func(r *heartbeatRequest) { r.MemberEpoch = -3 })
	join("pause without an instance id", func(r *heartbeatRequest) { r.MemberEpoch = -2 })
	join("malformed pattern", func(r *heartbeatRequest) { r.SubscribedTopicRegex = new("[") }).since(1)

	settledConsumerCases(c)
	staticConsumerCases(c)
	c.add("active classic group", func(s *script) {
		s.stable(s.newMember())
		s.ask(s.newConsumer("a").join())
	})
	c.add("emptied classic group keeps its offsets", func(s *script) {
		m := s.stable(s.newMember())
		s.must(m.commit(s.sample(), 3))
		s.must(m.leave())
		s.ask(s.newConsumer("a").join())
		s.ask(offsetFetch(s.name, s.sample()))
	})
	c.add("emptied group turns classic", func(s *script) {
		s.must(s.settled(s.newConsumer("a")).at(-1).heartbeat())
		s.ask(s.newStaticMember("one").join())
	})
}

func settledConsumerCases(c *cases) {
	add := func(name string, run func(*script, *consumer)) *scenario {
		return c.add(name, func(s *script) { run(s, s.settled(s.newConsumer("a"))) })
	}
	add("nothing changed", func(s *script, a *consumer) { s.ask(a.heartbeat()) })
	add("full request", func(s *script, a *consumer) {
		req := a.join()
		req.MemberEpoch, req.Topics = a.epoch, a.owned
		s.ask(req)
	})
	add("join repeated", func(s *script, a *consumer) { s.ask(a.join()) })
	add("unknown member", func(s *script, a *consumer) { s.ask(s.newConsumer("ghost").at(a.epoch).heartbeat()) })
	add("unknown member leaves", func(s *script, _ *consumer) { s.ask(s.newConsumer("ghost").at(-1).heartbeat()) })
	add("epoch ahead", func(s *script, a *consumer) { s.ask(a.at(a.epoch + 1).acknowledge()) })
	add("leave", func(s *script, a *consumer) {
		s.ask(a.at(-1).heartbeat())
		s.ask(a.heartbeat())
	})
	add("previous epoch after a lost answer", func(s *script, a *consumer) {
		req := a.acknowledge()
		req.SubscribedTopicNames = []string{"marker", "sample"}
		s.ask(req)
		s.ask(a.acknowledge())
		s.ask(a.heartbeat())
	})
	add("unsubscribe", func(s *script, a *consumer) {
		req := a.heartbeat()
		req.SubscribedTopicNames = []string{}
		s.ask(a.heard(s.ask(req)).acknowledge())
	})
	add("partition moves once it is given up", func(s *script, a *consumer) {
		b := s.newConsumer("b")
		b.heard(s.ask(b.join()))
		a.heard(s.ask(a.heartbeat()))
		s.ask(b.heartbeat())
		s.ask(consumerDescribe(s.name))
		a.heard(s.ask(a.acknowledge()))
		s.ask(b.heartbeat())
		s.ask(b.at(-1).heartbeat())
		s.ask(a.heartbeat())
	})
	c.add("pattern", func(s *script) {
		a := s.newConsumer("a")
		req := a.join()
		req.SubscribedTopicNames, req.SubscribedTopicRegex = nil, new("sam.le|mark")
		a.heard(s.must(req))
		// Kafka resolves a pattern in the background, and spends an epoch on it.
		s.await("the pattern to match", func() bool { return len(a.heard(s.must(a.heartbeat())).owned) > 0 })
		req.MemberEpoch, req.Topics = a.epoch, a.owned
		s.ask(req)
	}).since(1)
}

func staticConsumerCases(c *cases) {
	c.add("instance id in use", func(s *script) {
		s.settled(s.newStaticConsumer("a", "one"))
		s.ask(s.newStaticConsumer("b", "one").join())
	})
	c.add("static member pauses and returns", func(s *script) {
		a := s.settled(s.newStaticConsumer("a", "one"))
		s.ask(a.at(-2).heartbeat())
		s.ask(consumerDescribe(s.name))
		s.ask(s.newStaticConsumer("b", "one").join())
		s.ask(a.heartbeat())
	})
	c.add("unknown instance", func(s *script) {
		a := s.settled(s.newStaticConsumer("a", "one"))
		s.ask(s.newStaticConsumer("a", "two").at(a.epoch).heartbeat())
	})
}

func consumerDescribe(groups ...string) *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Groups: groups}
}

func consumerDescribeCases(c *cases) {
	inEachGroupState(c, func(s *script) { s.ask(consumerDescribe(s.name)) })
	c.add("empty group id", func(s *script) { s.ask(consumerDescribe("")) })
	c.add("rack, instance and authorized operations", func(s *script) {
		join := s.newStaticConsumer("a", "one").join()
		join.RackID, join.ServerAssignor = new("east"), nil
		s.must(join)
		req := consumerDescribe(s.name, s.name+"-missing")
		req.IncludeAuthorizedOperations = true
		s.ask(req)
	})
}
