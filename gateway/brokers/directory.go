// Package brokers says how clients see the brokers of the cluster: at which addresses, as replicas of which partitions,
// and which of them lists what. Most of it exists because many brokers may share one address, behind a load balancer.
// Start with Directory.Nodes.
package brokers

import (
	"hash/fnv"
	"math/rand/v2"
	"net"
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

// Node is a broker as the clients of one listener know it.
type Node struct {
	Session model.SessionID
	ID      int32
	Host    string
	Port    int32
}

// Nodes returns the brokers that the client can reach, in the order of their ids.
func (d *Directory) Nodes(view *cluster.View, c *api.Client) []Node {
	var nodes []Node
	var addresses []string
	seen := map[string]bool{}
	for i, b := range view.Brokers {
		if address := d.addressOf(&view.Brokers[i], c); address != "" {
			folded := strings.ToLower(address)
			if seen[folded] {
				d.sharedAddresses.Store(folded, true)
			}
			seen[folded] = true
			nodes = append(nodes, Node{Session: b.Session, ID: b.NodeID})
			addresses = append(addresses, address)
		}
	}
	ports := int32(1)
	if c.Listener < len(d.advertisedPorts) {
		ports = int32(d.advertisedPorts[c.Listener])
	}
	for i, address := range addresses {
		// The broker checked its addresses before it advertised them.
		host, portText, _ := net.SplitHostPort(address)
		port, _ := strconv.Atoi(portText)
		n := &nodes[i]
		n.Host, n.Port = host, int32(port)
		if _, shared := d.sharedAddresses.Load(strings.ToLower(address)); shared {
			// Each node gets a port of its own. When those run out, it also gets a letter case of its own.
			n.Host = spellFor(host, (n.ID-1)/ports+1)
			n.Port += (n.ID - 1) % ports
		}
	}
	return nodes
}

// SharesAddress reports whether b is at the address that the client connected to. This broker always is.
func (d *Directory) SharesAddress(view *cluster.View, c *api.Client, b *model.Broker) bool {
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

// spellFor gives each node its own letter case of a host name that they share. DNS ignores the case, and librdkafka
// needs the difference: it merges brokers whose addresses are equal strings, and then stalls.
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
