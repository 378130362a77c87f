//go:build integration

package differential

import (
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func fetch(t topic, offset int64) *kmsg.FetchRequest {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{
		{Topic: t.name, TopicID: t.id, Partitions: []kmsg.FetchRequestTopicPartition{partition}},
	}
	return req
}

func fetchCases(c *cases) {
	sample := func(name string, change func(*kmsg.FetchRequest, *kmsg.FetchRequestTopicPartition)) *scenario {
		return c.add(name, func(s *script) {
			req := fetch(s.sample(), 0)
			change(req, &req.Topics[0].Partitions[0])
			s.ask(req)
		})
	}
	type (
		request   = kmsg.FetchRequest
		partition = kmsg.FetchRequestTopicPartition
	)
	sample("whole log", func(*request, *partition) {})
	sample("middle of a batch", func(_ *request, p *partition) { p.FetchOffset = 4 })
	sample("at the end", func(_ *request, p *partition) { p.FetchOffset = sampleEnd })
	sample("past the end", func(_ *request, p *partition) { p.FetchOffset = sampleEnd + 1 })
	sample("negative offset", func(_ *request, p *partition) { p.FetchOffset = -1 })
	sample("empty partition", func(_ *request, p *partition) { p.Partition = 1 })
	sample("unknown partition", func(_ *request, p *partition) { p.Partition = 2 })
	sample("read committed", func(r *request, _ *partition) { r.IsolationLevel = 1 })
	sample("partition limit below one batch", func(_ *request, p *partition) { p.PartitionMaxBytes = 1 })
	sample("partition limit of 0", func(_ *request, p *partition) { p.PartitionMaxBytes = 0 })
	sample("partition limit inside the second batch", func(_ *request, p *partition) { p.PartitionMaxBytes = 120 })
	sample("request limit below one batch", func(r *request, _ *partition) { r.MaxBytes = 1 })
	sample("minimum not reached in time", func(r *request, _ *partition) { r.MinBytes, r.MaxWaitMillis = 1<<20, 20 })
	sample("error ends the wait",
		func(r *request, p *partition) { r.MinBytes, r.MaxWaitMillis, p.FetchOffset = 1, 1<<30, 99 })
	sample("no topics", func(r *request, _ *partition) { r.Topics = nil })
	sample("newer leader epoch", func(_ *request, p *partition) { p.CurrentLeaderEpoch = 99 }).since(9)
	sample("new session", func(r *request, _ *partition) { r.SessionEpoch = 0 }).since(7)
	sample("unknown session", func(r *request, _ *partition) { r.SessionID, r.SessionEpoch = 12345, 1 }).since(7)

	c.add("unknown topic", func(s *script) { s.ask(fetch(s.missingTopic(), 0)) })
	c.add("unknown topic beside a known one", func(s *script) {
		req := fetch(s.missingTopic(), 0)
		req.Topics = append(req.Topics, fetch(s.sample(), 0).Topics...)
		s.ask(req)
	})
	c.add("current leader epoch", func(s *script) {
		req := fetch(s.sample(), 0)
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = s.leaderEpoch(s.sample())
		s.ask(req)
	}).since(9)
	c.add("only the first partition may exceed the limit", func(s *script) {
		t := s.topic()
		s.must(produce(t, newBatch("a").bytes()))
		req := fetch(t, 0)
		req.Topics, req.MaxBytes = append(req.Topics, fetch(s.sample(), 0).Topics...), 1
		s.ask(req)
	})
	c.add("a record ends the wait", func(s *script) {
		t := s.topic()
		req := fetch(t, 0)
		req.MinBytes, req.MaxWaitMillis = 1, 1<<30
		fetched := s.askLater(req)
		s.must(produce(t, newBatch("a").bytes()))
		fetched()
	})
	c.add("zstd batch", func(s *script) {
		s.produceAndFetch(s.topic(), newBatch("a").compressed(kgo.ZstdCompression()))
	})
	c.add("deleted topic", func(s *script) {
		t := s.topic()
		s.must(deleteTopics(t.name))
		s.ask(fetch(t, 0))
	})
}

// These timestamps have a special meaning in ListOffsets.
const (
	latest                = -1
	earliest              = -2
	largestTimestamp      = -3
	earliestLocal         = -4
	latestTiered          = -5
	earliestPendingUpload = -6
)

func listOffsets(t topic, timestamp int64) *kmsg.ListOffsetsRequest {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Timestamp = timestamp
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{
		{Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}},
	}
	return req
}

