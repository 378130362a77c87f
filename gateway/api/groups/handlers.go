// Package groups serves the APIs of consumer groups, in both the classic and the consumer protocol, and of their
// offsets. It translates requests for package coordinator. handlers.go lists the APIs, and each has a file of its own.
package groups

import (
	"cmp"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
)

// Handlers is what these APIs use.
type Handlers struct {
	Member *cluster.Member
	Groups *coordinator.Coordinator
	// Transactions says which offsets an open transaction may replace.
	Transactions metadata.TransactionStore
	Brokers      *brokers.Directory
}

// APIs lists the APIs, each with its newest version, its authorization rule and its handler. Those that are not routed
// to the group's coordinator read from Postgres, and any broker can answer them.
func (h *Handlers) APIs() []*api.API {
	return []*api.API{
		api.New(9, authorizeJoinGroup, h.joinGroup, routeJoinGroup),
		api.New(5, authorizeSyncGroup, h.syncGroup, routeSyncGroup),
		api.New(4, authorizeHeartbeat, h.heartbeat, routeHeartbeat, api.Small),
		api.New(5, authorizeLeaveGroup, h.leaveGroup, routeLeaveGroup),
		api.New(1, h.authorizeConsumerGroupHeartbeat, h.consumerGroupHeartbeat, routeConsumerGroupHeartbeat),
		api.New(1, authorizeConsumerGroupDescribe, h.consumerGroupDescribe),
		api.New(10, authorizeOffsetCommit, h.offsetCommit, routeOffsetCommit),
		api.New(10, authorizeOffsetFetch, h.offsetFetch),
		api.New(0, authorizeOffsetDelete, h.offsetDelete, routeOffsetDelete),
		api.New(5, authorizeListGroups, h.listGroups, api.FanOut, api.Small),
		api.New(6, authorizeDescribeGroups, h.describeGroups, routeDescribeGroups),
		api.New(3, authorizeDeleteGroups, h.deleteGroups, routeDeleteGroups),
	}
}

// filterGroups takes the groups on which op is denied out of a request, and returns them without repeats.
func filterGroups(acl *auth.Checker, op access.Operation, ids *[]string) []string {
	return api.Unique(api.Filter(ids, func(id string) bool { return acl.Allows(op, access.Group, id) }))
}

// Identity returns the member that a request comes from.
func Identity(memberID string, instanceID *string) group.Identity {
	return group.Identity{MemberID: memberID, InstanceID: *cmp.Or(instanceID, new(""))}
}

// groupClient writes the host as Kafka does, which is how Java prints an address.
func groupClient(c *api.Call) group.Client {
	return group.Client{ID: c.ClientID, Host: "/" + c.Host}
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
