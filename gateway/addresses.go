package gateway

import (
	"net"
	"strconv"
	"strings"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
)

// node is a broker as one listener's clients know it.
type node struct {
	session metadata.SessionID
	id      int32
	host    string
	port    int32
}

// nodes returns the brokers that the client can reach, by node id.
func (s *Server) nodes(view *cluster.View, c *client) []node {
	var reachable []metadata.Broker
	seen := map[string]bool{}
	for _, b := range view.Brokers {
		if c.listener < len(b.Addresses) {
			address := strings.ToLower(b.Addresses[c.listener])
			if seen[address] {
				s.sharedAddresses.Store(address, true)
			}
			reachable, seen[address] = append(reachable, b), true
		}
	}
	nodes := make([]node, len(reachable))
	for i, b := range reachable {
		// The broker checked its addresses before it advertised them.
		host, portText, _ := net.SplitHostPort(b.Addresses[c.listener])
		port, _ := strconv.Atoi(portText)
		if _, shared := s.sharedAddresses.Load(strings.ToLower(b.Addresses[c.listener])); shared {
			host = spellFor(host, b.NodeID)
		}
		nodes[i] = node{session: b.Session, id: b.NodeID, host: host, port: int32(port)}
	}
	return nodes
}

// sharesAddress reports whether b is at the address that the client used. This broker always is.
func (s *Server) sharesAddress(view *cluster.View, c *client, b *metadata.Broker) bool {
	self := view.Broker(s.member.ID())
	return c.listener < len(b.Addresses) && strings.EqualFold(b.Addresses[c.listener], self.Addresses[c.listener])
}

// brokerWithID returns nil if the view has no such node.
func brokerWithID(view *cluster.View, nodeID int32) *metadata.Broker {
	for i := range view.Brokers {
		if view.Brokers[i].NodeID == nodeID {
			return &view.Brokers[i]
		}
	}
	return nil
}

// nodeOf returns the node of a session, if it is among nodes.
func nodeOf(nodes []node, session metadata.SessionID) (node, bool) {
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
