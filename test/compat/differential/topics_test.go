//go:build integration

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// newTopic takes settings as "name=value", or a bare name for a null value.
func newTopic(name string, partitions int32, settings ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, setting := range settings {
		name, value := splitSetting(setting)
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: value})
	}
	return t
}

func splitSetting(setting string) (name string, value *string) {
	if name, value, ok := strings.Cut(setting, "="); ok {
		return name, &value
	}
	return setting, nil
}

func createTopics(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = topics
	return req
}

func createTopicsCases(c *cases) {
	type spec = kmsg.CreateTopicsRequestTopic
	// Each case compares the answer, and then which topics exist.
	add := func(name string, change func(*spec)) {
		c.add(name, func(s *script) {
			t := newTopic(s.name, 1)
			change(&t)
			s.ask(createTopics(t))
			s.ask(metadata(t.Topic))
		})
	}
	add("three partitions", func(t *spec) { t.NumPartitions = 3 })
	add("default counts", func(t *spec) { t.NumPartitions, t.ReplicationFactor = -1, -1 })
	add("no partitions", func(t *spec) { t.NumPartitions = 0 })
	add("negative partitions", func(t *spec) { t.NumPartitions = -2 })
	add("a million partitions", func(t *spec) { t.NumPartitions = 1_000_000 })
	add("no replicas", func(t *spec) { t.ReplicationFactor = 0 })
	add("negative replicas", func(t *spec) { t.ReplicationFactor = -2 })
	add("existing topic", func(t *spec) { t.Topic = "sample" })
	add("existing topic and a bad count", func(t *spec) { t.Topic, t.NumPartitions = "sample", 0 })
	add("empty name", func(t *spec) { t.Topic = "" })
	add("name of two dots", func(t *spec) { t.Topic = ".." })
	add("name with a slash", func(t *spec) { t.Topic = "a/b" })
	add("name with a NUL", func(t *spec) { t.Topic = "a\x00b" })
	add("longest name", func(t *spec) { t.Topic += strings.Repeat("x", 249-len(t.Topic)) })
	add("name too long", func(t *spec) { t.Topic = strings.Repeat("x", 250) })

	c.add("more replicas than brokers", func(s *script) {
		t := newTopic(s.name, 1)
		t.ReplicationFactor = 3
		s.ask(createTopics(t))
	})
	add("a thousand replicas", func(t *spec) { t.ReplicationFactor = 1000 })
	c.add("names that differ by dot and underscore", func(s *script) {
		s.must(createTopics(newTopic(s.name+".a", 1)))
		s.ask(createTopics(newTopic(s.name+"_a", 1)))
	})
	c.add("topic named twice", func(s *script) {
		s.ask(createTopics(newTopic(s.name, 1), newTopic(s.name, 2), newTopic(s.name+"-other", 1)))
		s.ask(metadata(s.name))
	})
	c.add("validate only", func(s *script) {
		req := createTopics(newTopic(s.name, 2, "retention.ms=5"), newTopic("sample", 1), newTopic("a b", 1))
		req.ValidateOnly = true
		s.ask(req)
		s.ask(metadata(s.name))
	})
	c.add("no topics", func(s *script) { s.ask(createTopics()) })
	assignedTopicCases(c)
	topicSettingCases(c)
}

func assignedTopicCases(c *cases) {
	type assignment = kmsg.CreateTopicsRequestTopicReplicaAssignment
	add := func(name string, count int32, assign func(node int32) []assignment) {
		c.add(name, func(s *script) {
			s.ask(createTopics(kmsg.CreateTopicsRequestTopic{
				Topic: s.name, NumPartitions: count, ReplicationFactor: -1, ReplicaAssignment: assign(s.broker.node),
			}))
			s.ask(metadata(s.name))
		})
	}
	on := func(partition int32, nodes ...int32) assignment {
		return assignment{Partition: partition, Replicas: nodes}
	}
	add("assignment", -1, func(n int32) []assignment { return []assignment{on(1, n), on(0, n)} })
	add("assignment and a count", 1, func(n int32) []assignment { return []assignment{on(0, n)} })
	add("assignment with a gap", -1, func(n int32) []assignment { return []assignment{on(0, n), on(2, n)} })
	add("assignment to an unknown broker", -1, func(int32) []assignment { return []assignment{on(0, 99)} })
	add("assignment to one broker twice", -1, func(n int32) []assignment { return []assignment{on(0, n, n)} })
	add("assignment to no broker", -1, func(int32) []assignment { return []assignment{on(0)} })
}

