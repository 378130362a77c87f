package metrics

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

// maxZoneClients bounds the clients whose bytes are counted apart. When it is reached, the lighter half are forgotten.
const maxZoneClients = 1024

// Link says who is at the other end of a connection that crosses zones.
type Link int

// These are the links.
const (
	// ToBroker is a stream that this broker opened to a broker in another zone.
	ToBroker Link = iota
	// ToClient is the connection of a client that names another zone than this broker's.
	ToClient
)

// ZoneClient tells apart the clients whose bytes cross zones. The zero value is the brokers' own traffic.
type ZoneClient struct{ ClientID, Principal, Host, Zone string }

// ZoneClientBytes is what one client has made cross zones, in both directions.
type ZoneClientBytes struct {
	ZoneClient
	BetweenBrokers, ToBrokers int64
}

// CrossZone counts the bytes that cross zones. It also counts them by client, for the console: client ids are too many
// to be labels.
type CrossZone struct {
	sent, received [2]atomic.Int64

	mu      sync.Mutex
	clients map[ZoneClient]*ZoneClientBytes
}

func newCrossZone(s section) *CrossZone {
	z := &CrossZone{clients: map[ZoneClient]*ZoneClientBytes{}}
	bytes := s.sampledCounter("varve_cross_zone_bytes_total",
		"Bytes that this broker sent to or received from another zone. The peer is broker for the streams that it "+
			"opened to other brokers, or client for clients that name another zone. So a sum over the brokers counts "+
			"each byte once.", "peer", "direction")
	s.set.registry.MustRegister(sampler(func(emit emitter) {
		for link, peer := range map[Link]string{ToBroker: "broker", ToClient: "client"} {
			emit(bytes, float64(z.sent[link].Load()), peer, "sent")
			emit(bytes, float64(z.received[link].Load()), peer, "received")
		}
	}))
	return z
}

// Count counts bytes that have crossed zones for a client.
func (z *CrossZone) Count(link Link, client ZoneClient, sent, received int64) {
	z.sent[link].Add(sent)
	z.received[link].Add(received)
	if client == (ZoneClient{}) || sent+received == 0 {
		return
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	counted := z.clients[client]
	if counted == nil {
		if len(z.clients) == maxZoneClients {
			for _, light := range z.heaviestFirst()[maxZoneClients/2:] {
				delete(z.clients, light.ZoneClient)
			}
		}
		counted = &ZoneClientBytes{ZoneClient: client}
		z.clients[client] = counted
	}
	if link == ToBroker {
		counted.BetweenBrokers += sent + received
	} else {
		counted.ToBrokers += sent + received
	}
}

// Heaviest returns the clients with the most bytes, at most that many. With restart, counting by client begins afresh.
func (z *CrossZone) Heaviest(most int, restart bool) []ZoneClientBytes {
	z.mu.Lock()
	defer z.mu.Unlock()
	clients := z.heaviestFirst()
	if restart {
		clear(z.clients)
	}
	return clients[:min(most, len(clients))]
}

func (z *CrossZone) heaviestFirst() []ZoneClientBytes {
	clients := make([]ZoneClientBytes, 0, len(z.clients))
	for _, counted := range z.clients {
		clients = append(clients, *counted)
	}
	slices.SortFunc(clients, func(a, b ZoneClientBytes) int {
		return cmp.Compare(b.BetweenBrokers+b.ToBrokers, a.BetweenBrokers+a.ToBrokers)
	})
	return clients
}

func (z *CrossZone) total(link Link) int64 { return z.sent[link].Load() + z.received[link].Load() }
