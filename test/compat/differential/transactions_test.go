//go:build integration

package differential

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// secondProtocol has the versions from which each API belongs to transactions v2 (KIP-890). In that protocol a write
// adds its partition to the transaction, and the end of each transaction raises the producer's epoch.
var secondProtocol = map[kmsg.Key]int16{kmsg.Produce: 12, kmsg.EndTxn: 5, kmsg.TxnOffsetCommit: 5}

// transactor is a transactional producer. Its methods build its requests.
type transactor struct {
	id       string
	producer int64
	epoch    int16
	implicit bool // It speaks transactions v2.
}

func initTransactor(id string) *kmsg.InitProducerIDRequest {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &id, 600_000
	return req
}

// transactor starts a producer of the protocol that the version under test belongs to. The run's other requests then
// keep to the versions of that protocol.
func (s *script) transactor() *transactor {
	since, differs := secondProtocol[s.api]
	x := &transactor{id: s.name, implicit: differs && s.version >= since}
	if !x.implicit {
		s.below = secondProtocol
	}
	resp := s.must(initTransactor(x.id)).(*kmsg.InitProducerIDResponse)
	x.producer, x.epoch = resp.ProducerID, resp.ProducerEpoch
	return x
}

// writing returns a producer whose open transaction has a record in the run's topic.
func (s *script) writing() (*transactor, topic) {
	x, t := s.transactor(), s.topic()
	if !x.implicit {
		s.must(x.addPartitions(t, 0))
	}
	s.must(x.produce(t, 0))
	return x, t
}

// committing returns a producer whose open transaction holds an offset of the run's group.
func (s *script) committing() *transactor {
	x := s.transactor()
	if !x.implicit {
		s.must(x.addOffsets(s.name))
	}
	s.must(x.commitOffset(s.name, s.sample()))
	return x
}

// completed waits for the markers of the run's transaction.
func (s *script) completed() {
	s.await("the transaction to complete", func() bool {
		resp := s.must(describeTransactions(s.name)).(*kmsg.DescribeTransactionsResponse)
		return strings.HasPrefix(resp.TransactionStates[0].State, "Complete")
	})
}

func (x *transactor) addPartitions(t topic, partitions ...int32) kmsg.Request {
	return &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.name, Partitions: partitions}},
	}
}

func (x *transactor) addOffsets(group string) kmsg.Request {
	return &kmsg.AddOffsetsToTxnRequest{
		TransactionalID: x.id,
		ProducerID:      x.producer,
		ProducerEpoch:   x.epoch,
		Group:           group,
	}
}

func (x *transactor) produce(t topic, sequence int32) kmsg.Request {
	const transactional = 0x10
	req := produce(t,
		newBatch("a").from(x.producer, x.epoch, sequence).with(func(b *batch) { b.Attributes = transactional }).bytes())
	req.TransactionID = &x.id
	return req
}

func (x *transactor) commitOffset(group string, t topic) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{
				Topic:      t.name,
				TopicID:    t.id,
				Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 3, LeaderEpoch: -1}},
			},
		},
	}
}

func (x *transactor) end(commit bool) kmsg.Request {
	return &kmsg.EndTxnRequest{TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch, Commit: commit}
}

func describeTransactions(ids ...string) kmsg.Request {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: ids}
}

func fetchCommitted(t topic) kmsg.Request {
	req := fetch(t, 0)
	req.IsolationLevel = 1
	return req
}

// transactorCases are the refusals that every request to the coordinator shares.
func transactorCases(c *cases, request func(*script, *transactor) kmsg.Request) {
	add := func(name string, spoil func(*script, *transactor)) *scenario {
		return c.add(name, func(s *script) {
			x := s.transactor()
			spoil(s, x)
			s.ask(request(s, x))
		})
	}
	add("no open transaction", func(*script, *transactor) {}).alone()
	add("unknown transactional id", func(_ *script, x *transactor) { x.id += "-missing" })
	add("wrong producer id", func(_ *script, x *transactor) { x.producer += 1_000_000 })
	add("fenced producer", func(s *script, x *transactor) {
		s.must(initTransactor(x.id))
		s.must(initTransactor(x.id))
	})
}

func addPartitionsCases(c *cases) {
	transactorCases(c, func(s *script, x *transactor) kmsg.Request { return x.addPartitions(s.sample(), 0, 1) })
	c.add("unknown partition beside a known one",
		func(s *script) { s.ask(s.transactor().addPartitions(s.sample(), 1, 2)) })
}

func addOffsetsCases(c *cases) {
	transactorCases(c, func(s *script, x *transactor) kmsg.Request { return x.addOffsets(s.name) })
}

func endTxnCases(c *cases) {
	lateEndCases(c)
	transactorCases(c, func(_ *script, x *transactor) kmsg.Request { return x.end(true) })
	c.add("abort with no open transaction", func(s *script) { s.ask(s.transactor().end(false)) })
	for _, commit := range []bool{true, false} {
		c.add(map[bool]string{true: "commit", false: "abort"}[commit]+", repeated, then the opposite", func(s *script) {
			x, t := s.writing()
			s.ask(fetchCommitted(t))
			s.ask(x.end(commit))
			s.completed()
			// The coordinator can see in Postgres that the marker is committed a moment before the partition's leader
			// serves it.
			s.await("the leader to serve the marker", func() bool {
				return s.must(fetchCommitted(t)).(*kmsg.FetchResponse).Topics[0].Partitions[0].LastStableOffset > 0
			})
			s.ask(fetchCommitted(t))
			s.ask(x.end(commit))
			s.ask(x.end(!commit))
		})
	}
}

