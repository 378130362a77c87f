package restore_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/internal/recovery/replay"
	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/metadata"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func eager(c *broker.Config) { c.Log.CheckpointInterval = 10 * time.Millisecond }
func lazy(c *broker.Config)  { c.Log.CheckpointInterval = time.Hour }

// site is a broker with its clients.
type site struct {
	*brokertest.Broker
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
}

func attach(t *testing.T, b *brokertest.Broker) site {
	client := b.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	return site{b, t, client, kadm.NewClient(client)}
}

func newSite(t *testing.T, options ...brokertest.Option) site {
	t.Parallel()
	return attach(t, brokertest.Start(t, options...))
}

func (s site) create(topic string, partitions int32, settings map[string]*string) {
	must.Get(s.admin.CreateTopic(s.t.Context(), partitions, -1, settings, topic))(s.t)
}

func (s site) produce(client *kgo.Client, topic string, partition int32, values ...string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), brokertest.Timeout)
	defer cancel()
	for _, value := range values {
		key, _, _ := strings.Cut(value, "=")
		must.Succeed(
			s.t,
			client.ProduceSync(ctx, &kgo.Record{
				Topic: topic, Partition: partition, Key: []byte(key),
				Value: []byte(value),
			}).
				FirstErr(),
		)
	}
}

func (s site) awaitCheckpoint() {
	brokertest.Eventually(
		s.t,
		"the journal is empty",
		func() bool { return s.Int(`SELECT count(*) FROM journal`) == 0 },
	)
}

// successor returns a cluster with an empty database and the same bucket.
func (s site) successor() *brokertest.Cluster {
	c := brokertest.NewEmptyCluster(s.t)
	c.Bucket = s.Bucket
	return c
}

// restored starts a broker at the same address, on a restored database.
func (s site) restored(options ...brokertest.Option) (site, restore.Report) {
	s.t.Helper()
	c := s.successor()
	report := must.Get(restore.Run(s.t.Context(), c.PostgresURL, c.Bucket))(s.t)
	return attach(s.t, c.Start(append(options, func(c *broker.Config) { c.Listen = []string{s.Addr} })...)), report
}

// poll returns "offset:value" for each record up to the one whose value is last.
func poll(t *testing.T, client *kgo.Client, last string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Timeout)
	defer cancel()
	var seen []string
	for ctx.Err() == nil {
		for _, r := range client.PollFetches(ctx).Records() {
			if seen = append(seen, fmt.Sprintf("%d:%s", r.Offset, r.Value)); string(r.Value) == last {
				return strings.Join(seen, " ")
			}
		}
	}
	t.Fatalf("%q never came after %v", last, seen)
	return ""
}

func (s site) read(topic string, partition int32, last string) string {
	s.t.Helper()
	return poll(s.t, s.Client(kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}})), last)
}

func (s site) replay(options replay.Options) string {
	s.t.Helper()
	var seen []string
	must.Succeed(
		s.t,
		must.Get(replay.Open(s.t.Context(), s.Bucket, options))(
			s.t,
		).Run(s.t.Context(), func(_ int32, r record.Record) error {
			seen = append(seen, fmt.Sprintf("%d:%s", r.Offset, r.Value))
			return nil
		}),
	)
	return strings.Join(seen, " ")
}

func (s site) requireSound() {
	s.t.Helper()
	store := must.Get(metadata.OpenReadOnly(s.t.Context(), s.PostgresURL))(s.t)
	defer store.Close()
	must.Equal(s.t, "damage", []check.Damage{}, must.Get(check.Run(s.t.Context(), store, s.Bucket, true))(s.t).Damage)
}

func reached(report restore.Report) string {
	var parts []string
	for _, p := range report.Partitions {
		parts = append(parts, fmt.Sprintf("%s/%d:%d-%d%v", p.Topic, p.Partition, p.Start, p.End, p.Gaps))
	}
	return strings.Join(parts, " ")
}
