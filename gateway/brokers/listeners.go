package brokers

import (
	"net"
	"slices"
	"strings"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/model"
)

// addressOf returns the address at which the client finds a broker, or "" if that broker has no listener of the kind
// that the client used.
func (d *Directory) addressOf(b *model.Broker, c *api.Client) string {
	if position := d.ListenerOf(b, c); position >= 0 {
		return b.Addresses[position]
	}
	return ""
}

// ListenerOf returns the position of the listener at b that matches the one that the client used, or -1.
func (d *Directory) ListenerOf(b *model.Broker, c *api.Client) int {
	return pairListener(d.member.View().Broker(d.member.ID()), b, c.Listener)
}

// pairListener returns which of their listeners does the same job as mine at that position, or -1. Two brokers have
// different lists while listeners are added, moved or removed one broker at a time. So listeners are paired first by a
// shared address, then by protocol and port, and last in order among those of one protocol.
func pairListener(mine, theirs *model.Broker, position int) int {
	if position < 0 || position >= len(mine.Addresses) {
		return -1
	}
	if mine.Session == theirs.Session {
		return position
	}
	sameProtocol := func(i, j int) bool {
		// A broker of the first release does not say what its listeners speak.
		return mine.Settings == nil || theirs.Settings == nil ||
			mine.Settings.Protocols[i] == theirs.Settings.Protocols[j]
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
