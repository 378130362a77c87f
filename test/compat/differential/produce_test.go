//go:build integration

package differential

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func produce(t topic, records []byte) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Acks = -1
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}},
	}}
	return req
}

// produceAndFetch compares the answer to a batch, and what the log then holds.
func (s *script) produceAndFetch(t topic, b *batch) {
	s.ask(produce(t, b.bytes()))
	s.ask(fetch(t, 0))
}

func (s *script) producerID() int64 {
	return s.must(kmsg.NewPtrInitProducerIDRequest()).(*kmsg.InitProducerIDResponse).ProducerID
}

func produceCases(c *cases) {
	c.add("before record format 2", func(s *script) { s.ask(produce(s.sample(), newBatch("a").bytes())) }).until(2)
	c.since = 3
	soundProduceCases(c)
	misdirectedProduceCases(c)
	malformedBatchCases(c)
	topicRuleCases(c)
	idempotenceCases(c)
	transactionalProduceCases(c)
}

func soundProduceCases(c *cases) {
	c.add("offsets follow on", func(s *script) {
		t := s.topic()
		s.ask(produce(t, newBatch("a", "b").bytes()))
		req := produce(t, newBatch("c").bytes())
		req.Acks = 1
		s.ask(req)
		s.ask(fetch(t, 0))
	})
	c.add("every codec", func(s *script) {
		t := s.topic()
		for _, codec := range []kgo.CompressionCodec{
			kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
		} {
			s.ask(produce(t, newBatch("a", "b").compressed(codec).bytes()))
		}
		s.ask(fetch(t, 0))
	})
	c.add("null and empty keys, values and headers", func(s *script) {
		s.produceAndFetch(s.topic(), newBatch("a", "").with(func(b *batch) {
			b.records[0].Key, b.records[0].Value, b.records[1].Key = nil, nil, []byte{}
			b.records[1].Headers = []kmsg.Header{
				{Key: "null"},
				{Key: "", Value: []byte{}},
				{Key: "h", Value: []byte{0xff}},
			}
		}))
	})
	c.add("wrong largest timestamp in the header", func(s *script) {
		s.produceAndFetch(s.topic(), newBatch("a", "b").with(func(b *batch) { b.MaxTimestamp = -1 }))
	})
	c.add("no timestamp", func(s *script) { s.produceAndFetch(s.topic(), newBatch("a").at(-1)) })
	c.add("acks 0", func(s *script) {
		t := s.topic()
		req := produce(t, newBatch("a").bytes())
		req.Acks = 0
		s.post(req)
		s.ask(produce(t, newBatch("b").bytes()))
	})
}

func misdirectedProduceCases(c *cases) {
	c.add("unknown topic", func(s *script) { s.ask(produce(s.missingTopic(), newBatch("a").bytes())) })
	c.add("illegal topic name", func(s *script) { s.ask(produce(topic{name: "a b"}, newBatch("a").bytes())) }).until(12)
	c.add("unknown partition", func(s *script) {
		for _, partition := range []int32{2, -1} {
			req := produce(s.sample(), newBatch("a").bytes())
			req.Topics[0].Partitions[0].Partition = partition
			s.ask(req)
		}
	})
	c.add("acks 2", func(s *script) {
		req := produce(s.sample(), newBatch("a").bytes())
		req.Acks = 2
		s.ask(req)
	})
	c.add("acks 0 to an unknown topic", func(s *script) {
		req := produce(s.missingTopic(), newBatch("a").bytes())
		req.Acks = 0
		s.ask(req) // The only way to say no is to hang up.
	})
	c.add("one bad partition of two", func(s *script) {
		t := s.createTopic(s.name, 2)
		req := produce(t, newBatch("a").bytes())
		spoiled := newBatch("b").bytes()
		spoiled[crcEnd-1]++
		req.Topics[0].Partitions = append(req.Topics[0].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: 1, Records: spoiled})
		s.ask(req)
		s.ask(fetch(t, 0))
	})
}

