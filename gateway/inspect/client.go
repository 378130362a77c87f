// Package inspect is a read-only client of the cluster that runs inside a broker, for the web console. Start with
// Client.
package inspect

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// A Client's methods fail with these errors. Any other error is a failure of Postgres.
var (
	ErrDenied = errors.New("the ACLs do not allow it")
	// ErrUnknown means that there is no such topic, partition, group or broker.
	ErrUnknown = errors.New("there is no such thing")
	// ErrNoAnswer means that a leader is moving, cannot be reached, or cannot read the bucket.
	ErrNoAnswer = errors.New("the leader did not answer")
	// ErrThrottled means that the principal is too far over its fetch quota.
	ErrThrottled = errors.New("over the quota")
)

const clientID = "varve-console"

// Config is what a Client needs.
type Config struct {
	// Login has the principal that the client acts as, and its IP address.
	Login      auth.Login
	Member     *cluster.Member
	Authorizer *auth.Authorizer
	Groups     *coordinator.Coordinator
	Statistics metadata.StatisticsStore
	// Send has a broker serve one request.
	Send func(ctx context.Context, to *model.Broker, call *api.Call, req kmsg.Request) (kmsg.Response, error)
}

// Client reads the cluster as one principal, from the view that was current when it was made. It gets records and
// groups with Kafka's own requests, so the same ACL rules and quotas apply as to any client. What Kafka has no request
// for, it reads directly, after it has checked the right that the most similar request needs.
type Client struct {
	config Config
	view   *cluster.View
}

// NewClient reads a fresh view of the cluster, and returns a client that shows it.
func NewClient(ctx context.Context, config Config) (*Client, error) {
	if !config.Member.Leased() {
		return nil, api.ErrNoLease
	}
	ctx, cancel := context.WithTimeout(ctx, api.LoadTimeout)
	defer cancel()
	view, err := config.Member.Refresh(ctx)
	return &Client{config: config, view: view}, err
}

// acl returns the checker that a request of that API would get.
func (c *Client) acl(key kmsg.Key) *auth.Checker {
	return c.config.Authorizer.For(&c.config.Login, key)
}

// send has the broker with that session serve a request, which must be of a flexible version.
func send[Resp kmsg.Response](ctx context.Context, c *Client, to model.SessionID, req kmsg.Request) (Resp, error) {
	var none Resp
	broker := c.view.Broker(to)
	if broker == nil {
		return none, ErrNoAnswer
	}
	call := &api.Call{Client: &api.Client{Login: c.config.Login, Forwarded: true}, ClientID: clientID}
	resp, err := c.config.Send(ctx, broker, call, req)
	if err != nil {
		return none, fmt.Errorf("%w: %w", ErrNoAnswer, err)
	}
	return resp.(Resp), nil
}

// errorFor turns a response's error code into nil or one of this package's errors.
func errorFor(code int16) error {
	switch code {
	case 0:
		return nil
	case api.TopicDenied, api.GroupDenied, api.ClusterDenied:
		return ErrDenied
	case kerr.UnknownTopicOrPartition.Code, kerr.GroupIDNotFound.Code, kerr.InvalidGroupID.Code:
		return ErrUnknown
	case kerr.CoordinatorNotAvailable.Code, kerr.NotCoordinator.Code:
		return api.ErrNoLease
	}
	return fmt.Errorf("%w: %w", ErrNoAnswer, kerr.ErrorForCode(code))
}
