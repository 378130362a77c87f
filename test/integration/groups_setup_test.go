package integration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

const (
	groupTopic      = "orders"
	groupPartitions = 2
	quickBeat       = 100 * time.Millisecond
)

var protocols = map[string][]kgo.Opt{
	"eager":       {kgo.Balancers(kgo.RangeBalancer())},
	"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
	"uniform":     {kgo.Balancers(kgo.CooperativeStickyBalancer()), kgo.ServerSideBalancer()},
	"range":       {kgo.Balancers(kgo.RangeBalancer()), kgo.ServerSideBalancer()},
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func withPartitions(n int) brokertest.Option {
	return func(c *broker.Config) { c.Gateway.DefaultPartitions = n }
}

func quickHeartbeats(c *broker.Config) {
	c.Groups.HeartbeatInterval, c.Groups.ReconcileInterval = quickBeat, quickBeat
}

// groupFixture is a broker with one topic. A record's value is its offset.
type groupFixture struct {
	*brokertest.Broker
	t        testing.TB
	protocol []kgo.Opt
	producer *kgo.Client
	admin    *kadm.Client
	end      int
}

func newGroupFixture(t testing.TB, b *brokertest.Broker, protocol ...kgo.Opt) *groupFixture {
	w := &groupFixture{Broker: b, t: t, protocol: protocol}
	w.producer = b.Client(kgo.AllowAutoTopicCreation(), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0))
	w.admin = kadm.NewClient(w.producer)
	w.produce(5)
	return w
}

func start(t *testing.T, protocol ...kgo.Opt) *groupFixture {
	return newGroupFixture(t, brokertest.Start(t, withPartitions(groupPartitions), quickHeartbeats), protocol...)
}

func eachProtocol(t *testing.T, test func(*testing.T, *groupFixture)) {
	for name, protocol := range protocols {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t, protocol...))
		})
	}
}

// produce adds n records to each partition.
func (w *groupFixture) produce(n int) {
	w.t.Helper()
	var records []*kgo.Record
	for ; n > 0; n, w.end = n-1, w.end+1 {
		for p := range int32(groupPartitions) {
			records = append(records, &kgo.Record{Topic: groupTopic, Partition: p, Value: []byte(strconv.Itoa(w.end))})
		}
	}
	ok(w.t, w.producer.ProduceSync(w.t.Context(), records...).FirstErr())
}

// member is a franz-go consumer that polls until it is stopped.
type member struct {
	client *kgo.Client
	stop   func()

	mu      sync.Mutex
	owned   map[int32]bool
	changes int
	seen    [groupPartitions][]string
}

func (w *groupFixture) join(group string, options ...kgo.Opt) *member {
	m := &member{owned: map[int32]bool{}}
	track := func(owned bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
			m.mu.Lock()
			defer m.mu.Unlock()
			for _, p := range changed[groupTopic] {
				m.owned[p] = owned
				m.changes++
			}
			maps.DeleteFunc(m.owned, func(_ int32, owned bool) bool { return !owned })
		}
	}
	m.client = w.Client(slices.Concat([]kgo.Opt{
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(groupTopic), kgo.HeartbeatInterval(quickBeat), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(track(true)),
		kgo.OnPartitionsRevoked(track(false)), kgo.OnPartitionsLost(track(false)),
	}, w.protocol, options)...)
	ctx, cancel := context.WithCancel(context.Background())
	var polling sync.WaitGroup
	polling.Go(func() {
		for ctx.Err() == nil {
			records := m.client.PollFetches(ctx).Records()
			m.mu.Lock()
			for _, r := range records {
				m.seen[r.Partition] = append(m.seen[r.Partition], string(r.Value))
			}
			m.mu.Unlock()
		}
	})
	m.stop = sync.OnceFunc(func() {
		cancel()
		polling.Wait()
		m.client.Close()
	})
	w.t.Cleanup(m.stop)
	return m
}

func (w *groupFixture) commit(m *member) {
	w.t.Helper()
	ok(w.t, m.client.CommitUncommittedOffsets(w.t.Context()))
}

// awaitShares waits until the members own that many distinct partitions each, in any order.
func (w *groupFixture) awaitShares(members []*member, want ...int) {
	w.t.Helper()
	brokertest.Eventually(w.t, fmt.Sprint("the shares are ", want), func() bool {
		var sizes []int
		all, total := map[int32]bool{}, 0
		for _, m := range members {
			m.mu.Lock()
			sizes, total = append(sizes, len(m.owned)), total+len(m.owned)
			maps.Copy(all, m.owned)
			m.mu.Unlock()
		}
		slices.Sort(sizes)
		return slices.Equal(sizes, want) && len(all) == total
	})
}

// awaitRecords requires that the member sees each partition from that offset to the end, in order and once.
func (w *groupFixture) awaitRecords(m *member, from int) {
	w.t.Helper()
	var want []string
	for offset := from; offset < w.end; offset++ {
		want = append(want, strconv.Itoa(offset))
	}
	for p := range groupPartitions {
		var got []string
		brokertest.Eventually(w.t, "the last record arrives", func() bool {
			m.mu.Lock()
			defer m.mu.Unlock()
			got = slices.Clone(m.seen[p])
			return slices.Contains(got, want[len(want)-1])
		})
		if !slices.Equal(got, want) {
			w.t.Fatalf("partition %d gave %v, want %v", p, got, want)
		}
	}
}

// committed returns the group's offset in each partition, or -1.
func (w *groupFixture) committed(group string) [groupPartitions]int64 {
	w.t.Helper()
	fetched, err := w.admin.FetchOffsets(w.t.Context(), group)
	ok(w.t, err)
	offsets := [groupPartitions]int64{-1, -1}
	fetched.Each(func(o kadm.OffsetResponse) { offsets[o.Partition] = o.At })
	return offsets
}
