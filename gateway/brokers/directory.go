// Package brokers says how clients see the brokers of the cluster: at which addresses, as replicas of which partitions,
// and which of them lists what. Most of it exists because many brokers may share one address, behind a load balancer,
// or because a broker stands in for those of other zones. Start with Directory.Nodes.
package brokers

import (
	"hash/fnv"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// Directory knows the address at which each client finds each broker.
type Directory struct {
	member *cluster.Member
	// advertisedPorts says, for each listener, how many consecutive ports of its address reach the cluster.
	advertisedPorts []int
	// sharedAddresses holds, in lower case, each address that several brokers have been seen to advertise.
	sharedAddresses sync.Map
	fanOuts         *fanOutDetector
}

// NewDirectory returns the directory of one broker. A listener that advertisedPorts leaves out has one port.
func NewDirectory(member *cluster.Member, advertisedPorts []int) *Directory {
	return &Directory{member: member, advertisedPorts: advertisedPorts, fanOuts: newFanOutDetector()}
}

// Node is a broker as one client knows it.
type Node struct {
	Session model.SessionID
	ID      int32
	Host    string
	Port    int32

	// reached is the broker whose address it is listed at: itself, or its stand-in.
	broker, reached *model.Broker
}

// Rack returns the broker's own zone, or nil if it has none.
func (n Node) Rack() *string {
	if n.broker.Zone == "" {
		return nil
	}
	return &n.broker.Zone
}

// Nodes returns the brokers that the client can reach, in the order of their ids. If its client id names a zone, the
// brokers of other zones have the addresses of their stand-ins there.
func (d *Directory) Nodes(view *cluster.View, c *api.Client) []Node {
	var nodes []Node
	addresses := map[int32]string{}
	seen := map[string]bool{}
	for i := range view.Brokers {
		b := &view.Brokers[i]
		if address := d.addressOf(b, c); address != "" {
			folded := strings.ToLower(address)
			if seen[folded] {
				d.sharedAddresses.Store(folded, true)
			}
			seen[folded], addresses[b.NodeID] = true, address
			nodes = append(nodes, Node{Session: b.Session, ID: b.NodeID, broker: b, reached: b})
		}
	}
	inZone := standIns(nodes, knownZone(view, c.Claims().Zone))
	for i := range nodes {
		n := &nodes[i]
		if standIn := inZone[n.ID]; standIn != nil && d.listAtStandIn(n, standIn, addresses[standIn.NodeID], c) {
			continue
		}
		if shared := d.listAt(n, addresses[n.ID], c); !shared && len(inZone) > 0 {
			// The other spellings are for the nodes that it stands in for.
			n.Host = strings.ToLower(n.Host)
		}
	}
	return nodes
}

// listAt gives a node an address, and reports whether several brokers advertise that.
func (d *Directory) listAt(n *Node, address string, c *api.Client) (shared bool) {
	// The broker checked its addresses before it advertised them.
	host, portText, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(portText)
	n.Host, n.Port = host, int32(port)
	if _, shared = d.sharedAddresses.Load(strings.ToLower(address)); shared {
		ports := int32(1)
		if c.Listener < len(d.advertisedPorts) {
			ports = int32(d.advertisedPorts[c.Listener])
		}
		// Each node gets a port of its own. When those run out, it also gets a letter case of its own.
		n.Host, _ = spellName(host, (n.ID-1)/ports)
		n.Port += (n.ID - 1) % ports
	}
	return shared
}

// listAtStandIn gives a node the address of its stand-in. It reports false if the client would then take the two for
// one, and stall. Such a client is better off across zones.
func (d *Directory) listAtStandIn(n *Node, standIn *model.Broker, address string, c *api.Client) (listed bool) {
	distinct := d.listAt(n, address, c)
	switch ip, notIP := netip.ParseAddr(n.Host); {
	case distinct:
	case notIP != nil:
		n.Host, distinct = spellName(n.Host, n.ID)
	case c.Habits.MergesBrokers && !strings.Contains(standIn.Settings.Protocols[d.ListenerOf(standIn, c)], "SSL"):
		// Under TLS, another spelling would not match the address in the certificate.
		n.Host, distinct = spellIP(ip, n.ID)
	}
	if listed = distinct || !c.Habits.MergesBrokers; listed {
		n.reached = standIn
	}
	return listed
}

// sharesAddress reports whether b is at the address that the client connected to. This broker always is.
func (d *Directory) sharesAddress(view *cluster.View, c *api.Client, b *model.Broker) bool {
	used := d.addressOf(view.Broker(d.member.ID()), c)
	return slices.ContainsFunc(b.Addresses, func(address string) bool { return strings.EqualFold(address, used) })
}

// WithID returns the broker with that node id, or nil if the view has none.
func WithID(view *cluster.View, nodeID int32) *model.Broker {
	for i := range view.Brokers {
		if view.Brokers[i].NodeID == nodeID {
			return &view.Brokers[i]
		}
	}
	return nil
}

// NodeOf returns the node of a session, if it is among nodes.
func NodeOf(nodes []Node, session model.SessionID) (Node, bool) {
	for _, n := range nodes {
		if n.Session == session {
			return n, true
		}
	}
	return Node{}, false
}

// TransactionCoordinator returns the broker that clients are sent to for a transactional id, or nil if none is alive.
// Any broker could serve it. The id is hashed with each node id, so that it moves only when its own broker comes or
// goes.
func TransactionCoordinator(view *cluster.View, key string) *model.Broker {
	hash := fnv.New64a()
	hash.Write([]byte(key))
	var best *model.Broker
	var bestScore uint64
	for i, b := range view.Brokers {
		if b.Lapsed {
			continue
		}
		score := rand.NewPCG(hash.Sum64(), uint64(b.NodeID)).Uint64() | 1
		if b.Draining {
			score = 0 // It is chosen only if no other is left.
		}
		if best == nil || score > bestScore {
			best, bestScore = &view.Brokers[i], score
		}
	}
	return best
}
