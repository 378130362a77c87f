package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	kafkasasl "github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
)

// retryPause is shorter than franz-go's own pauses, which would be measured in place of the broker.
const retryPause = 50 * time.Millisecond

func (c Config) connect(options ...kgo.Opt) (*kgo.Client, error) {
	options = append(options,
		kgo.SeedBrokers(c.Endpoint.Brokers...), kgo.ClientID("varve-bench"), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(retryPause), kgo.RetryBackoffFn(func(int) time.Duration { return retryPause }))
	if c.Endpoint.TLS != nil {
		options = append(options, kgo.DialTLSConfig(c.Endpoint.TLS))
	}
	if c.Endpoint.Login != nil {
		options = append(options, kgo.SASL(login{c.Endpoint.Login}))
	}
	return kgo.NewClient(options...)
}

// login lends franz-go the SASL mechanism of the other commands.
type login struct{ kafkasasl.Mechanism }

func (l login) Authenticate(ctx context.Context, _ string) (sasl.Session, []byte, error) {
	steps, first, err := l.Start(ctx)
	return conversation(func(challenge []byte) (bool, []byte, error) { return steps.Next(ctx, challenge) }), first, err
}

type conversation func(challenge []byte) (done bool, response []byte, err error)

func (c conversation) Challenge(challenge []byte) (bool, []byte, error) { return c(challenge) }

// span is a partition's offsets from start up to, and without, end.
type span struct{ start, end int64 }

// awaitSpans returns what each partition holds. It waits for the leaders of a new topic.
func (c Config) awaitSpans(ctx context.Context) ([]span, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	for {
		spans, err := c.listSpans(ctx)
		if err == nil {
			return spans, nil
		}
		if code, refused := errors.AsType[*kerr.Error](err); ctx.Err() != nil || refused && !code.Retriable {
			return nil, fmt.Errorf("list the offsets of topic %q: %w", c.Topic, err)
		}
		time.Sleep(retryPause)
	}
}

// listSpans uses a new client, whose metadata cannot be from before the topic.
func (c Config) listSpans(ctx context.Context) ([]span, error) {
	cluster, err := c.connect()
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	admin := kadm.NewClient(cluster)
	starts, startErr := admin.ListStartOffsets(ctx, c.Topic)
	ends, endErr := admin.ListEndOffsets(ctx, c.Topic)
	for _, err := range []error{startErr, endErr, starts.Error(), ends.Error()} {
		if err != nil {
			return nil, err
		}
	}
	spans := make([]span, len(ends[c.Topic]))
	if len(spans) == 0 || len(starts[c.Topic]) != len(spans) {
		return nil, kerr.UnknownTopicOrPartition
	}
	for i := range spans {
		spans[i] = span{starts[c.Topic][int32(i)].Offset, ends[c.Topic][int32(i)].Offset}
	}
	return spans, nil
}
