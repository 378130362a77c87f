package brokers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// exporterClientID is the client id of kafka_exporter. From version 1.8 it asks just one of the nodes that share an
// address, and takes the answer for all of theirs. Earlier versions ask them all at once.
const exporterClientID = "kafka_exporter"

// Share is the part of the cluster that one answer to a fan-out request must list.
type Share struct {
	View *cluster.View
	// known are the nodes that the client can ask, and listed are those that this answer speaks for.
	known  []Node
	listed []model.SessionID
}

// Empty reports whether the answer must list nothing.
func (s Share) Empty() bool { return len(s.listed) == 0 }

// Covers reports whether the answer must list what that broker leads. The first node lists for a leader that is nil, or
// that the client cannot ask.
func (s Share) Covers(leader *model.Broker) bool {
	lister := s.known[0].Session
	if leader != nil {
		if _, known := NodeOf(s.known, leader.Session); known {
			lister = leader.Session
		}
	}
	return slices.Contains(s.listed, lister)
}

// Share says what the answer to a request such as ListGroups must list. Tools send these requests to every node and add
// up the answers, so each thing must be listed exactly once.
//
// With an address of its own, a broker lists what it leads. Behind one address, it lists for the node that the
// connection named in ApiVersions. The requests of connections that named none are all forwarded to one broker, which
// gives one request of each fan-out the lists of all the nodes, and the others nothing. A stand-in does the
// same for the nodes that are listed at its address.
func (d *Directory) Share(ctx context.Context, c *api.Call, req kmsg.Request) (Share, error) {
	if !d.member.Leased() {
		return Share{}, api.ErrNoLease
	}
	if d.answeredByAnother(ctx, c, req) {
		return Share{}, nil
	}
	// The answers add up only if the brokers agree on who leads what.
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	view, err := d.member.Refresh(ctx)
	if err != nil {
		return Share{}, err
	}
	part := Share{View: view, known: d.Nodes(view, c.Client)}
	for _, b := range d.possibleAddressees(view, c.Client) {
		part.listed = append(part.listed, b.Session)
	}
	return part, nil
}

// possibleAddressees returns the brokers that the client may believe it is talking to.
func (d *Directory) possibleAddressees(view *cluster.View, c *api.Client) (brokers []*model.Broker) {
	if meant := WithID(view, c.IntendedNode); meant != nil && d.StandsIn(view, c, meant) {
		return []*model.Broker{meant}
	}
	nodes := d.Nodes(view, c)
	for i := range view.Brokers {
		b := &view.Brokers[i]
		n, listed := NodeOf(nodes, b.Session)
		if d.sharesAddress(view, c, b) || listed && d.sharesAddress(view, c, n.reached) {
			brokers = append(brokers, b)
		}
	}
	return brokers
}

// FanOutBroker returns the one broker that must see all the fan-out requests that the client sends to this address, or
// nil if none needs to.
func (d *Directory) FanOutBroker(view *cluster.View, c *api.Client) *model.Broker {
	brokers := d.possibleAddressees(view, c)
	alive := slices.IndexFunc(brokers, func(b *model.Broker) bool { return !b.Lapsed && d.sharesAddress(view, c, b) })
	if len(brokers) < 2 || alive < 0 {
		return nil
	}
	return brokers[alive]
}

// answeredByAnother waits for the other requests of the same fan-out, and reports whether one of those gets the lists.
// A broker that could not forward the request to the FanOutBroker knows of no other request, and lists everything.
func (d *Directory) answeredByAnother(ctx context.Context, c *api.Call, req kmsg.Request) bool {
	view := d.member.View()
	if b := d.FanOutBroker(view, c.Client); b == nil || b.Session != d.member.ID() {
		return false
	}
	asker := fmt.Appendf(nil, "%d %q %q %q %d %d ",
		c.Listener, c.Host, c.Principal, c.ClientID, req.Key(), req.GetVersion())
	question := sha256.Sum256(req.AppendTo(asker))
	return !d.fanOuts.getsList(ctx, listRequest{
		Question: question, Nodes: len(d.possibleAddressees(view, c.Client)),
		Connection: c.Serial, Closed: c.HungUp, NeverInTurn: c.ClientID == exporterClientID,
	})
}