// malformedBatchCases send their batches to the shared sample topic, so other cases would notice one that was stored.
func malformedBatchCases(c *cases) {
	refused := func(name string, records []byte) {
		c.add(name, func(s *script) { s.ask(produce(s.sample(), records)) })
	}
	spoiled := func(name string, spoil func(*batch)) { refused(name, newBatch("a", "b").with(spoil).bytes()) }
	sound := newBatch("a", "b").bytes()

	refused("empty records", []byte{})
	refused("wrong CRC", append(slices.Clone(sound[:len(sound)-1]), 1))
	refused("batch cut short", sound[:len(sound)-3])
	refused("header cut short", sound[:30])
	refused("two batches", slices.Concat(sound, sound))
	refused("batch of no records", newBatch().bytes())
	refused("batch above the default limit", newBatch(strings.Repeat("x", 1<<20)).bytes())
	spoiled("magic 1", func(b *batch) { b.Magic = 1 })
	spoiled("magic 3", func(b *batch) { b.Magic = 3 })
	spoiled("base offset not 0", func(b *batch) { b.FirstOffset = 5 })
	spoiled("count disagrees with the last offset", func(b *batch) { b.NumRecords = 3 })
	spoiled("fewer records than counted", func(b *batch) { b.records = b.records[:1] })
	spoiled("more records than counted", func(b *batch) { b.NumRecords, b.LastOffsetDelta = 1, 0 })
	spoiled("bytes after the last record", func(b *batch) { b.Records = []byte{0} })
	spoiled("control batch", func(b *batch) { b.Attributes = 0x20 })
	spoiled("unknown codec", func(b *batch) { b.Attributes = 5 })
	spoiled("gzip flag on plain records", func(b *batch) { b.Attributes = 1 })
	spoiled("producer id without a sequence", func(b *batch) { b.from(1, 0, -1) })
	spoiled("compressed records with a gap in their offsets", func(b *batch) {
		b.compressed(kgo.GzipCompression()).records[1].OffsetDelta = 2
	})
}

func topicRuleCases(c *cases) {
	c.add("max.message.bytes to the byte", func(s *script) {
		t := s.topic("max.message.bytes=100")
		for _, size := range []int{29, 30} { // Batches of 100 and 101 bytes.
			s.ask(produce(t, newBatch(strings.Repeat("x", size)).bytes()))
		}
	})
	c.add("null key on a compacted topic", func(s *script) {
		s.produceAndFetch(s.topic("cleanup.policy=compact"), newBatch("a", "b", "c").with(func(b *batch) {
			b.records[1].Key, b.records[2].Key = nil, nil
		}))
	})
	c.add("timestamp too far ahead", func(s *script) {
		s.ask(produce(s.sample(), newBatch("a").at(time.Now().Add(2*time.Hour).UnixMilli()).bytes()))
	})
	c.add("timestamp too far behind", func(s *script) {
		s.produceAndFetch(s.topic("message.timestamp.before.max.ms=1000"), newBatch("a"))
	})
	c.add("LogAppendTime", func(s *script) {
		t := s.topic("message.timestamp.type=LogAppendTime")
		s.produceAndFetch(t, newBatch("a", "b"))
		s.ask(listOffsets(t, yesterday+1))
	})
	c.add("topic with its own codec", func(s *script) {
		s.produceAndFetch(s.topic("compression.type=gzip"), newBatch("a"))
	}).since(13)
}

func idempotenceCases(c *cases) {
	type send struct {
		epoch    int16
		sequence int32
	}
	sequence := func(name string, sends ...send) {
		c.add(name, func(s *script) {
			t, producer := s.topic(), s.producerID()
			for _, next := range sends {
				s.ask(produce(t, newBatch("a", "b").from(producer, next.epoch, next.sequence).bytes()))
			}
			s.ask(fetch(t, 0))
		})
	}
	sequence("retried batch", send{0, 0}, send{0, 2}, send{0, 0}, send{0, 2})
	sequence("retry of the sixth last batch", send{0, 0}, send{0, 2}, send{0, 4}, send{0, 6}, send{0, 8}, send{0, 10},
		send{0, 2}, send{0, 0})
	sequence("gap in the sequence", send{0, 0}, send{0, 3}, send{0, 2})
	sequence("overlapping sequence", send{0, 0}, send{0, 1})
	sequence("older producer epoch", send{1, 0}, send{0, 2})
	sequence("newer producer epoch", send{0, 0}, send{1, 2}, send{1, 0})
	c.add("new producer starts above sequence 0", func(s *script) {
		s.ask(produce(s.topic(), newBatch("a").from(s.producerID(), 0, 5).bytes()))
	})
}

func initProducerIDCases(c *cases) {
	transactionalIDCases(c)
	c.add("each id is new", func(s *script) {
		s.ask(kmsg.NewPtrInitProducerIDRequest())
		s.ask(kmsg.NewPtrInitProducerIDRequest())
	})
	c.add("timeout is ignored without a transactional id", func(s *script) {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionTimeoutMillis = math.MaxInt32
		s.ask(req)
	})
	c.add("empty transactional id", func(s *script) {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionalID = new("")
		s.ask(req)
	})
	c.add("idempotent producer asks again", func(s *script) {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.ProducerID, req.ProducerEpoch = s.producerID(), 0
		s.ask(req)
	}).since(3)
	c.add("producer id without an epoch", func(s *script) {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.ProducerID = s.producerID()
		s.ask(req)
	}).since(3)
}
