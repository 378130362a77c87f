// Package api says what the handler of a Kafka API is. The handlers themselves are in the packages below this one, by
// subject, with a file for each API and one list of them in handlers.go. groups/heartbeat.go is a small example.
//
// Start with New, which describes an API, and Rule, which says how its requests are authorized. Handler says what a
// handler must do.
package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// API describes one Kafka API to the server. Make one with New or NewStaged.
type API struct {
	Key kmsg.Key
	// MaxVersion is the newest version that is served, and the oldest is always 0: librdkafka turns features on by
	// finding old versions in the advertised range.
	MaxVersion int16
	// MaxBytes limits the size of a request's frame.
	MaxBytes int
	Decode   func(req kmsg.Request, body []byte) error
	// Pipelined lets the connection read further requests before this one is answered. The request must not refer to
	// its frame once Start has returned.
	Pipelined bool
	// BeforeLogin admits the API on a connection that has not logged in.
	BeforeLogin bool
	// Route, if set, returns the session of the broker that must answer a request, or the zero id if any may.
	Route func(view *cluster.View, req kmsg.Request) model.SessionID
	// Keeps, if set, is asked before a request is forwarded to target, and says that it is to be served here after all.
	Keeps func(c *Client, req kmsg.Request, target *model.Broker) bool
	// FanOut says that clients send the request to every broker and add up the answers. See brokers.Directory.Share.
	FanOut bool

	authorize Rule[kmsg.Request]
	start     func(ctx context.Context, c *Call, req kmsg.Request) Finisher
}

// Finisher completes a request that has been started. It runs on the connection's writer, once every earlier request of
// the connection has been answered.
type Finisher func(ctx context.Context) (Reply, error)

// Handler serves a request by filling in its response, which already has its version and Kafka's defaults. A refusal
// goes in the response too. If that has no place for one, the handler calls Call.Abort.
type Handler[Req kmsg.Request, Resp kmsg.Response] func(ctx context.Context, c *Call, req Req, resp Resp)

// New describes the API whose requests have type Req, in versions 0 to maxVersion. A connection's requests are handled
// one at a time. Byte slices in the request point into its frame, which is never reused.
func New[Req kmsg.Request, Resp kmsg.Response](
	maxVersion int16, authorize Rule[Req], handle Handler[Req, Resp], options ...Option,
) *API {
	start := func(_ context.Context, c *Call, req Req) Finisher {
		return func(ctx context.Context) (Reply, error) {
			resp := req.ResponseKind().(Resp)
			handle(ctx, c, req, resp)
			return c.Reply(resp)
		}
	}
	return NewStaged(maxVersion, authorize, start, options...)
}

// NewStaged is New for a handler that works in two stages, or encodes its own response. The first stage, start, runs on
// the connection's reader as soon as the request has been read.
func NewStaged[Req kmsg.Request](
	maxVersion int16, authorize Rule[Req], start func(context.Context, *Call, Req) Finisher, options ...Option,
) *API {
	var typed Req
	if authorize == nil {
		panic(wire.NameOf(kmsg.Key(typed.Key())) + " has no authorization rule")
	}
	a := &API{
		Key:        kmsg.Key(typed.Key()),
		MaxVersion: maxVersion,
		MaxBytes:   DefaultFrameBytes,
		Decode:     kmsg.Request.ReadFrom,
		authorize:  func(acl *auth.Checker, req kmsg.Request) Decision { return authorize(acl, req.(Req)) },
		start:      func(ctx context.Context, c *Call, req kmsg.Request) Finisher { return start(ctx, c, req.(Req)) },
	}
	for _, option := range options {
		option(a)
	}
	return a
}

// Start authorizes a request and begins to serve it. There is no other way to reach a handler.
func (a *API) Start(ctx context.Context, authorizer *auth.Authorizer, c *Call, req kmsg.Request) Finisher {
	if acl := authorizer.For(&c.Login, a.Key); acl != nil {
		decision := a.authorize(acl, req)
		if refusal := decision.Refusal; refusal != nil {
			return func(context.Context) (Reply, error) { return c.Reply(refusal) }
		}
		c.acl, c.topicRule, c.edit = acl, decision.Topics, decision.Edit
	}
	return a.start(ctx, c, req)
}

// Option changes the description of an API from its defaults.
type Option func(*API)

// Small gives a low size limit to requests that hold no list.
func Small(a *API) { a.MaxBytes = smallFrameBytes }

// BeforeLogin admits small requests on a connection that has not logged in.
func BeforeLogin(a *API) { a.BeforeLogin, a.MaxBytes = true, smallFrameBytes }

// FanOut sets API.FanOut.
func FanOut(a *API) { a.FanOut = true }

// RouteTo says which broker must answer a request. Behind one address, the request is forwarded there.
func RouteTo[Req kmsg.Request](broker func(*cluster.View, Req) model.SessionID) Option {
	return func(a *API) {
		a.Route = func(view *cluster.View, req kmsg.Request) model.SessionID { return broker(view, req.(Req)) }
	}
}

// KeepIf sets API.Keeps.
func KeepIf[Req kmsg.Request](keeps func(*Client, Req, *model.Broker) bool) Option {
	return func(a *API) {
		a.Keeps = func(c *Client, req kmsg.Request, target *model.Broker) bool { return keeps(c, req.(Req), target) }
	}
}

// RouteToGroup is RouteTo for the coordinator of the group that a request names.
func RouteToGroup[Req kmsg.Request](groupOf func(Req) string) Option {
	return RouteTo(func(view *cluster.View, req Req) model.SessionID {
		return view.Shards[model.ShardOf(groupOf(req))].Leader
	})
}
