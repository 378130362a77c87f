package cluster

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// The types of key that a coordinator is found for. Share groups are not served.
const (
	groupKey       = 0
	transactionKey = 1
)

func authorizeFindCoordinator(acl *auth.Checker, req *kmsg.FindCoordinatorRequest) api.Decision {
	resource, code := access.Group, api.GroupDenied
	if req.CoordinatorType == transactionKey {
		resource, code = access.TransactionalID, kerr.TransactionalIDAuthorizationFailed.Code
	}
	if req.Version < 4 && !acl.Allows(access.Describe, resource, req.CoordinatorKey) {
		return api.Decision{Refusal: &kmsg.FindCoordinatorResponse{
			Version: req.Version, ErrorCode: code, ErrorMessage: api.DeniedMessage(), NodeID: -1, Port: -1,
		}}
	}
	return api.EditResponse(func(resp *kmsg.FindCoordinatorResponse) {
		for i, found := range resp.Coordinators {
			if !acl.Allows(access.Describe, resource, found.Key) {
				resp.Coordinators[i] = kmsg.FindCoordinatorResponseCoordinator{
					Key: found.Key, ErrorCode: code, NodeID: -1, Port: -1,
				}
			}
		}
	})
}

// findCoordinator names the coordinator of a group or a transactional id. From v4 a request has a list of keys.
func (h *Handlers) findCoordinator(
	ctx context.Context, c *api.Call, req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse,
) {
	keys := req.CoordinatorKeys
	if req.Version < 4 {
		keys = []string{req.CoordinatorKey}
	}
	h.Member.AwaitFailover(ctx, func(id model.SessionID) bool {
		return slices.ContainsFunc(keys, func(key string) bool {
			return coordinatorSession(h.Member.View(), req.CoordinatorType, key) == id
		})
	})
	view := h.Member.View()
	nodes := h.Brokers.Nodes(view, c.Client)
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, h.coordinatorOf(view, nodes, req.CoordinatorType, key))
	}
	if req.Version < 4 {
		found := h.coordinatorOf(view, nodes, req.CoordinatorType, req.CoordinatorKey)
		resp.ErrorCode, resp.ErrorMessage = found.ErrorCode, found.ErrorMessage
		resp.NodeID, resp.Host, resp.Port = found.NodeID, found.Host, found.Port
	}
}

func (h *Handlers) coordinatorOf(
	view *cluster.View, nodes []brokers.Node, keyType int8, key string,
) kmsg.FindCoordinatorResponseCoordinator {
	found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
	if keyType != groupKey && keyType != transactionKey {
		found.ErrorCode = kerr.InvalidRequest.Code
		found.ErrorMessage = new("only groups and transactions have coordinators")
		return found
	}
	broker := view.Broker(coordinatorSession(view, keyType, key))
	if broker != nil && !broker.Lapsed && h.Member.Leased() {
		if n, ok := brokers.NodeOf(nodes, broker.Session); ok {
			found.NodeID, found.Host, found.Port = n.ID, n.Host, n.Port
			return found
		}
	}
	found.ErrorCode = kerr.CoordinatorNotAvailable.Code
	found.ErrorMessage = new("no broker can coordinate it at present")
	return found
}

// coordinatorSession returns the session that coordinates a key, which may be a fenced one or nobody.
func coordinatorSession(view *cluster.View, keyType int8, key string) model.SessionID {
	if keyType == groupKey {
		return view.Shards[model.ShardOf(key)].Leader
	}
	if broker := brokers.TransactionCoordinator(view, key); broker != nil {
		return broker.Session
	}
	return model.SessionID{}
}
