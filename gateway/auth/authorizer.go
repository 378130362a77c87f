package auth

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/access"
)

// Authorizer is the one place where ACLs are checked: for Kafka requests, for the console and for metric labels.
type Authorizer struct {
	// Enabled is false if the broker checks no ACLs.
	Enabled    bool
	SuperUsers []string
	// Policy returns the current users and ACLs.
	Policy func() *access.Policy
	Audit  *AuditLog
}

// For returns the checker for one request of that API. It returns nil, which allows everything, if ACLs are off or the
// principal is a super user.
func (a *Authorizer) For(l *Login, key kmsg.Key) *Checker {
	if !a.Enabled || slices.Contains(a.SuperUsers, l.Principal) {
		return nil
	}
	address, _ := netip.ParseAddr(l.Host) // A failure leaves the zero address, which is in no network.
	who := access.Subject{Principal: l.Principal, Address: address}
	return &Checker{audit: a.Audit, policy: a.Policy(), who: who, key: key}
}

// Checker answers what the sender of one request may do, by the ACLs that were in force when the request arrived.
type Checker struct {
	audit  *AuditLog
	policy *access.Policy
	who    access.Subject
	key    kmsg.Key
	// lastDenied is the resource that was logged last, so that the partitions of a topic make one line and not many.
	lastDenied string
}

// Has reports whether the operation is allowed, and logs nothing. It is for what the client did not ask for by name.
func (c *Checker) Has(op access.Operation, resource access.Resource, name string) bool {
	return c == nil || c.policy.Allows(c.who, op, resource, name)
}

// HasOnCluster is Has for the cluster.
func (c *Checker) HasOnCluster(op access.Operation) bool {
	return c.Has(op, access.Cluster, access.ClusterName)
}

// HasOnSome is Has for at least one name of that kind of resource.
func (c *Checker) HasOnSome(op access.Operation, resource access.Resource) bool {
	return c == nil || c.policy.AllowsSome(c.who, op, resource)
}

// Sees is Has for describing a topic. A topic that the client does not see must not be named to it.
func (c *Checker) Sees(topic string) bool { return c.Has(access.Describe, access.Topic, topic) }

// Allows reports whether the operation is allowed. It logs and counts a denial.
func (c *Checker) Allows(op access.Operation, resource access.Resource, name string) bool {
	if c.Has(op, resource, name) {
		return true
	}
	if denied := fmt.Sprintf("%s:%.250s", kmsg.ACLResourceType(resource), name); denied != c.lastDenied {
		c.lastDenied = denied
		c.audit.counters.Denials.Inc()
		c.audit.Warn("a request was denied", "principal", c.who.Principal, "client", c.who.Address.String(),
			"api", wire.NameOf(c.key), "operation", kmsg.ACLOperation(op).String(), "resource", denied)
	}
	return false
}

// AllowsCreating is Allows for creating a topic, which a right on either the cluster or the name permits.
func (c *Checker) AllowsCreating(topic string) bool {
	return c.HasOnCluster(access.Create) || c.Allows(access.Create, access.Topic, topic)
}

var denials = map[access.Resource]*kerr.Error{
	access.Topic:           kerr.TopicAuthorizationFailed,
	access.Group:           kerr.GroupAuthorizationFailed,
	access.Cluster:         kerr.ClusterAuthorizationFailed,
	access.TransactionalID: kerr.TransactionalIDAuthorizationFailed,
}

// Require is Allows, but returns nil or the Kafka error for a denial on that kind of resource.
func (c *Checker) Require(op access.Operation, resource access.Resource, name string) *kerr.Error {
	if c.Allows(op, resource, name) {
		return nil
	}
	return denials[resource]
}

// RequireOnCluster is Require for the cluster.
func (c *Checker) RequireOnCluster(op access.Operation) *kerr.Error {
	return c.Require(op, access.Cluster, access.ClusterName)
}

// OperationsNotAsked is the value of a response's authorized-operations field if the client did not ask for it.
const OperationsNotAsked = math.MinInt32

// MaskOperations clears the bits of an authorized-operations field for the operations that are not allowed.
func (c *Checker) MaskOperations(bits *int32, resource access.Resource, name string) {
	if *bits == OperationsNotAsked {
		return
	}
	for op := access.Read; op <= access.TwoPhaseCommit; op++ {
		if *bits&(1<<op) != 0 && !c.Has(op, resource, name) {
			*bits &^= 1 << op
		}
	}
	if resource == access.Cluster && !c.HasOnCluster(access.Describe) {
		*bits = 0 // As in Kafka, a client that may not describe the cluster is shown none of its rights on it.
	}
}
