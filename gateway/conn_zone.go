package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/metadata/model"
)

// This file is about clients that name another zone than this broker's.

var errWrongZone = errors.New("the client has a broker in its own zone")

// noteZone reads what a request says of its client's zone, and reports whether that differs from this broker's.
func (c *connection) noteZone(clientID string, req kmsg.Request) (differs bool) {
	c.client.NoteClientID(clientID)
	if fetch, ok := req.(*kmsg.FetchRequest); ok {
		c.client.NoteRack(fetch.Rack)
	}
	if claims := c.client.Claims(); c.client.Forwarded || claims.Zone == "" && claims.Rack == "" {
		return false
	}
	peers := c.server.peers
	return model.DifferentZones(peers.Brokers.Zone(), brokers.ZoneOf(peers.Member.View(), c.client))
}

// countAcrossZones counts a request of that size, and returns a finisher that counts its response too.
func (c *connection) countAcrossZones(requestBytes int, finish api.Finisher) api.Finisher {
	counts, client := c.server.config.Metrics.CrossZone, c.server.peers.ZoneClient(c.client)
	counts.Count(metrics.ToClient, client, 0, int64(requestBytes))
	return func(ctx context.Context) (api.Reply, error) {
		reply, err := finish(ctx)
		var size int64
		for _, b := range reply.Buffers {
			size += int64(len(b))
		}
		if reply.Relay != nil {
			size += reply.Relay.N
		}
		counts.Count(metrics.ToClient, client, size, 0)
		return reply, err
	}
}

// overstays reports whether the connection should be closed in place of serving req, because Metadata has for a while
// given the client an address in its own zone for this broker. Such a client came while its zone had no broker, and
// Java's would never go back: it looks at a node's address only when it has no connection to it.
func (c *connection) overstays(req kmsg.Request) bool {
	produce, _ := req.(*kmsg.ProduceRequest)
	// A client would not know to repeat a request with acks=0.
	if mayRefuse := req.Key() == kmsg.Fetch.Int16() || produce != nil && produce.Acks != 0; !mayRefuse {
		return false
	}
	if time.Since(c.zoneCheckedAt) < c.server.config.ZoneCheckInterval {
		return false
	}
	peers, before := c.server.peers, c.listedElsewhere
	c.zoneCheckedAt, c.listedElsewhere = time.Now(), peers.Brokers.ListedElsewhere(peers.Member.View(), c.client)
	return before && c.listedElsewhere
}

// sendAway starts no more requests, and returns a finisher that closes the connection once the earlier ones have their
// answers. So the client repeats only requests that have had no effect.
func (c *connection) sendAway() api.Finisher {
	c.exclusive = make(chan struct{})
	return func(context.Context) (api.Reply, error) { return api.Reply{}, errWrongZone }
}