func txnOffsetCommitCases(c *cases) {
	stagedOffsetCases(c)
	transactorCases(c, func(s *script, x *transactor) kmsg.Request { return x.commitOffset(s.name, s.sample()) })
	for _, commit := range []bool{true, false} {
		c.add(
			map[bool]string{true: "pending, then committed", false: "pending, then aborted"}[commit],
			func(s *script) {
				x := s.committing()
				stable := offsetFetch(s.name, s.sample(), 0)
				stable.RequireStable = true
				s.ask(stable)
				s.ask(offsetFetch(s.name, s.sample(), 0))
				s.must(x.end(commit))
				s.completed()
				s.ask(stable)
			},
		)
	}
	c.add("unknown topic", func(s *script) { s.ask(s.committing().commitOffset(s.name, s.missingTopic())) })
	c.add("current, stale and unknown members", func(s *script) {
		m, x := s.stable(s.newMember()), s.committing()
		for _, from := range []*member{m, m.at(7), m.ghost()} {
			req := x.commitOffset(s.name, s.sample())
			req.MemberID, req.Generation = from.id, from.generation
			s.ask(req)
		}
	}).since(3)
}

func transactionalProduceCases(c *cases) {
	produceOutsideTransactionCases(c)
	c.add("partition not added to the transaction", func(s *script) { s.ask(s.transactor().produce(s.topic(), 0)) }).
		alone()
	c.add("transactional batch of a fenced producer", func(s *script) {
		x, t := s.writing()
		s.awaitSuccess(initTransactor(x.id))
		s.ask(x.produce(t, 1))
	})
}

func transactionalIDCases(c *cases) {
	takeoverCases(c)
	c.add("transactional id keeps its producer id", func(s *script) {
		s.ask(initTransactor(s.name))
		s.ask(initTransactor(s.name))
	})
	c.add("illegal transaction timeouts", func(s *script) {
		req := initTransactor(s.name)
		for _, req.TransactionTimeoutMillis = range []int32{0, 900_001} {
			s.ask(req)
		}
	})
	c.add("epoch bump, its retry, and a stale one", func(s *script) {
		x, req := s.transactor(), initTransactor(s.name)
		req.ProducerID, req.ProducerEpoch = x.producer, x.epoch
		s.ask(req)
		s.ask(req)
		s.must(initTransactor(s.name))
		s.ask(req)
	}).since(3)
}

func describeProducersCases(c *cases) {
	request := func(t topic, partitions ...int32) kmsg.Request {
		return &kmsg.DescribeProducersRequest{
			Topics: []kmsg.DescribeProducersRequestTopic{{Topic: t.name, Partitions: partitions}},
		}
	}
	c.add("empty and unknown partitions", func(s *script) { s.ask(request(s.sample(), 1, 2)) })
	c.add("unknown topic", func(s *script) { s.ask(request(s.missingTopic(), 0)) })
	c.add("open transaction", func(s *script) {
		_, t := s.writing()
		s.ask(request(t, 0))
	})
}

func describeTransactionsCases(c *cases) {
	c.add("unknown and empty ids", func(s *script) { s.ask(describeTransactions(s.name, "")) })
	c.add("empty, open and complete", func(s *script) {
		x, t := s.transactor(), s.topic()
		s.ask(describeTransactions(s.name))
		s.must(x.addPartitions(t, 0))
		s.ask(describeTransactions(s.name))
		s.must(x.end(true))
		s.completed()
		s.ask(describeTransactions(s.name))
	})
}

func listTransactionsCases(c *cases) {
	add := func(name string, filter func(*kmsg.ListTransactionsRequest, *transactor)) *scenario {
		return c.add(name, func(s *script) {
			req := kmsg.NewPtrListTransactionsRequest()
			filter(req, s.committing())
			askAbout(s, req, func(resp *kmsg.ListTransactionsResponse) {
				resp.TransactionStates = slices.DeleteFunc(resp.TransactionStates,
					func(t kmsg.ListTransactionsResponseTransactionState) bool { return t.TransactionalID != s.name })
			})
		})
	}
	type request = kmsg.ListTransactionsRequest
	add("all", func(*request, *transactor) {})
	add("known and unknown states", func(r *request, _ *transactor) { r.StateFilters = []string{"Ongoing", "Asleep"} })
	add("another state", func(r *request, _ *transactor) { r.StateFilters = []string{"Empty"} })
	add("by producer id", func(r *request, x *transactor) { r.ProducerIDFilters = []int64{x.producer} })
	add("by duration", func(r *request, _ *transactor) { r.DurationFilterMillis = 600_000 }).since(1)
	add("by pattern", func(r *request, _ *transactor) { r.TransactionalIDPattern = new("case.*") }).since(2)
	add("malformed pattern", func(r *request, _ *transactor) { r.TransactionalIDPattern = new("[") }).since(2)
}
