package gateway

import (
	"context"
	"hash/fnv"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// findCoordinatorAPI names the coordinator of groups and of transactions. From
// v4 a request has a list of keys. Share groups are not served.
func findCoordinatorAPI() *api {
	return newAPI(kmsg.FindCoordinator, 6, (*Server).findCoordinator)
}

const (
	groupKey       = 0
	transactionKey = 1
)

func (s *Server) findCoordinator(_ context.Context, c *call, req *kmsg.FindCoordinatorRequest) (*kmsg.FindCoordinatorResponse, error) {
	resp := kmsg.NewPtrFindCoordinatorResponse()
	view := s.member.View()
	nodes := s.nodes(view, c.client)
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, s.coordinatorOf(view, nodes, req.CoordinatorType, key))
	}
	if req.Version < 4 {
		found := s.coordinatorOf(view, nodes, req.CoordinatorType, req.CoordinatorKey)
		resp.ErrorCode, resp.ErrorMessage = found.ErrorCode, found.ErrorMessage
		resp.NodeID, resp.Host, resp.Port = found.NodeID, found.Host, found.Port
	}
	return resp, nil
}

func (s *Server) coordinatorOf(view *cluster.View, nodes []node, keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
	var broker *model.Broker
	switch keyType {
	case groupKey:
		broker = view.Broker(view.Shards[model.ShardOf(key)].Leader)
	case transactionKey:
		broker = transactionBroker(view, key)
	default:
		found.ErrorCode, found.ErrorMessage = kerr.InvalidRequest.Code, new("only groups and transactions have coordinators")
		return found
	}
	if broker != nil && !broker.Lapsed && s.member.Leased() {
		if n, ok := nodeOf(nodes, broker.Session); ok {
			found.NodeID, found.Host, found.Port = n.id, n.host, n.port
			return found
		}
	}
	found.ErrorCode, found.ErrorMessage = kerr.CoordinatorNotAvailable.Code, new("no broker can coordinate it at present")
	return found
}

// transactionBroker could name any broker. It hashes the key with each node id,
// so that a key moves only when its own broker comes or goes.
func transactionBroker(view *cluster.View, key string) *model.Broker {
	hash := fnv.New64a()
	hash.Write([]byte(key))
	var best *model.Broker
	var bestScore uint64
	for i, b := range view.Brokers {
		if b.Lapsed {
			continue
		}
		score := rand.NewPCG(hash.Sum64(), uint64(b.NodeID)).Uint64() | 1
		if b.Draining {
			score = 0 // only if no other is left
		}
		if best == nil || score > bestScore {
			best, bestScore = &view.Brokers[i], score
		}
	}
	return best
}
