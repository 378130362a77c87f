package integration

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// durableGroupFixture has a Postgres that fsyncs, and the default heartbeat intervals.
func durableGroupFixture(b *testing.B, partitions int, protocol ...kgo.Opt) *groupFixture {
	cluster := brokertest.NewCluster(b, withPartitions(partitions))
	cluster.PostgresURL = pgtest.StartServer(b, nil).URL(b)
	return newGroupFixture(b, cluster.Start(), protocol...)
}

// BenchmarkCommits has the members of 100 groups each commit one offset at a time.
func BenchmarkCommits(b *testing.B) {
	const groups = 100
	w := durableGroupFixture(b, groupPartitions)
	var conns [groups]*wire
	var members [groups]string
	for i := range conns {
		conns[i] = w.wire(w.Broker, newest)
		members[i] = conns[i].form(fmt.Sprint("g", i))
	}
	var sent atomic.Int64
	var committers sync.WaitGroup
	b.ResetTimer()
	for i, c := range conns {
		committers.Go(func() {
			for sent.Add(1) <= int64(b.N) {
				if code := c.commit(fmt.Sprint("g", i), members[i], 1, 0, ""); code != 0 {
					b.Errorf("commit: code %d", code)
					return
				}
			}
		})
	}
	committers.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "commits/s")
}

// BenchmarkSettle times 200 franz-go consumers, with their default heartbeats, from the first one's start until each
// owns one of 200 partitions.
func BenchmarkSettle(b *testing.B) {
	const size = 200
	for _, name := range []string{"eager", "cooperative", "uniform", "range"} {
		b.Run(name, func(b *testing.B) {
			w := durableGroupFixture(b, size, protocols[name]...)
			for round := 0; b.Loop(); round++ {
				members := make([]*member, size)
				for i := range members {
					members[i] = w.join(fmt.Sprint("g", round), kgo.HeartbeatInterval(3*time.Second),
						kgo.FetchMaxWait(5*time.Second))
				}
				w.awaitShares(members, slices.Repeat([]int{1}, size)...)
				b.StopTimer()
				var stopping sync.WaitGroup
				for _, m := range members {
					stopping.Go(m.stop)
				}
				stopping.Wait()
				b.StartTimer()
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/settle")
		})
	}
}
