//go:build integration

package differential

import "github.com/twmb/franz-go/pkg/kmsg"

func deleteRecords(t topic, partition int32, offset int64) kmsg.Request {
	req := kmsg.NewPtrDeleteRecordsRequest()
	req.Topics = []kmsg.DeleteRecordsRequestTopic{
		{Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}}},
	}
	return req
}

func deleteRecordsCases(c *cases) {
	// Each case deletes from a copy of the sample topic, and compares what is left.
	add := func(name string, offsets ...int64) {
		c.add(name, func(s *script) {
			t := s.topic()
			for _, b := range sampleBatches() {
				s.must(produce(t, b.bytes()))
			}
			for _, offset := range offsets {
				s.ask(deleteRecords(t, 0, offset))
			}
			for _, timestamp := range []int64{earliest, latest, 0} {
				s.ask(listOffsets(t, timestamp))
			}
			s.ask(fetch(t, 0))
			s.ask(fetch(t, 4))
			s.ask(produce(t, newBatch("h").bytes()))
		})
	}
	add("inside a batch", 4)
	add("below the log start", 3, 1)
	add("everything", -1)
	c.add("past the end", func(s *script) { s.ask(deleteRecords(s.sample(), 0, sampleEnd+1)) })
	c.add("negative offset", func(s *script) { s.ask(deleteRecords(s.sample(), 0, -2)) })
	c.add("empty partition", func(s *script) { s.ask(deleteRecords(s.sample(), 1, -1)) })
	c.add("unknown partition", func(s *script) { s.ask(deleteRecords(s.sample(), 2, 0)) })
	c.add("unknown topic", func(s *script) { s.ask(deleteRecords(s.missingTopic(), 0, 0)) })
	c.add("compacted topic", func(s *script) { s.ask(deleteRecords(s.topic("cleanup.policy=compact"), 0, 0)) })
	c.add("topic with no cleanup policy", func(s *script) { s.ask(deleteRecords(s.topic("cleanup.policy="), 0, 0)) })
}
