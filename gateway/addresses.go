package gateway

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// node is a broker as one listener's clients know it.
type node struct {
	session model.SessionID
	id      int32
	host    string
	port    int32
}

// nodes returns the brokers that the client can reach, by node id.
func (s *Server) nodes(view *cluster.View, c *client) []node {
	var nodes []node
	var addresses []string
	seen := map[string]bool{}
	for i, b := range view.Brokers {
		if address := s.addressOf(&view.Brokers[i], c); address != "" {
			folded := strings.ToLower(address)
			if seen[folded] {
				s.sharedAddresses.Store(folded, true)
			}
			seen[folded] = true
			nodes, addresses = append(nodes, node{session: b.Session, id: b.NodeID}), append(addresses, address)
		}
	}
	for i, address := range addresses {
		// The broker checked its addresses before it advertised them.
		host, portText, _ := net.SplitHostPort(address)
		port, _ := strconv.Atoi(portText)
		n := &nodes[i]
		n.host, n.port = host, int32(port)
		if _, shared := s.sharedAddresses.Load(strings.ToLower(address)); shared {
			// Each node gets its own port, and only when those run out its own letter case.
			ports := s.advertisedPorts(c)
			n.host, n.port = spellFor(host, (n.id-1)/ports+1), n.port+(n.id-1)%ports
		}
	}
	return nodes
}

// advertisedPorts returns how many consecutive ports lead to the listener that the client used.
func (s *Server) advertisedPorts(c *client) int32 {
	if c.listener < len(s.settings.AdvertisedPorts) {
		return int32(s.settings.AdvertisedPorts[c.listener])
	}
	return 1
}

// sharesAddress reports whether b is at the address that the client used. This broker always is.
func (s *Server) sharesAddress(view *cluster.View, c *client, b *model.Broker) bool {
	used := s.addressOf(view.Broker(s.member.ID()), c)
	return slices.ContainsFunc(b.Addresses, func(address string) bool { return strings.EqualFold(address, used) })
}

// brokerWithID returns nil if the view has no such node.
func brokerWithID(view *cluster.View, nodeID int32) *model.Broker {
	for i := range view.Brokers {
		if view.Brokers[i].NodeID == nodeID {
			return &view.Brokers[i]
		}
	}
	return nil
}

// nodeOf returns the node of a session, if it is among nodes.
func nodeOf(nodes []node, session model.SessionID) (node, bool) {
	for _, n := range nodes {
		if n.session == session {
			return n, true
		}
	}
	return node{id: -1, port: -1}, false
}

// spellFor gives each node its own letter case of a host name that they share.
// librdkafka merges brokers whose addresses are equal strings, and then stalls.
func spellFor(host string, nodeID int32) string {
	letters, pattern := []byte(strings.ToLower(host)), nodeID-1
	for i, letter := range letters {
		if letter >= 'a' && letter <= 'z' {
			if pattern&1 == 1 {
				letters[i] -= 'a' - 'A'
			}
			pattern >>= 1
		}
	}
	return string(letters)
}
