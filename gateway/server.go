// Package gateway is the Kafka protocol's server. This package has the server and its connections: conn.go is where to
// start reading. The rest is in the packages below it:
//
//   - api says what a handler is, and the packages under it have the handlers, with a file for each API.
//   - auth has logins and ACL checks.
//   - brokers says how clients see the brokers, and forward passes requests between them.
//   - coordinator, group and transactions coordinate consumer groups and transactions.
//   - inspect is the read-only client that the web console uses.
//   - limit, mempool and quota keep one client from harming the others.
//   - plans is how a broker asks a leader in another zone where a consumer's next batches are.
//   - relay takes produced batches to their leaders in other zones.
//   - wire reads and writes frames.
//
// No other part of the broker knows Kafka's request types and error codes.
package gateway

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/api/records"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/forward"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/relay"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// Settings are the operator's choices that clients can notice.
type Settings struct {
	AutoCreateTopics  bool
	DefaultPartitions int
	// DefaultRetentionMs is the retention.ms of a topic that is created without one.
	DefaultRetentionMs int64

	// AdvertisedPorts says, for each listener, how many consecutive ports of its advertised address reach
	// the cluster. Brokers that share the address are listed on different ones. Empty means one each.
	AdvertisedPorts []int

	LoginTimeout, FrameTimeout, IdleTimeout time.Duration
	// ZoneCheckInterval is how often a connection from another zone is checked for whether its client has a broker
	// nearer by. It is closed if two checks in a row say so.
	ZoneCheckInterval time.Duration
}

// Config is what a Server needs. It gives each of its parts only what that part uses.
type Config struct {
	Settings
	Security     auth.Settings
	Identity     model.Identity
	Member       *cluster.Member
	Admin        *cluster.Admin
	Log          *tiering.Log
	Groups       *coordinator.Coordinator
	Transactions *transactions.Coordinator
	Logger       *slog.Logger
	Metrics      *metrics.Set

	ConsoleLoginStore metadata.ConsoleLoginStore
	RetentionStore    metadata.RetentionStore
	StatisticsStore   metadata.StatisticsStore
	TransactionStore  metadata.TransactionStore
}

// Server serves the connections of one session.
type Server struct {
	config        Config
	endpoints     map[int16]endpoint
	authenticator *auth.Authenticator
	authorizer    *auth.Authorizer
	audit         *auth.AuditLog
	peers         *forward.Peers
	records       *records.Handlers
	relayed       *relay.Server
	pools         *mempool.Pools
	limitLog      *limit.Log

	// accepted counts the connections that have arrived.
	accepted atomic.Int64
	// draining ends when Drain is called.
	draining context.Context
	drain    context.CancelFunc
}

// NewServer returns a server with no connections.
func NewServer(config Config) *Server {
	member, security, secret := config.Member, config.Security, config.Identity.PeerSecret
	policy := func() *access.Policy { return member.View().Access }
	audit := auth.NewAuditLog(config.Logger, config.Metrics.Clients)
	directory := brokers.NewDirectory(member, config.AdvertisedPorts)
	s := &Server{
		config:        config,
		endpoints:     map[int16]endpoint{},
		authenticator: auth.NewAuthenticator(security, policy, secret, audit),
		authorizer: &auth.Authorizer{
			Enabled: security.ACLs, SuperUsers: security.SuperUsers, Policy: policy, Audit: audit,
		},
		audit: audit,
		peers: forward.NewPeers(forward.Config{
			Member: member, Brokers: directory, Secret: secret, TLS: security.PeerTLS, Logger: config.Logger,
			CrossZone: config.Metrics.CrossZone,
		}),
		pools:    mempool.NewPools(),
		limitLog: limit.NewLog(config.Logger, config.Metrics.Clients.LimitHit),
	}
	s.draining, s.drain = context.WithCancel(context.Background())
	for _, a := range s.newAPIs(directory) {
		s.endpoints[a.Key.Int16()] = endpoint{API: a, counters: config.Metrics.Requests.Of(wire.NameOf(a.Key))}
	}
	return s
}

// ServeClient serves a connection to the listener at that position, until it closes, the server drains, or ctx ends.
func (s *Server) ServeClient(ctx context.Context, socket net.Conn, listener int) {
	client := &api.Client{Listener: listener}
	client.Host, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	if socket = s.authenticator.Admit(ctx, socket, listener, &client.Login); socket != nil {
		s.serve(ctx, socket, client)
	}
}

// ServePeer is ServeClient for a connection to the peer listener, on which another broker forwards a client's requests
// or tells of transactions. If the other broker only wants to watch this one, ServePeer returns true at once, and the
// caller must keep the connection open.
func (s *Server) ServePeer(ctx context.Context, socket net.Conn) (watching bool) {
	stream, hello := s.peers.Accept(ctx, socket)
	switch {
	case stream == nil:
	case hello.Purpose == "":
		s.serve(ctx, stream, hello.Client())
	case hello.Purpose == forward.PurposeProduce:
		s.relayed.Serve(ctx, stream)
	case hello.Purpose == forward.PurposePlans:
		s.servePlans(ctx, stream, hello.Client())
	case hello.Purpose == forward.PurposeTransactions:
		defer context.AfterFunc(s.draining, func() { _ = socket.Close() })()
		s.config.Transactions.ServeNotices(ctx, stream)
	}
	return hello.Purpose == forward.PurposeWatch
}

// WatchPeers keeps a standing connection to each other broker, and fences those that die, until ctx ends.
func (s *Server) WatchPeers(ctx context.Context) error {
	s.config.Member.WatchPeers(ctx, func(ctx context.Context, to *model.Broker) (net.Conn, error) {
		return s.peers.Dial(ctx, to, forward.PurposeWatch)
	})
	return nil
}

// CoordinateTransactions runs the transaction coordinator, with a way to reach the other brokers, until ctx ends.
func (s *Server) CoordinateTransactions(ctx context.Context) error {
	s.config.Transactions.Run(ctx, func(ctx context.Context, to *model.Broker) (net.Conn, error) {
		return s.peers.Dial(ctx, to, forward.PurposeTransactions)
	})
	return nil
}

// EndDeletedUsers closes the connections of each user that is deleted, until ctx ends.
func (s *Server) EndDeletedUsers(ctx context.Context) error {
	var last *access.Policy
	for {
		view, changed := s.config.Member.Watch()
		if view.Access != last {
			last = view.Access
			s.authenticator.CloseDeletedUsers()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// Drain makes each connection answer the requests that it has read, and close.
func (s *Server) Drain() { s.drain() }

func (s *Server) isDraining() bool { return s.draining.Err() != nil }
