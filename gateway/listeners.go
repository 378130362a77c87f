package gateway

import (
	"net"
	"slices"
	"strings"

	"github.com/varvelog/varve/metadata/model"
)

// addressOf returns the address at which the client finds a broker, or "" if
// that broker has no listener of the kind that the client used.
func (s *Server) addressOf(b *model.Broker, c *client) string {
	if position := s.listenerOf(b, c); position >= 0 {
		return b.Addresses[position]
	}
	return ""
}

// listenerOf returns the position that the client's listener has at a broker, or -1.
func (s *Server) listenerOf(b *model.Broker, c *client) int {
	return pairListener(s.member.View().Broker(s.member.ID()), b, c.listener)
}

// pairListener returns which listener of theirs does the job of mine at a
// position, or -1. The lists differ while listeners are added, moved or removed
// one broker at a time. So listeners pair by a shared address, then by protocol
// and port, and then in order among those of one protocol.
func pairListener(mine, theirs *model.Broker, position int) int {
	if position < 0 || position >= len(mine.Addresses) {
		return -1
	}
	if mine.Session == theirs.Session {
		return position
	}
	sameProtocol := func(i, j int) bool {
		// A broker of the first release does not say what its listeners speak.
		return mine.Settings == nil || theirs.Settings == nil || mine.Settings.Protocols[i] == theirs.Settings.Protocols[j]
	}
	myPorts, theirPorts := portsOf(mine), portsOf(theirs)
	// Brokers that each have ports of their own may have one in common by chance.
	portsAgree := containsAll(myPorts, theirPorts) || containsAll(theirPorts, myPorts)

	pairs := slices.Repeat([]int{-1}, len(mine.Addresses))
	for _, alike := range []func(i, j int) bool{
		func(i, j int) bool { return strings.EqualFold(mine.Addresses[i], theirs.Addresses[j]) },
		func(i, j int) bool { return portsAgree && myPorts[i] == theirPorts[j] && sameProtocol(i, j) },
		sameProtocol,
	} {
		for i := range mine.Addresses {
			for j := range theirs.Addresses {
				if pairs[i] < 0 && !slices.Contains(pairs, j) && alike(i, j) {
					pairs[i] = j
				}
			}
		}
	}
	return pairs[position]
}

func portsOf(b *model.Broker) []string {
	ports := make([]string, len(b.Addresses))
	for i, address := range b.Addresses {
		// The broker checked its addresses before it advertised them.
		_, ports[i], _ = net.SplitHostPort(address)
	}
	return ports
}

func containsAll(list, items []string) bool {
	return !slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(list, item) })
}

// speaksTLS reports whether a broker's peer listener does. The listening end
// decides, so that --peer-tls can be changed one broker at a time.
func (s *Server) speaksTLS(b *model.Broker) bool {
	if b.Settings == nil {
		return s.security.PeerTLS != nil
	}
	return b.Settings.PeerTLS
}
