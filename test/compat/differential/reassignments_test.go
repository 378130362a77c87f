//go:build integration

package differential

import "github.com/twmb/franz-go/pkg/kmsg"

// reassign returns a request to move a partition. With no replicas, it asks to cancel the move.
func reassign(name string, partition int32, replicas ...int32) *kmsg.AlterPartitionAssignmentsRequest {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic:      name,
		Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}
	return req
}

func alterReassignmentsCases(c *cases) {
	c.add("to the same broker", func(s *script) {
		s.ask(reassign(s.topic().name, 0, s.broker.node))
		s.ask(metadata(s.name))
	})
	c.add("keeping the factor", func(s *script) {
		req := reassign(s.topic().name, 0, s.broker.node)
		req.AllowReplicationFactorChange = false
		s.ask(req)
	}).since(1)
	c.add("to one broker twice", func(s *script) { s.ask(reassign(s.topic().name, 0, s.broker.node, s.broker.node)) })
	c.add("to an unknown broker", func(s *script) { s.ask(reassign("sample", 0, 99)) })
	c.add("to no broker", func(s *script) { s.ask(reassign("sample", 0, []int32{}...)) })
	c.add("cancel", func(s *script) { s.ask(reassign("sample", 0)) })
	c.add("unknown partition", func(s *script) { s.ask(reassign("sample", 9, s.broker.node)) })
	c.add("unknown topic", func(s *script) { s.ask(reassign(s.name, 0, s.broker.node)) })
	c.add("no topics", func(s *script) { s.ask(kmsg.NewPtrAlterPartitionAssignmentsRequest()) })
}
