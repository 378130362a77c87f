package harness

import (
	"github.com/twmb/franz-go/pkg/kgo"
)

// Follower gathers a topic's committed records, from its start.
type Follower struct {
	client  *kgo.Client
	records []*kgo.Record
}

// Follow starts to read a topic, which need not exist yet.
func (b *Broker) Follow(topic string, options ...kgo.Opt) *Follower {
	b.t.Helper()
	defaults := []kgo.Opt{kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted())}
	return &Follower{client: b.Client(append(defaults, options...)...)}
}

// Records returns all that has arrived, each partition's in order, and does not wait.
func (f *Follower) Records() []*kgo.Record {
	f.records = append(
		f.records,
		f.client.PollFetches(nil).Records()...) //nolint:staticcheck // nil asks for what is buffered
	return f.records
}
