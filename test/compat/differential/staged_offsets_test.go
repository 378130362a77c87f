//go:build integration

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// stage has the transaction hold an offset of the run's group.
func (s *script) stage(x *transactor, offset int64) {
	if !x.implicit {
		s.must(x.addOffsets(s.name))
	}
	req := x.commitOffset(s.name, s.sample())
	req.Topics[0].Partitions[0].Offset = offset
	s.must(req)
}

// commit ends the transaction and waits for its markers.
func (s *script) commit(x *transactor) {
	s.must(x.end(true))
	s.await("the transaction to complete", func() bool {
		resp := s.must(describeTransactions(x.id)).(*kmsg.DescribeTransactionsResponse)
		return strings.HasPrefix(resp.TransactionStates[0].State, "Complete")
	})
}

// stagedOffsetCases have a transaction stage offset 10, and write that offset in other ways before it commits.
func stagedOffsetCases(c *cases) {
	add := func(name string, meanwhile func(*script, *transactor)) {
		c.add("staged, then "+name, func(s *script) {
			x := s.transactor()
			s.must(offsetCommit(s.name, s.sample(), 5))
			s.stage(x, 10)
			meanwhile(s, x)
			fetch := offsetFetch(s.name, s.sample(), 0)
			fetch.RequireStable = true
			s.ask(fetch)
			s.commit(x)
			s.ask(fetch)
		})
	}
	add("a plain commit", func(s *script, _ *transactor) { s.must(offsetCommit(s.name, s.sample(), 20)) })
	add("a plain commit, and staged again", func(s *script, x *transactor) {
		s.must(offsetCommit(s.name, s.sample(), 20))
		s.stage(x, 15)
	})
	add("another transaction that commits first", func(s *script, x *transactor) {
		other := &transactor{id: x.id + "-other", implicit: x.implicit}
		resp := s.must(initTransactor(other.id)).(*kmsg.InitProducerIDResponse)
		other.producer, other.epoch = resp.ProducerID, resp.ProducerEpoch
		s.stage(other, 20)
		s.commit(other)
	})
	add("the offset deleted", func(s *script, _ *transactor) { s.must(offsetDelete(s.name, s.sample(), 0)) })
	add("the group deleted", func(s *script, _ *transactor) {
		s.must(&kmsg.DeleteGroupsRequest{Groups: []string{s.name}})
	})
}
