package gateway

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
)

// guard authorises the requests of one API before its handler sees them. It
// returns a response to refuse a request whole. Otherwise it may take items out
// of the request, and leave instructions in the gate.
type guard func(g *gate, req kmsg.Request) (refusal kmsg.Response)

// gate is one request's dealings with the ACLs. A request has none if they are
// not checked or its principal is a super user.
type gate struct {
	server *Server
	policy *access.Policy
	who    access.Subject
	api    kmsg.Key

	// topicOperation is what the finders demand of each topic that the handler looks up.
	topicOperation access.Operation
	// refusal, if set, is what they answer for every topic.
	refusal *kerr.Error
	// amend, if set, edits the handler's response.
	amend func(kmsg.Response)
	// denied is the last resource logged, so that a topic's partitions make one line.
	denied string
}

func (s *Server) policy() *access.Policy { return s.member.View().Access }

// enforce puts a's guard in front of its handler. An API without one serves super users only.
func (s *Server) enforce(a *api, check guard) {
	start := a.start
	a.start = func(s *Server, ctx context.Context, c *call, req kmsg.Request) finisher {
		if a.beforeLogin || slices.Contains(s.security.SuperUsers, c.principal) {
			return start(s, ctx, c, req)
		}
		if check == nil {
			return func(context.Context) (reply, error) {
				return reply{}, fmt.Errorf("%w: only a super user may send %s", errRefused, a.key.Name())
			}
		}
		address, _ := netip.ParseAddr(c.host) // No network holds the zero address.
		g := &gate{server: s, policy: s.policy(), who: access.Subject{Principal: c.principal, Address: address}, api: a.key}
		if refusal := check(g, req); refusal != nil {
			return func(context.Context) (reply, error) { return c.reply(refusal), nil }
		}
		c.gate = g
		return start(s, ctx, c, req)
	}
}

// has asks without a log line, for what a client did not ask for by name.
func (g *gate) has(op access.Operation, resource access.Resource, name string) bool {
	return g == nil || g.policy.Allows(g.who, op, resource, name)
}

// allows logs a denial.
func (g *gate) allows(op access.Operation, resource access.Resource, name string) bool {
	if g.has(op, resource, name) {
		return true
	}
	if denied := fmt.Sprintf("%s:%.250s", kmsg.ACLResourceType(resource), name); denied != g.denied {
		g.denied = denied
		g.server.counters.Denials.Inc()
		g.server.audit("a request was denied", "principal", g.who.Principal, "client", g.who.Address.String(),
			"api", g.api.Name(), "operation", kmsg.ACLOperation(op).String(), "resource", denied)
	}
	return false
}

func (g *gate) hasOnCluster(op access.Operation) bool {
	return g.has(op, access.Cluster, access.ClusterName)
}

func (g *gate) sees(topic string) bool { return g.has(access.Describe, access.Topic, topic) }

var denials = map[access.Resource]*kerr.Error{
	access.Topic:           kerr.TopicAuthorizationFailed,
	access.Group:           kerr.GroupAuthorizationFailed,
	access.Cluster:         kerr.ClusterAuthorizationFailed,
	access.TransactionalID: kerr.TransactionalIDAuthorizationFailed,
}

// demand returns nil, or the error that says that the operation is not allowed.
func (g *gate) demand(op access.Operation, resource access.Resource, name string) *kerr.Error {
	if g.allows(op, resource, name) {
		return nil
	}
	return denials[resource]
}

func (g *gate) demandOnCluster(op access.Operation) *kerr.Error {
	return g.demand(op, access.Cluster, access.ClusterName)
}

// topicDenial is the finders' check. A name is refused whether or not its topic exists.
func (g *gate) topicDenial(ref topicRef, view *cluster.View) *kerr.Error {
	if g == nil {
		return nil
	}
	if g.refusal != nil {
		return g.refusal
	}
	if ref.byID {
		topic := ref.in(view)
		if topic == nil {
			return nil
		}
		ref.name = topic.Name
	}
	return g.demand(g.topicOperation, access.Topic, ref.name)
}

// notAsked is the value of an authorized-operations field that the client did not want.
const notAsked = math.MinInt32

// narrow clears the bits of an authorized-operations field that the principal lacks.
func (g *gate) narrow(bits *int32, resource access.Resource, name string) {
	for op := access.Read; op <= access.TwoPhaseCommit && *bits != notAsked; op++ {
		if *bits&(1<<op) != 0 && !g.has(op, resource, name) {
			*bits &^= 1 << op
		}
	}
}

// guardOf gives a guard its request's type.
func guardOf[Req kmsg.Request](check func(*gate, Req) kmsg.Response) guard {
	return func(g *gate, req kmsg.Request) kmsg.Response { return check(g, req.(Req)) }
}

// amendWith lets the request through, and has its response edited.
func amendWith[Resp kmsg.Response](g *gate, edit func(Resp)) kmsg.Response {
	g.amend = func(resp kmsg.Response) { edit(resp.(Resp)) }
	return nil
}

// refusedWith returns nil for no denial, and else a response with it as the
// ErrorCode of the whole.
func refusedWith(req kmsg.Request, denial *kerr.Error) kmsg.Response {
	if denial == nil {
		return nil
	}
	resp := req.ResponseKind()
	// The generated types share the field's name, and no method.
	reflect.ValueOf(resp).Elem().FieldByName("ErrorCode").SetInt(int64(denial.Code))
	return resp
}

// withhold takes the items that are not allowed out of a list, and returns them.
func withhold[T any](items *[]T, allowed func(T) bool) (denied []T) {
	*items = slices.DeleteFunc(*items, func(item T) bool {
		if allowed(item) {
			return false
		}
		denied = append(denied, item)
		return true
	})
	return denied
}

func deniedMessage() *string { return new("Authorization failed.") }
