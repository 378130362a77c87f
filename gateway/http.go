package gateway

import (
	"cmp"
	"context"
	"encoding/base64"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/inspect"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// This file has what the broker's HTTP listener needs from the gateway, for the web console and the metrics.

// ClusterID returns the cluster's id as Kafka's clients see it.
func (s *Server) ClusterID() string {
	return base64.RawURLEncoding.EncodeToString(s.config.Identity.ClusterID[:])
}

// Tickets returns what logs users in to the console.
func (s *Server) Tickets() *auth.Tickets {
	return &auth.Tickets{Authenticator: s.authenticator, Member: s.config.Member, Store: s.config.ConsoleLoginStore}
}

// Inspect returns a read-only client that acts as the principal, coming from the IP address host.
func (s *Server) Inspect(ctx context.Context, principal, host string) (*inspect.Client, error) {
	return inspect.NewClient(ctx, inspect.Config{
		Login:      auth.Login{Principal: principal, Host: host},
		Member:     s.config.Member,
		Authorizer: s.authorizer,
		Groups:     s.config.Groups,
		Statistics: s.config.StatisticsStore,
		Send:       s.send,
	})
}

// send has a broker serve one request that comes from no connection. If that is this broker, the API is called
// directly.
func (s *Server) send(ctx context.Context, to *model.Broker, call *api.Call, req kmsg.Request) (kmsg.Response, error) {
	if to.Session != s.config.Member.ID() {
		return s.peers.Request(ctx, to, call, req)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.attach(call.Client, cancel)
	defer call.Memory.ReleaseAll()
	if _, err := call.Memory.Add(ctx, s.pools.Requests, mempool.RequestBytes); err != nil {
		return nil, err
	}
	e, began := s.endpoints[req.Key()], time.Now()
	reply, err := e.Start(ctx, s.authorizer, call, req)(ctx)
	e.count(ctx, call, began, err)
	if reply.Written != nil {
		defer reply.Written()
	}
	// A Fetch whose context has ended answers with no records, which must not be taken for the end of the log.
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	return wire.ReadResponse(&reply.Buffers, req, api.MaxResponseBytes)
}

// NamesFor returns the labels for a scrape of the metrics from the IP address host. A scrape has no login, so it is
// told only the names that an anonymous client at that address may describe.
func (s *Server) NamesFor(host string) metrics.Names {
	acl := s.authorizer.For(&auth.Login{Principal: access.Anonymous, Host: host}, kmsg.Metadata)
	return auth.MetricNames{ACL: acl, Secret: s.config.Identity.PeerSecret}
}
