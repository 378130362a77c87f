package gateway

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/api/cluster"
	"github.com/varvelog/varve/gateway/api/groups"
	"github.com/varvelog/varve/gateway/api/records"
	"github.com/varvelog/varve/gateway/api/security"
	"github.com/varvelog/varve/gateway/api/topics"
	"github.com/varvelog/varve/gateway/api/transactions"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/relay"
)

// newAPIs gives the handlers of each subject what they use, and returns every API in the order of its key. That is both
// what the server dispatches on and what ApiVersions advertises. A new API is listed by its subject, not here.
func (s *Server) newAPIs(directory *brokers.Directory) []*api.API {
	c := s.config
	topicHandlers := topics.New(topics.Config{
		Member:             c.Member,
		Admin:              c.Admin,
		AutoCreateTopics:   c.AutoCreateTopics,
		DefaultPartitions:  c.DefaultPartitions,
		DefaultRetentionMs: c.DefaultRetentionMs,
	})
	clusterHandlers := &cluster.Handlers{
		Member:     c.Member,
		Brokers:    directory,
		Topics:     topicHandlers,
		Statistics: c.StatisticsStore,
		ClusterID:  s.ClusterID(),
	}
	recordHandlers := records.New(records.Config{
		Member:       c.Member,
		Admin:        c.Admin,
		Log:          c.Log,
		Transactions: c.Transactions,
		Retention:    c.RetentionStore,
		Brokers:      directory,
		Peers:        s.peers,
		Pools:        s.pools,
	})
	s.records = recordHandlers
	s.relayed = &relay.Server{Append: recordHandlers.AppendRelayed, Frames: s.pools.Relayed, Draining: s.draining}
	groupHandlers := &groups.Handlers{
		Member:       c.Member,
		Groups:       c.Groups,
		Transactions: c.TransactionStore,
		Brokers:      directory,
	}
	transactionHandlers := &transactions.Handlers{
		Member:       c.Member,
		Transactions: c.Transactions,
		Groups:       c.Groups,
		Store:        c.TransactionStore,
		Brokers:      directory,
	}
	securityHandlers := &security.Handlers{
		Member:        c.Member,
		Admin:         c.Admin,
		Authenticator: s.authenticator,
		Audit:         s.audit,
		Logger:        c.Logger,
	}
	all := slices.Concat(clusterHandlers.APIs(), topicHandlers.APIs(), recordHandlers.APIs(),
		groupHandlers.APIs(), transactionHandlers.APIs(), securityHandlers.APIs())
	slices.SortFunc(all, func(a, b *api.API) int { return cmp.Compare(a.Key, b.Key) })
	clusterHandlers.Advertised = all
	return all
}

// endpoint is an API with its metrics.
type endpoint struct {
	*api.API
	counters *metrics.API
}

// count records a request that this broker has served itself. If err is set, it closes the request's connection.
func (e endpoint) count(ctx context.Context, c *api.Call, began time.Time, err error) {
	failure := ""
	switch {
	case err != nil && ctx.Err() == nil:
		failure = "CLOSED"
	case c.ErrorCode == kerr.NotLeaderForPartition.Code:
		failure = "NOT_LEADER_OR_FOLLOWER" // kerr still has Kafka's old name for this code.
	case c.ErrorCode != 0:
		failure = kerr.TypedErrorForCode(c.ErrorCode).Message
	}
	e.counters.Served(time.Since(began), failure)
}
