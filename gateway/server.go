// Package gateway speaks the Kafka protocol: connections, and one file for each
// API. It is the only package that knows request types and error codes.
//
// A handler reports a refusal in its response. An error from a handler closes
// the connection.
package gateway

import (
	"context"
	"encoding/base64"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/login"
	"github.com/varvelog/varve/gateway/quota"
	"github.com/varvelog/varve/gateway/round"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// Config is what a Server needs.
type Config struct {
	Settings
	Security     Security
	Identity     model.Identity
	Member       *cluster.Member
	Admin        *cluster.Admin
	Log          *tiering.Log
	Groups       *coordinator.Coordinator
	Transactions *transactions.Coordinator
	Logger       *slog.Logger
	Metrics      *metrics.Set
}

// Server serves the connections of one session.
type Server struct {
	settings     Settings
	security     Security
	logins       *login.Authenticator
	identity     model.Identity
	clusterID    string
	member       *cluster.Member
	admin        *cluster.Admin
	log          *tiering.Log
	groups       *coordinator.Coordinator
	transactions *transactions.Coordinator
	logger       *slog.Logger
	counters     *metrics.Clients
	apis         map[int16]*api

	rooms       rooms
	limitLog    *limit.Log
	idleFetches limit.IdleFetches
	// produced and fetched are the accounts of quotas.
	produced, fetched *quota.Throttle
	// sharedAddresses are those that several brokers have been seen to advertise.
	sharedAddresses sync.Map
	// unreachable holds when each peer last could not be dialled.
	unreachable *lru.Cache[model.SessionID, time.Time]
	// deletedAt holds when this broker deleted each topic that nobody has asked for since.
	deletedAt *lru.Cache[string, time.Time]

	// users finds the connections of a user who is deleted.
	users userConnections

	// auditRate thins out the log of failed logins and denials.
	auditRate    *rate.Limiter
	auditOmitted atomic.Int64

	// accepted counts the connections that have arrived.
	accepted atomic.Int64
	// rounds makes lists add up behind one address.
	rounds *round.Keeper

	// draining ends when Drain is called.
	draining context.Context
	drain    context.CancelFunc
}

// NewServer returns a server with no connections.
func NewServer(config Config) *Server {
	s := &Server{
		settings:  config.Settings,
		security:  config.Security,
		auditRate: rate.NewLimiter(auditLinesPerSecond, 10*auditLinesPerSecond),
		identity:  config.Identity,
		clusterID: base64.RawURLEncoding.EncodeToString(config.Identity.ClusterID[:]),
		member:    config.Member, admin: config.Admin,
		log:          config.Log,
		groups:       config.Groups,
		transactions: config.Transactions,
		logger:       config.Logger,
		counters:     config.Metrics.Clients,
		apis:         map[int16]*api{},
		rooms:        newRooms(),
		idleFetches:  limit.NewIdleFetches(runtime.GOMAXPROCS(0)),
		limitLog:     limit.NewLog(config.Logger, config.Metrics.Clients.LimitHit),
		produced:     quota.NewThrottle(),
		fetched:      quota.NewThrottle(),
		rounds:       round.NewKeeper(),
	}
	s.unreachable, _ = lru.New[model.SessionID, time.Time](256) // The only error is for a size below 1.
	s.deletedAt, _ = lru.New[string, time.Time](rememberedDeletions)
	s.draining, s.drain = context.WithCancel(context.Background())
	s.logins = login.New(s.policy, s.identity.PeerSecret, s.security.Tokens)
	guards := guards()
	for _, a := range allAPIs() {
		if s.security.ACLs {
			s.enforce(a, guards[a.key])
		}
		if a.beforeLogin || slices.Contains(briefAPIs, a.key) {
			a.maxBytes = briefFrameBytes
		}
		a.counters = config.Metrics.Requests.Of(a.key.Name())
		s.apis[a.key.Int16()] = a
	}
	return s
}

// Drain makes each connection answer what it has read, and close.
func (s *Server) Drain() { s.drain() }
