//go:build integration

package differential

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// offsetCommit commits to partition 0 from outside the group.
func offsetCommit(group string, t topic, offset int64) *kmsg.OffsetCommitRequest {
	partition := kmsg.NewOffsetCommitRequestTopicPartition()
	partition.Offset = offset
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = group
	req.Topics = []kmsg.OffsetCommitRequestTopic{
		{Topic: t.name, TopicID: t.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{partition}},
	}
	return req
}

func (m *member) commit(t topic, offset int64) *kmsg.OffsetCommitRequest {
	req := offsetCommit(m.group, t, offset)
	req.MemberID, req.InstanceID, req.Generation = m.id, m.instance, m.generation
	return req
}

// offsetFetch asks for every offset of the group when no partition is given.
func offsetFetch(group string, t topic, partitions ...int32) *kmsg.OffsetFetchRequest {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.Groups = group, []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}
	if len(partitions) > 0 {
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: t.name, Partitions: partitions}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{
			{Topic: t.name, TopicID: t.id, Partitions: partitions},
		}
	}
	return req
}

func offsetCommitCases(c *cases) {
	memberCases(c, 7, func(s *script, m *member) kmsg.Request { return m.commit(s.sample(), 1) })

	type partition = kmsg.OffsetCommitRequestTopicPartition
	standalone := func(name string, change func(*partition)) {
		c.add(name, func(s *script) {
			req := offsetCommit(s.name, s.sample(), 3)
			change(&req.Topics[0].Partitions[0])
			s.ask(req)
			s.ask(offsetFetch(s.name, s.sample()))
		})
	}
	standalone("without a group", func(*partition) {})
	standalone("metadata and leader epoch", func(p *partition) { p.Metadata, p.LeaderEpoch = new("é\x00"), 4 })
	standalone("largest metadata", func(p *partition) { p.Metadata = new(strings.Repeat("x", 4096)) })
	standalone("metadata too large", func(p *partition) { p.Metadata = new(strings.Repeat("x", 4097)) })
	standalone("negative offset", func(p *partition) { p.Offset = -5 })
	standalone("unknown partition", func(p *partition) { p.Partition = 2 })

	c.add("unknown topic beside a known one", func(s *script) {
		req := offsetCommit(s.name, s.missingTopic(), 1)
		req.Topics = append(req.Topics, offsetCommit(s.name, s.sample(), 1).Topics...)
		s.ask(req)
		s.ask(offsetFetch(s.name, s.sample()))
	})
	c.add("backwards, and twice in a request", func(s *script) {
		req := offsetCommit(s.name, s.sample(), 9)
		s.must(req)
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, partition{Offset: 2, LeaderEpoch: -1})
		s.ask(req)
		s.ask(offsetFetch(s.name, s.sample()))
	})
	c.add("outsider to an active group",
		func(s *script) { s.ask(offsetCommit(s.stable(s.newMember()).group, s.sample(), 1)) })
	c.add("outsider to an emptied group", func(s *script) {
		s.must(s.stable(s.newMember()).leave())
		s.ask(offsetCommit(s.name, s.sample(), 1))
	})
	c.add("outsider to a group of the consumer protocol", func(s *script) {
		s.settled(s.newConsumer("a"))
		s.ask(offsetCommit(s.name, s.sample(), 1))
	})
	c.add("member epochs", func(s *script) {
		consumer := s.settled(s.newConsumer("a"))
		for _, lead := range []int32{0, -1, 1} {
			s.ask((&member{group: s.name, id: consumer.id, generation: consumer.epoch + lead}).commit(s.sample(), 1))
		}
	})
}

func offsetFetchCases(c *cases) {
	commit := func(s *script) {
		req := offsetCommit(s.name, s.sample(), 3)
		req.Topics[0].Partitions[0].Metadata, req.Topics[0].Partitions[0].LeaderEpoch = new("note"), 4
		s.must(req)
	}
	c.add("committed, uncommitted and unknown partitions", func(s *script) {
		commit(s)
		s.ask(offsetFetch(s.name, s.sample(), 0, 1, 2))
	})
	c.add("unknown group", func(s *script) { s.ask(offsetFetch(s.name, s.sample(), 0)) })
	c.add("unknown topic", func(s *script) { s.ask(offsetFetch(s.name, s.missingTopic(), 0)) })
	c.add("empty group id", func(s *script) { s.ask(offsetFetch("", s.sample(), 1)) })
	c.since = 2
	c.add("all offsets", func(s *script) {
		commit(s)
		req := offsetFetch(s.name, topic{})
		req.RequireStable = true
		s.ask(req)
	})
	c.add("all offsets of an unknown group", func(s *script) { s.ask(offsetFetch(s.name, topic{})) })
	c.add("empty list of topics", func(s *script) {
		commit(s)
		req := offsetFetch(s.name, topic{})
		req.Topics, req.Groups[0].Topics = []kmsg.OffsetFetchRequestTopic{}, []kmsg.OffsetFetchRequestGroupTopic{}
		s.ask(req)
	})
	c.add("offsets go with their topic", func(s *script) {
		t := s.topic()
		s.must(offsetCommit(s.name, t, 3))
		s.must(deleteTopics(t.name))
		s.await("the offset to go", func() bool {
			return len(s.must(offsetFetch(s.name, t)).(*kmsg.OffsetFetchResponse).Groups[0].Topics) == 0
		})
		s.ask(offsetFetch(s.name, s.topic(), 0))
	}).since(9)
	c.add("several groups", func(s *script) {
		commit(s)
		req := offsetFetch(s.name, topic{})
		req.Groups = append(req.Groups, offsetFetch(s.name+"-other", s.sample(), 0).Groups...)
		s.ask(req)
	}).since(8)
	c.add("member epochs", func(s *script) {
		consumer := s.settled(s.newConsumer("a"))
		req := offsetFetch(s.name, s.sample(), 0)
		for _, lead := range []int32{0, -1, 1} {
			req.Groups[0].MemberID, req.Groups[0].MemberEpoch = &consumer.id, consumer.epoch+lead
			s.ask(req)
		}
		req.Groups[0].MemberID = new("ghost")
		s.ask(req)
	}).since(9)
}

