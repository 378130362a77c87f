package harness

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Client returns a franz-go client that starts from this broker and closes with the test. It is quick to retry, so that
// waits measure the broker and not the client.
func (b *Broker) Client(options ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(b.Addr),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.MetadataMinAge(50 * time.Millisecond),
	}, options...)...)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(client.Close)
	return client
}

// CreateTopic creates a topic with the default configuration.
func (b *Broker) CreateTopic(name string, partitions int32) {
	b.t.Helper()
	client := b.Client()
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(Context(b.t), partitions, 1, nil, name); err != nil {
		b.t.Fatalf("create topic %s: %v", name, err)
	}
}

// Context returns a context that ends after Timeout, or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}
