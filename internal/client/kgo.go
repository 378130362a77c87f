package client

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// NewKgoClient returns a franz-go client for the same brokers, with the same TLS settings and login. The caller closes
// it. Its pauses between retries are far shorter than kgo's own, which a benchmark would measure in place of a broker.
func (c *Client) NewKgoClient(options ...kgo.Opt) (*kgo.Client, error) {
	shared := []kgo.Opt{
		kgo.SeedBrokers(c.addresses...),
		kgo.ClientID(clientID),
		kgo.DialTimeout(c.transport.DialTimeout),
		kgo.DialTLSConfig(c.dialer.tls),
		kgo.AlwaysRetryEOF(), // Connect reports a mistake in TLS or the login. Later, a broker has restarted.
		kgo.MetadataMinAge(firstPause),
		kgo.RetryBackoffFn(func(int) time.Duration { return firstPause }),
		kgo.DisableClientMetrics(),
	}
	if c.login != nil {
		shared = append(shared, kgo.SASL(c.login))
	}
	return kgo.NewClient(append(shared, options...)...)
}

// maxResponseBytes is enough for the largest batch on top of a full fetch.
const maxResponseBytes = 128 << 20

func (c *Client) newRequestClient() (*kgo.Client, error) {
	// Later versions of these requests name topics by id.
	versions := kversion.Stable()
	lastByName := map[kmsg.Key]int16{kmsg.Produce: 8, kmsg.Fetch: 11, kmsg.OffsetCommit: 7, kmsg.OffsetFetch: 7}
	for key, version := range lastByName {
		versions.SetMaxKeyVersion(key.Int16(), version)
	}
	return c.NewKgoClient(
		kgo.MaxVersions(versions),
		kgo.BrokerMaxReadBytes(maxResponseBytes),
		// This is enough to try each address, and to get past a broker that is gone. Client.retry does the waiting.
		kgo.RequestRetries(len(c.addresses)+3),
	)
}

// produceTimeout is how long a broker may take to store a batch. It leaves time for a second attempt.
func (c *Client) produceTimeout() time.Duration {
	return min(max(c.timeout/2, 100*time.Millisecond), time.Hour)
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
			l.cause.Store(new(reword(err)))
		} else if text, ok := value.(string); ok && strings.Contains(text, "retrying@") {
			for code := int16(1); kerr.TypedErrorForCode(code) != kerr.UnknownServerError; code++ {
				if strings.Contains(text, "("+kerr.TypedErrorForCode(code).Message+":") {
					l.cause.Store(new(errorOf(code, nil)))
				}
			}
		}
	}
}
