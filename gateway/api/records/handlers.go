// Package records serves the APIs that a partition's leader answers, of which Produce and Fetch are the main ones.
// handlers.go lists them, and each has a file of its own.
package records

import (
	"runtime"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/forward"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/quota"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/tiering"
)

// Config is what these APIs use.
type Config struct {
	Member       *cluster.Member
	Admin        *cluster.Admin
	Log          *tiering.Log
	Transactions *transactions.Coordinator
	Retention    metadata.RetentionStore
	Brokers      *brokers.Directory
	Peers        *forward.Peers
	Pools        *mempool.Pools
}

// Handlers serves the APIs.
type Handlers struct {
	Config
	// produced and fetched count bytes against the clients' quotas.
	produced, fetched *quota.Throttle
	idleFetches       quota.IdleFetches
}

// New returns the handlers.
func New(config Config) *Handlers {
	return &Handlers{
		Config:      config,
		produced:    quota.NewThrottle(),
		fetched:     quota.NewThrottle(),
		idleFetches: quota.NewIdleFetches(runtime.GOMAXPROCS(0)),
	}
}

// APIs lists the APIs, each with its newest version, its authorization rule and its handler. A request is routed to the
// leader of its first partition that has a live one, since clients group partitions by leader.
func (h *Handlers) APIs() []*api.API {
	return []*api.API{
		api.NewStaged(13, authorizeProduce, h.produce, produceFraming,
			api.RouteTo(produceLeader), api.KeepIf(h.keepsProduce)),
		api.NewStaged(18, authorizeFetch, h.startFetch, api.RouteTo(h.fetchLeader)),
		api.New(11, authorizeListOffsets, h.listOffsets, routeToLeader),
		api.New(4, authorizeOffsetForLeaderEpoch, h.offsetForLeaderEpoch, routeToLeader),
		api.New(2, authorizeDeleteRecords, h.deleteRecords, routeToLeader),
		api.New(0, authorizeDescribeProducers, h.describeProducers, routeToLeader),
		api.NewStaged(0, authorizeImportAppend, h.importAppend, api.RouteTo(importLeader), importFraming),
	}
}
