package gateway

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/round"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// Tools send some requests to every node and add up the answers, so each node must list only what it leads. Behind one
// address, a broker answers for the node that the connection has named. For connections that name none, one broker
// sees all the requests: it gives one of a round the lists of all the nodes, and the others nothing.

// listAPIs are the requests whose answers are added up.
var listAPIs = []kmsg.Key{kmsg.ListGroups, kmsg.ListTransactions, kmsg.DescribeLogDirs}

// exporterClientID is that of kafka_exporter. From version 1.8 it asks just one of the nodes that share an address,
// and takes the answer for all of theirs. Earlier versions ask them all at once.
const exporterClientID = "kafka_exporter"

// listPart is the part of the cluster that one answer lists.
type listPart struct {
	view *cluster.View
	// known are the nodes that the client can ask, and listed those whose things are in the answer.
	known  []node
	listed []model.SessionID
}

func (p listPart) empty() bool { return len(p.listed) == 0 }

// covers reports whether what that broker leads is in the answer. The first node stands in for a leader that is nil,
// or that the client cannot ask.
func (p listPart) covers(leader *model.Broker) bool {
	lister := p.known[0].session
	if leader != nil {
		if _, known := nodeOf(p.known, leader.Session); known {
			lister = leader.Session
		}
	}
	return slices.Contains(p.listed, lister)
}

// partToList says what the answer to a request of listAPIs must list.
func (s *Server) partToList(ctx context.Context, c *call, req kmsg.Request) (listPart, error) {
	if !s.member.Leased() {
		return listPart{}, errNoLease
	}
	if s.answeredByAnother(ctx, c, req) {
		return listPart{}, nil
	}
	// The answers add up only if the brokers agree on who leads what.
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	view, err := s.member.Refresh(ctx)
	if err != nil {
		return listPart{}, err
	}
	part := listPart{view: view, known: s.nodes(view, c.client)}
	for _, b := range s.possibleAddressees(view, c.client) {
		part.listed = append(part.listed, b.Session)
	}
	return part, nil
}

// possibleAddressees returns the brokers that the client may believe it is talking to.
func (s *Server) possibleAddressees(view *cluster.View, c *client) (brokers []*model.Broker) {
	if meant := brokerWithID(view, c.meantFor); meant != nil && s.sharesAddress(view, c, meant) {
		return []*model.Broker{meant}
	}
	for i := range view.Brokers {
		if s.sharesAddress(view, c, &view.Brokers[i]) {
			brokers = append(brokers, &view.Brokers[i])
		}
	}
	return brokers
}

// roundKeeper returns the broker that must see the client's requests for lists, or nil if they belong to no round.
func (s *Server) roundKeeper(view *cluster.View, c *client) *model.Broker {
	brokers := s.possibleAddressees(view, c)
	alive := slices.IndexFunc(brokers, func(b *model.Broker) bool { return !b.Lapsed })
	if len(brokers) < 2 || alive < 0 {
		return nil
	}
	return brokers[alive]
}

// answeredByAnother waits for the rest of the request's round, and reports whether another of its requests gets the
// lists. A broker that could not pass the request on to the keeper knows of no other, and lists everything.
func (s *Server) answeredByAnother(ctx context.Context, c *call, req kmsg.Request) bool {
	view := s.member.View()
	if keeper := s.roundKeeper(view, c.client); keeper == nil || keeper.Session != s.member.ID() {
		return false
	}
	asker := fmt.Appendf(nil, "%d %q %q %q %d %d ",
		c.listener, c.host, c.principal, c.clientID, req.Key(), req.GetVersion())
	question := sha256.Sum256(req.AppendTo(asker))
	return !s.rounds.Lists(ctx, round.Request{
		Question: question, Nodes: len(s.possibleAddressees(view, c.client)),
		Connection: c.serial, Closed: c.hungUp, NeverInTurn: c.clientID == exporterClientID,
	})
}
