package brokers

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// In each zone, every broker of the other zones has a stand-in: a broker that takes its requests from the clients
// there. A client that names its zone in its client id is given the stand-ins' addresses, and a consumer that names it
// as its rack is sent to the stand-in as to a preferred replica.

// Zone returns this broker's zone, or "" if it has none.
func (d *Directory) Zone() string { return d.member.View().Broker(d.member.ID()).Zone }

// CrossesZones reports whether a client's request for that leader would cross zones if it were passed on whole: this
// broker and the leader both have zones, and they differ. The bytes of its records then stay here, and go to or come
// from the bucket. A request that another broker has passed on is served here or nowhere, so it crosses nothing.
func (d *Directory) CrossesZones(c *api.Client, leader *model.Broker) bool {
	return !c.Forwarded && leader != nil && model.DifferentZones(d.Zone(), leader.Zone)
}

// StandsIn reports whether the client may have come here to reach b, and so whether this broker takes its requests for
// b. That does not depend on who b's stand-in is at present, because a client keeps its connections when that changes.
func (d *Directory) StandsIn(view *cluster.View, c *api.Client, b *model.Broker) bool {
	zone := d.Zone()
	return model.SameZone(zone, knownZone(view, c.Claims().Zone)) ||
		model.DifferentZones(zone, b.Zone) && model.SameZone(zone, ZoneOf(view, c)) ||
		d.sharesAddress(view, c, b)
}

// ZoneOf returns the zone that a client says it is in, or "". A zone that its client id names comes before its rack,
// unless no broker is in that zone.
func ZoneOf(view *cluster.View, c *api.Client) string {
	claims := c.Claims()
	return cmp.Or(knownZone(view, claims.Zone), claims.Rack, claims.Zone)
}

// knownZone returns the longest of the brokers' zones with which the claim begins, or "". The name must end at
// punctuation, so that zone-10 is not taken for zone-1.
func knownZone(view *cluster.View, claim string) (zone string) {
	for i := range view.Brokers {
		name := view.Brokers[i].Zone
		if len(name) > len(zone) && len(name) <= len(claim) && strings.EqualFold(name, claim[:len(name)]) &&
			(len(name) == len(claim) || strings.IndexByte("-_.", claim[len(name)]) >= 0) {
			zone = name
		}
	}
	return zone
}

// ListedElsewhere reports whether Metadata gives the client another broker's address for this one.
func (d *Directory) ListedElsewhere(view *cluster.View, c *api.Client) bool {
	self, listed := NodeOf(d.Nodes(view, c), d.member.ID())
	return listed && !d.sharesAddress(view, c, self.reached)
}

// PreferredReplica returns the node in a consumer's zone from which it should read what this broker leads (KIP-392).
// There is none if this broker is in that zone, or if the consumer could not choose between the two by their addresses.
func (d *Directory) PreferredReplica(view *cluster.View, c *api.Client) (nodeID int32, found bool) {
	zone := ZoneOf(view, c)
	if c.Forwarded || c.Claims().Rack == "" || !model.DifferentZones(d.Zone(), zone) {
		return 0, false
	}
	standIn := standIns(d.Nodes(view, c), zone)[d.member.NodeID()]
	if standIn == nil || d.sharesAddress(view, c, standIn) {
		return 0, false
	}
	return standIn.NodeID, true
}

// standIns returns the stand-in in that zone of each node in another, by node id. It is empty if the zone has no broker
// that is likely to stay. A broker with no zone has no stand-in, because its bytes would only take one more hop.
//
// Every broker works out the same answer. The two node ids are hashed, so that little changes when a broker comes or
// goes, and a broker that has its even share is passed over.
func standIns(nodes []Node, zone string) map[int32]*model.Broker {
	var inside, outside []*model.Broker
	for _, n := range nodes {
		if b := n.broker; model.DifferentZones(b.Zone, zone) {
			outside = append(outside, b)
		} else if model.SameZone(b.Zone, zone) && !b.Draining && !b.Lapsed {
			inside = append(inside, b)
		}
	}
	if len(inside) == 0 {
		return nil
	}
	share := (len(outside) + len(inside) - 1) / len(inside)
	chosen, load := map[int32]*model.Broker{}, map[int32]int{}
	for _, b := range outside {
		score := func(in *model.Broker) uint64 { return rand.NewPCG(uint64(b.NodeID), uint64(in.NodeID)).Uint64() }
		best := slices.MaxFunc(inside, func(x, y *model.Broker) int { return cmp.Compare(score(x), score(y)) })
		chosen[b.NodeID] = best
		if load[best.NodeID]++; load[best.NodeID] == share {
			inside = slices.DeleteFunc(inside, func(in *model.Broker) bool { return in == best })
		}
	}
	return chosen
}
