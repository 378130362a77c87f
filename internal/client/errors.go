package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xrash/smetrics"

	"github.com/varvelog/varve/base/wake"
)

const (
	// The pause between two attempts doubles from firstPause to longestPause.
	firstPause   = 50 * time.Millisecond
	longestPause = time.Second
	// announceAfter is about how long the pauses take to grow to their longest. The user is then told of the wait.
	announceAfter = 1500 * time.Millisecond
)

// retry repeats step while its error is transient, for at most the client's timeout.
func (c *Client) retry(ctx context.Context, step func(context.Context) error) error {
	return c.retryFor(ctx, c.timeout, step)
}

func (c *Client) retryFor(ctx context.Context, timeout time.Duration, step func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var cause error
	told := false
	for pause := firstPause; limited.Err() == nil; pause = min(2*pause, longestPause) {
		err := reword(step(limited))
		if err == nil || (!transient(err) && ctx.Err() == nil) {
			return err
		}
		// An attempt that the deadline ended hides the real cause. A dial notices the deadline before limited does.
		if deadline, _ := limited.Deadline(); cause == nil || time.Now().Before(deadline) {
			cause = err
		}
		if pause == longestPause && !told && limited.Err() == nil {
			c.stillTrying(err)
			told = true
		}
		wake.Sleep(limited, pause)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return c.gaveUp(cause)
}

// call sends a request with send, such as one of kafka-go's admin calls, and passes the response to read. It retries
// both.
func call[Q, R any](
	ctx context.Context, c *Client, send func(context.Context, Q) (R, error), request Q, read func(R) error,
) error {
	return c.retry(ctx, func(ctx context.Context) error {
		response, err := send(ctx, request)
		if err != nil {
			return err
		}
		return read(response)
	})
}

// ask is call for a kmsg request, which kgo sends to the broker that should answer it.
func ask[R kmsg.Response](ctx context.Context, c *Client, request kmsg.Request, read func(R) error) error {
	return call(ctx, c, c.requests.Request, request, func(response kmsg.Response) error { return read(response.(R)) })
}

// askSeed is ask for a request that any broker can answer. It uses only the addresses that the user gave, so it works
// where the advertised ones cannot be reached, as through a forwarded port.
func askSeed[R kmsg.Response](ctx context.Context, c *Client, request kmsg.Request, read func(R) error) error {
	send := func(ctx context.Context, request kmsg.Request) (response kmsg.Response, err error) {
		for _, seed := range c.requests.SeedBrokers() {
			if response, err = seed.Request(ctx, request); err == nil || !transient(err) {
				break
			}
		}
		return response, err
	}
	return call(ctx, c, send, request, func(response kmsg.Response) error { return read(response.(R)) })
}

func (c *Client) stillTrying(cause error) {
	c.notifyf("Still trying, for up to %v: %v.", c.timeout, reword(cause))
}

func (c *Client) gaveUp(cause error) error {
	ready := "ready, which takes Postgres,"
	if c.foreign {
		ready = "up,"
	}
	return fmt.Errorf("gave up after %v: %w; check that the brokers are %s "+
		"and that their advertised addresses can be reached, or raise --timeout", c.timeout, reword(cause), ready)
}

// transient reports whether a later attempt may succeed.
func transient(err error) bool {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Retriable
	}
	_, network := errors.AsType[net.Error](err) // A deadline that has passed is one too.
	return network || kgo.IsRetryableBrokerErr(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// refusal is a broker's error in the broker's own words, if it gave any.
type refusal struct {
	code    int16
	message string
}

func (r refusal) Unwrap() error { return kerr.ErrorForCode(r.code) }

func (r refusal) Error() string {
	title := strings.ToLower(strings.ReplaceAll(kerr.TypedErrorForCode(r.code).Message, "_", " "))
	if strings.HasSuffix(title, "authorization failed") {
		return title + ": no ACL allows this; an administrator can add one with 'varve acl add'"
	}
	if r.message != "" {
		return Printable(r.message)
	}
	if r.code == kerr.CoordinatorLoadInProgress.Code {
		title = "the coordinator is not ready" // Producers get it too, and have no group.
	}
	return fmt.Sprintf("%s (Kafka error %d)", title, r.code)
}

// errorOf turns the error code and message of a response into an error. It returns nil for code 0.
func errorOf(code int16, message *string) error {
	switch {
	case code == 0:
		return nil
	case message == nil:
		return refusal{code: code}
	default:
		return refusal{code: code, message: *message}
	}
}

// reword turns a broker's error, as either library reports it, into a refusal.
func reword(err error) error {
	if code, ok := errors.AsType[kafka.Error](err); ok {
		// kafka-go puts a general description before the broker's message.
		_, message, _ := strings.Cut(err.Error(), code.Error())
		return refusal{code: int16(code), message: strings.TrimPrefix(message, ": ")}
	}
	_, worded := errors.AsType[refusal](err)
	if refused, ok := errors.AsType[*kerr.Error](err); ok && !worded {
		return refusal{code: refused.Code}
	}
	return err
}

func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// notFound returns the error for a missing topic, group or user. It suggests a known name that is near, or else cure.
func notFound(kind, name string, known []string, cure string) error {
	if nearest, found := Nearest(name, known); found {
		return fmt.Errorf("%s %q %w; did you mean %q?", kind, name, errNotFound, nearest)
	}
	return fmt.Errorf("%s %q %w; %s", kind, name, errNotFound, cure)
}

// Nearest returns the known name of which name may be a misspelling.
func Nearest(name string, known []string) (nearest string, found bool) {
	const farthest = 2
	nearest, distance := "", farthest+1
	for _, candidate := range known {
		if d := smetrics.WagnerFischer(strings.ToLower(name), strings.ToLower(candidate), 1, 1, 1); d < distance {
			nearest, distance = candidate, d
		}
	}
	return nearest, nearest != "" && distance < len(name)
}

var errNotFound = errors.New("does not exist")

// failure adds to err what was being done to what. It returns nil for nil.
func failure(action, name string, err error) error {
	if err == nil || errors.Is(err, errNotFound) {
		return err
	}
	return fmt.Errorf("cannot %s %q: %w", action, name, err)
}

// Printable quotes text from other clients if it could break a line or control a terminal.
func Printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) || !utf8.ValidString(text) {
		return strconv.Quote(text)
	}
	return text
}