func offsetDelete(group string, t topic, partitions ...int32) kmsg.Request {
	asked := kmsg.OffsetDeleteRequestTopic{Topic: t.name}
	for _, p := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: p})
	}
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{asked}}
}

func offsetDeleteCases(c *cases) {
	c.add("committed, uncommitted and unknown partitions", func(s *script) {
		s.must(offsetCommit(s.name, s.sample(), 3))
		s.ask(offsetDelete(s.name, s.sample(), 0, 1, 2))
		s.ask(offsetFetch(s.name, s.sample()))
	})
	c.add("unknown group", func(s *script) { s.ask(offsetDelete(s.name, s.sample(), 0)) })
	c.add("empty group id", func(s *script) { s.ask(offsetDelete("", s.sample(), 0)) })
	c.add("unknown topic", func(s *script) {
		s.must(offsetCommit(s.name, s.sample(), 3))
		s.ask(offsetDelete(s.name, s.missingTopic(), 0))
	})
	c.add("subscribed and unsubscribed topics", func(s *script) {
		s.stable(s.newMember())
		s.ask(offsetDelete(s.name, s.sample(), 0))
		s.ask(offsetDelete(s.name, s.broker.marker.topic, 0))
	})
	c.add("topic of a group of the consumer protocol", func(s *script) {
		s.settled(s.newConsumer("a"))
		s.ask(offsetDelete(s.name, s.sample(), 0))
	})
	c.add("active group that is not of consumers", func(s *script) {
		req := s.introduce(s.newMember()).join()
		req.ProtocolType = "connect"
		s.must(req)
		s.ask(offsetDelete(s.name, s.sample(), 0))
	})
}

// groupStates are the ways to bring about a group named after the run.
var groupStates = []struct {
	name  string
	enter func(*script)
}{
	{"unknown group", func(*script) {}},
	{"group with offsets alone", func(s *script) { s.must(offsetCommit(s.name, s.sample(), 1)) }},
	{"group before its assignment", func(s *script) { s.syncing(s.newMember()) }},
	{"stable group", func(s *script) { s.stable(s.newStaticMember("one")) }},
	{"rebalancing group", func(s *script) { s.stable(s.newMember()); s.knock(s.newStaticMember("two")) }},
	{
		"emptied group",
		func(s *script) { m := s.stable(s.newMember()); s.must(m.commit(s.sample(), 1)); s.must(m.leave()) },
	},
	{"group of the consumer protocol", func(s *script) { s.settled(s.newConsumer("a")) }},
	{
		"emptied group of the consumer protocol",
		func(s *script) { s.must(s.settled(s.newConsumer("a")).at(-1).heartbeat()) },
	},
}

func inEachGroupState(c *cases, run func(*script)) {
	for _, state := range groupStates {
		c.add(state.name, func(s *script) {
			state.enter(s)
			run(s)
		})
	}
}

func describeGroups(groups ...string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Groups: groups}
}

func describeGroupsCases(c *cases) {
	inEachGroupState(c, func(s *script) { s.ask(describeGroups(s.name)) })
	c.add("authorized operations", func(s *script) {
		req := describeGroups(s.stable(s.newMember()).group, s.name+"-missing")
		req.IncludeAuthorizedOperations = true
		s.ask(req)
	}).since(3)
}

func listGroupsCases(c *cases) {
	list := func(s *script, req *kmsg.ListGroupsRequest) {
		askAbout(s, req, func(resp *kmsg.ListGroupsResponse) {
			resp.Groups = slices.DeleteFunc(resp.Groups,
				func(g kmsg.ListGroupsResponseGroup) bool { return g.Group != s.name })
		})
	}
	inEachGroupState(c, func(s *script) { list(s, &kmsg.ListGroupsRequest{}) })
	c.add("by state", func(s *script) {
		s.stable(s.newMember())
		for _, states := range [][]string{{"Stable"}, {"Empty"}, {"empty", "STABLE"}, {"Asleep"}} {
			list(s, &kmsg.ListGroupsRequest{StatesFilter: states})
		}
	}).since(4)
	c.add("by type", func(s *script) {
		s.stable(s.newMember())
		for _, types := range [][]string{{"Classic"}, {"consumer"}, {"modern"}} {
			list(s, &kmsg.ListGroupsRequest{TypesFilter: types})
		}
	}).since(5)
}

func deleteGroupsCases(c *cases) {
	inEachGroupState(c, func(s *script) {
		s.ask(&kmsg.DeleteGroupsRequest{Groups: []string{s.name}})
		s.ask(offsetFetch(s.name, s.sample()))
	})
	c.add("name starts afresh", func(s *script) {
		s.must(s.stable(s.newMember()).leave())
		s.ask(&kmsg.DeleteGroupsRequest{Groups: []string{s.name, s.name + "-missing"}})
		s.ask(s.newStaticMember("one").join())
	})
}