func topicSettingCases(c *cases) {
	add := func(name string, settings ...string) {
		c.add(name, func(s *script) {
			req := createTopics(newTopic(s.name, 1, settings...))
			req.ValidateOnly = true
			s.ask(req)
		})
	}
	add("settings of a Streams changelog", "cleanup.policy=compact,delete", "retention.ms=-1",
		"message.timestamp.type=CreateTime", "segment.bytes=52428800")
	add("settings with spaces and capitals", "retention.ms= 5 ", "cleanup.policy=compact , delete", "preallocate=TRUE",
		"min.cleanable.dirty.ratio=1")
	add("setting given twice", "retention.ms=1", "retention.ms=2")
	add("empty cleanup policy", "cleanup.policy=")
	add("repeated cleanup policy", "cleanup.policy=delete,delete")
	add("unknown cleanup policy", "cleanup.policy=Compact")
	add("unknown setting", "retention.hours=1")
	add("null setting", "retention.ms")
	add("setting that is no number", "retention.ms=7d")
	add("setting below its range", "segment.bytes=1000")
	add("setting above its type", "segment.bytes=2147483648")
	add("compaction lags that conflict", "min.compaction.lag.ms=2", "max.compaction.lag.ms=1")
	add("unknown codec", "compression.type=brotli")
	add("malformed replica list", "leader.replication.throttled.replicas=0-1")
	add("max.message.bytes above 64 MiB", "max.message.bytes=67108865")
	add("remote.storage.enable", "remote.storage.enable=true")
	add("refused setting", "max.decompressed.message.bytes=1000")
}

func deleteTopics(names ...string) *kmsg.DeleteTopicsRequest {
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TopicNames = names
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	return req
}

func deleteTopicsCases(c *cases) {
	c.add("name comes back empty, with a new id", func(s *script) {
		t := s.topic("retention.ms=500000000")
		s.must(produce(t, newBatch("a").bytes()))
		s.ask(deleteTopics(t.name))
		s.ask(metadata(t.name))
		s.ask(fetch(s.topic(), 0))
		s.ask(describeConfigs(t.name, "retention.ms"))
	})
	c.add("checked by a client that allows creation", func(s *script) {
		s.ask(deleteTopics(s.topic().name))
		req := metadata(s.name, s.name)
		req.AllowAutoTopicCreation = true
		s.ask(req)
		s.awaitSuccess(req)
		s.ask(req)
	})
	c.add("unknown topic", func(s *script) { s.ask(deleteTopics(s.name)) })
	c.add("illegal name", func(s *script) { s.ask(deleteTopics("a b", "a\x00b")) })
	c.add("topic named twice", func(s *script) {
		t := s.topic()
		s.ask(deleteTopics(t.name, t.name))
		s.ask(metadata(t.name))
	})

	type target = kmsg.DeleteTopicsRequestTopic
	add := func(name string, targets func(topic) []target) {
		c.add(name, func(s *script) {
			req := deleteTopics()
			req.Topics = targets(s.topic())
			s.ask(req)
			s.ask(metadata(s.name))
		}).since(6)
	}
	add("by id", func(t topic) []target { return []target{{TopicID: t.id}} })
	add("unknown id", func(topic) []target { return []target{{TopicID: [16]byte{9}}} })
	add("id given twice", func(t topic) []target { return []target{{TopicID: t.id}, {TopicID: t.id}} })
	add("name and id together", func(t topic) []target { return []target{{Topic: &t.name, TopicID: t.id}} })
	add("name and id apart", func(t topic) []target { return []target{{Topic: &t.name}, {TopicID: t.id}} })
	add("neither name nor id", func(topic) []target { return []target{{}} })
}

func createPartitions(name string, count int32, replicas ...[]int32) *kmsg.CreatePartitionsRequest {
	t := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
	for _, nodes := range replicas {
		t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: nodes})
	}
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.Topics = append(req.Topics, t)
	return req
}

func createPartitionsCases(c *cases) {
	c.add("one to three", func(s *script) {
		s.ask(createPartitions(s.topic().name, 3))
		s.ask(metadata(s.name))
	})
	c.add("assignment", func(s *script) {
		s.ask(createPartitions(s.topic().name, 2, []int32{s.broker.node}))
		s.ask(metadata(s.name))
	})
	c.add("validate only", func(s *script) {
		req := createPartitions("sample", 5)
		req.ValidateOnly = true
		s.ask(req)
		s.ask(metadata("sample"))
	})
	c.add("same count", func(s *script) { s.ask(createPartitions("sample", 2)) })
	c.add("lower count", func(s *script) { s.ask(createPartitions("sample", 1)) })
	c.add("negative count", func(s *script) { s.ask(createPartitions("sample", -1)) })
	c.add("unknown topic", func(s *script) { s.ask(createPartitions(s.name, 2)) })
	c.add("too few assignments", func(s *script) { s.ask(createPartitions("sample", 4, []int32{s.broker.node})) })
	c.add("assignment to an unknown broker", func(s *script) { s.ask(createPartitions("sample", 3, []int32{99})) })
	c.add("topic named twice", func(s *script) {
		req := createPartitions("sample", 3)
		req.Topics = append(req.Topics, req.Topics[0])
		s.ask(req)
	})
}
