package client

import (
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// NewKgoClient returns a franz-go client for the same brokers, with the same TLS settings and login. The caller closes
// it. Its pauses between retries are far shorter than kgo's own, which a benchmark would measure in place of a broker.
func (c *Client) NewKgoClient(options ...kgo.Opt) (*kgo.Client, error) {
	shared := []kgo.Opt{
		kgo.SeedBrokers(c.addresses...),
		kgo.ClientID(clientID),
		kgo.DialTimeout(c.transport.DialTimeout),
		kgo.DialTLSConfig(c.dialer.tls),
		kgo.AlwaysRetryEOF(), // Connect has shown that a closed connection is no mistake in TLS or the login.
		kgo.MetadataMinAge(firstPause),
		kgo.RetryBackoffFn(func(int) time.Duration { return firstPause }),
		kgo.DisableClientMetrics(),
	}
	if c.login != nil {
		shared = append(shared, kgo.SASL(c.login))
	}
	return kgo.NewClient(append(shared, options...)...)
}

// fromKgo turns a broker's refusal, as kgo reports it, into the form that the rest of the package knows.
func fromKgo(err error) error {
	if refused, ok := errors.AsType[*kerr.Error](err); ok {
		return errorOf(refused.Code, nil)
	}
	return err
}

// retryLog is a kgo.Logger that remembers why a producer last had to retry. kgo tells that only to its log.
type retryLog struct{ cause atomic.Pointer[error] }

// Level implements kgo.Logger.
func (*retryLog) Level() kgo.LogLevel { return kgo.LogLevelDebug }

// Log implements kgo.Logger. A failed connection is logged with its error. A broker's refusal is only named in the
// text about a response, as in "retrying@-1,20(NOT_ENOUGH_REPLICAS: ...)".
func (l *retryLog) Log(_ kgo.LogLevel, _ string, values ...any) {
	for _, value := range values {
		if err, ok := value.(error); ok {
			l.cause.Store(new(fromKgo(err)))
		} else if text, ok := value.(string); ok && strings.Contains(text, "retrying@") {
			for code := int16(1); kerr.TypedErrorForCode(code) != kerr.UnknownServerError; code++ {
				if strings.Contains(text, "("+kerr.TypedErrorForCode(code).Message+":") {
					l.cause.Store(new(errorOf(code, nil)))
				}
			}
		}
	}
}
