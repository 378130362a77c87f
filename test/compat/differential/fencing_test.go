//go:build integration

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// askPatiently is ask for InitProducerId. While an earlier transaction is being aborted, Kafka refuses the request with
// CONCURRENT_TRANSACTIONS and Varve waits, so this repeats it until Kafka is done.
func (s *script) askPatiently(req *kmsg.InitProducerIDRequest) {
	s.await("the open transaction to be aborted", func() bool {
		resp, body := s.exchange(req)
		if resp.(*kmsg.InitProducerIDResponse).ErrorCode == kerr.ConcurrentTransactions.Code {
			return false
		}
		s.keep(req, body)
		return true
	})
}

// timedOut returns a producer whose transaction the broker has aborted.
func (s *script) timedOut() *transactor {
	x, req := s.transactor(), initTransactor(s.name)
	req.TransactionTimeoutMillis = 1
	x.epoch = s.must(req).(*kmsg.InitProducerIDResponse).ProducerEpoch
	s.must(x.addOffsets(s.name))
	s.completed()
	return x
}

func takeoverCases(c *cases) {
	c.add("successor aborts an open transaction", func(s *script) {
		_, t := s.writing()
		s.askPatiently(initTransactor(s.name))
		s.ask(fetchCommitted(t))
	})
	c.add("producer goes on after a timeout", func(s *script) {
		x, req := s.timedOut(), initTransactor(s.name)
		req.ProducerID, req.ProducerEpoch = x.producer, x.epoch
		s.askPatiently(req)
	}).since(3)
	c.add("transactional id above 1 KiB", func(s *script) { s.ask(initTransactor(s.name + strings.Repeat("x", 1024))) })
}

func lateEndCases(c *cases) {
	c.add("commit after a timeout", func(s *script) { s.ask(s.timedOut().end(true)) })
	c.add("abort after a timeout", func(s *script) { s.ask(s.timedOut().end(false)) })
	c.add("commit after a successor's abort", func(s *script) {
		x := s.committing()
		s.awaitSuccess(initTransactor(x.id))
		s.ask(x.end(true))
	})
	c.add("delayed into the next transaction", func(s *script) {
		x, t := s.writing()
		delayed := x.end(true)
		x.epoch = s.must(delayed).(*kmsg.EndTxnResponse).ProducerEpoch
		s.completed()
		s.must(x.produce(t, 0))
		s.ask(delayed)
		s.ask(fetchCommitted(t))
	}).since(5)
}

func produceOutsideTransactionCases(c *cases) {
	c.add("transactional batch after the commit", func(s *script) {
		x, t := s.writing()
		s.must(x.end(true))
		s.completed()
		s.ask(x.produce(t, 1))
	}).alone()
	c.add("transactional batch with a wrong producer id", func(s *script) {
		x := s.transactor()
		x.producer += 1_000_000
		s.ask(x.produce(s.topic(), 0))
	}).alone()
	c.add("plain batch inside a transaction", func(s *script) {
		x, t := s.writing()
		s.ask(produce(t, newBatch("a").from(x.producer, x.epoch, 1).bytes()))
	})
}