func listOffsetsCases(c *cases) {
	// Each case asks about the full partition and the empty one. A special timestamp is also tried at the versions that
	// came before it was defined.
	at := func(name string, timestamp int64) {
		c.add(name, func(s *script) {
			req := listOffsets(s.sample(), timestamp)
			s.ask(req)
			req.Topics[0].Partitions[0].Partition = 1
			s.ask(req)
		})
	}
	at("latest", latest)
	at("earliest", earliest)
	at("largest timestamp", largestTimestamp)
	at("earliest local", earliestLocal)
	at("latest tiered", latestTiered)
	at("earliest pending upload", earliestPendingUpload)
	at("unknown special time", -50)
	at("time 0", 0)
	at("time of a record inside a batch", yesterday+101)
	at("time inside a compressed batch", yesterday+301)
	at("time that a later batch matches better", yesterday+200)
	at("time after the last record", yesterday+302)

	sample := func(name string, change func(*kmsg.ListOffsetsRequest, *kmsg.ListOffsetsRequestTopic)) *scenario {
		return c.add(name, func(s *script) {
			req := listOffsets(s.sample(), latest)
			change(req, &req.Topics[0])
			s.ask(req)
		})
	}
	type (
		request = kmsg.ListOffsetsRequest
		asked   = kmsg.ListOffsetsRequestTopic
	)
	sample("read committed", func(r *request, _ *asked) { r.IsolationLevel = 1 }).since(2)
	sample("unknown topic", func(_ *request, t *asked) { t.Topic = "missing" })
	sample("unknown partition", func(_ *request, t *asked) { t.Partitions[0].Partition = 2 })
	sample("partition named twice", func(_ *request, t *asked) { t.Partitions = append(t.Partitions, t.Partitions[0]) })
	sample("newer leader epoch", func(_ *request, t *asked) { t.Partitions[0].CurrentLeaderEpoch = 99 }).since(4)
}

func offsetForLeaderEpochCases(c *cases) {
	type partition = kmsg.OffsetForLeaderEpochRequestTopicPartition
	request := func(t topic, p partition) kmsg.Request {
		req := kmsg.NewPtrOffsetForLeaderEpochRequest()
		req.ReplicaID = -1
		req.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: t.name, Partitions: []partition{p}}}
		return req
	}
	sample := func(name string, change func(*partition)) {
		c.add(name, func(s *script) {
			epoch := s.leaderEpoch(s.sample())
			p := partition{CurrentLeaderEpoch: epoch, LeaderEpoch: epoch}
			change(&p)
			s.ask(request(s.sample(), p))
		})
	}
	sample("current epoch", func(*partition) {})
	sample("empty partition", func(p *partition) { p.Partition = 1 })
	sample("epoch still to come", func(p *partition) { p.LeaderEpoch += 5 })
	sample("no epoch", func(p *partition) { p.LeaderEpoch = -1 })
	sample("no current epoch", func(p *partition) { p.CurrentLeaderEpoch = -1 })
	sample("newer current epoch", func(p *partition) { p.CurrentLeaderEpoch++ })
	sample("unknown partition", func(p *partition) { p.Partition = 2 })
	c.add("unknown topic", func(s *script) { s.ask(request(s.missingTopic(), partition{})) })
}
