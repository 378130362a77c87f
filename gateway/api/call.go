package api

import (
	"context"
	"fmt"
	"io"
	"net"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/plans"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/journal"
)

// Client is the state of one connection, which all of its requests share.
type Client struct {
	auth.Login
	// Listener is the position, among this broker's addresses, of the one that the client connected to.
	Listener int
	// Forwarded says that the requests come through another broker, and must not be forwarded again.
	Forwarded bool
	// Serial numbers the server's connections in the order of their arrival.
	Serial int64
	// HungUp closes when the client will send no more, and Draining when the broker begins to shut down.
	HungUp, Draining <-chan struct{}
	// Memory is what its unanswered requests hold.
	Memory   mempool.Account
	LimitLog *limit.Log
	// Sender keeps the batches that it produces in order.
	Sender journal.Sender
	// Relay takes those batches to other leaders. It is nil if this broker has no zone, or the client is Forwarded.
	Relay    journal.Relay
	PassedOn PassedOn
	// Plans are the streams on which its fetches ask leaders in other zones for plans.
	Plans plans.Streams

	// HasMetadata says that a Metadata request has been answered on this connection.
	HasMetadata bool
	// IntendedNode is the node that its ApiVersions request named, or 0 if it named none.
	IntendedNode int32
	// Habits are those of the library that its ApiVersions request named.
	Habits Habits
	claims atomic.Pointer[Claims]
	// Redirects belongs to its Fetch requests, which run one at a time.
	Redirects Redirects
	// MutedUntil, if set, is the time before which a quota forbids reading its next request.
	MutedUntil atomic.Pointer[time.Time]
}

// HasLeft reports whether the client has closed the connection. A draining broker stops reading too, and then cannot
// tell, so it goes on answering.
func (c *Client) HasLeft() bool { return isClosed(c.HungUp) && !c.IsDraining() }

// IsDraining reports whether the broker has begun to shut down.
func (c *Client) IsDraining() bool { return isClosed(c.Draining) }

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// SleepUntil waits for that time, which may be nil. It returns early if the client hangs up or the broker drains.
func (c *Client) SleepUntil(ctx context.Context, until *time.Time) {
	if until == nil || !time.Now().Before(*until) {
		return
	}
	timer := time.NewTimer(time.Until(*until))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-c.HungUp:
	case <-c.Draining:
	case <-ctx.Done():
	}
}

// Call is what a handler knows about one request, besides its body.
type Call struct {
	*Client
	ClientID      string
	CorrelationID int32
	// ErrorCode is the first error code in the response, which the metrics count.
	ErrorCode int16
	aborted   error

	// These hold the Decision about the request. They are nil if ACLs do not apply to it.
	acl       *auth.Checker
	topicRule TopicRule
	edit      func(kmsg.Response)
}

// Abort has the connection closed because of err, and no response sent.
func (c *Call) Abort(err error) { c.aborted = err }

// CheckTopic applies the request's Decision.Topics to a topic that the handler has looked up, or has not found. If
// ACLs apply and the API's rule has said nothing about topics, every topic is denied.
func (c *Call) CheckTopic(ref TopicRef, topic *model.Topic) *kerr.Error {
	switch {
	case c.acl == nil:
		return nil
	case c.topicRule == nil:
		return kerr.TopicAuthorizationFailed
	}
	return c.topicRule(c.acl, ref, topic)
}

// AuthorizeTopics does what API.Start does, for a request that another broker has made out of a client's request to
// that API. rule must be the one that the API applies to topics.
func (c *Call) AuthorizeTopics(authorizer *auth.Authorizer, key kmsg.Key, rule TopicRule) {
	c.acl, c.topicRule = authorizer.For(&c.Login, key), rule
}

// Reply is an encoded response. It is empty if the client expects none.
type Reply struct {
	Buffers net.Buffers
	// Relay, if set, is the rest of the response, which has yet to be read from another broker.
	Relay *io.LimitedReader
	// Written, if set, must be called when Buffers are no longer needed.
	Written func()
	// Retained is how many bytes stay in memory until then, besides those of Buffers.
	Retained int64
	// Reserved, if set, is the memory that was reserved to build the response.
	Reserved *mempool.Reservation
}

// Reply encodes the response to the call, after the request's Decision.Edit has changed it.
func (c *Call) Reply(resp kmsg.Response) (Reply, error) {
	if c.aborted != nil {
		return Reply{}, c.aborted
	}
	if c.edit != nil {
		c.edit(resp)
	}
	c.ErrorCode = firstError(reflect.ValueOf(resp).Elem())
	frame := wire.EncodeResponse(c.CorrelationID, resp)
	if frame == nil {
		return Reply{}, fmt.Errorf("%w: the answer to %s holds a string that is too long to send",
			wire.ErrRefused, kmsg.NameForKey(resp.Key()))
	}
	return Reply{Buffers: net.Buffers{frame}}, nil
}

// firstError returns the first error code in a response's struct, at any depth, or 0. It looks up the name of a field,
// which is slow, only if its value could be such a code.
func firstError(in reflect.Value) (code int16) {
	for i := 0; code == 0 && i < in.NumField(); i++ {
		switch field := in.Field(i); {
		case field.Kind() == reflect.Int16 && field.Int() != 0 && in.Type().Field(i).Name == "ErrorCode":
			code = int16(field.Int())
		case field.Kind() == reflect.Slice && field.Type().Elem().Kind() == reflect.Struct:
			for j := 0; code == 0 && j < field.Len(); j++ {
				code = firstError(field.Index(j))
			}
		}
	}
	return code
}
