package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Old clients send a timeout of 0 to mean "do not wait for leaders", so it must not make the request fail.
const (
	minAdminTimeout = 10 * time.Second
	maxAdminTimeout = time.Minute
)

// Admin gives the handler of an admin API a context with the timeout that its request asks for, kept within sensible
// bounds. A request that has no such field gets the shortest timeout.
func Admin[Req kmsg.Request, Resp kmsg.Response](handle Handler[Req, Resp]) Handler[Req, Resp] {
	return func(ctx context.Context, c *Call, req Req, resp Resp) {
		timeout := minAdminTimeout
		if asked, ok := any(req).(kmsg.TimeoutRequest); ok {
			timeout = min(max(FromMillis(asked.Timeout()), minAdminTimeout), maxAdminTimeout)
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		handle(ctx, c, req, resp)
	}
}

// AdminOutcome returns the error code and message for one item of an admin request. A failure of Postgres is reported
// as a timeout, which tells the client that the change may or may not have happened.
func AdminOutcome(err error) (int16, *string) {
	return ErrorCode(err, kerr.RequestTimedOut), ErrorMessage(err)
}

// ImportOutcome is AdminOutcome for the APIs of package importapi, whose messages are empty instead of null.
func ImportOutcome(err error) (int16, string) {
	code, message := AdminOutcome(err)
	if message == nil {
		return code, ""
	}
	return code, *message
}

// NamedTwice returns the error for an item that a request names more than once.
func NamedTwice(what, name string) error {
	return Errorf(kerr.InvalidRequest, "the request names %s %.250q more than once", what, name)
}

// Distinct returns the first item with each key. The map has every key, with true if more than one item has it.
func Distinct[T any, K comparable](items []T, key func(T) K) (first []T, repeated map[K]bool) {
	repeated = map[K]bool{}
	for _, item := range items {
		k := key(item)
		_, seen := repeated[k]
		if repeated[k] = seen; !seen {
			first = append(first, item)
		}
	}
	return first, repeated
}

// Unique returns the items without repeats, so that a short request cannot ask for a large answer many times over.
func Unique[T comparable](items []T) []T {
	items, _ = Distinct(items, func(item T) T { return item })
	return items
}

// FromMillis converts one of the protocol's lengths of time.
func FromMillis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }
