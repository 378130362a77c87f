//go:build integration

package bench

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
)

const idlePartitions = 100

// BenchmarkBesideWaitingConsumers times a producer's acknowledgements while 10,000 consumers each wait on 100 idle
// partitions. By default franz-go asks to wait 5 s, and Java and librdkafka 500 ms.
func BenchmarkBesideWaitingConsumers(b *testing.B) {
	for _, maxWait := range []time.Duration{5 * time.Second, 500 * time.Millisecond} {
		b.Run(maxWait.String(), func(b *testing.B) {
			// All come from one address, and the producer needs connections too.
			broker := harness.StartDev(b, "--lease", "30s", "--max-connections", "10010",
				"--max-connections-per-address", "10010")
			broker.CreateTopic(topic, 1)
			broker.CreateTopic("idle", idlePartitions)
			client := broker.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0))
			ctx, value := b.Context(), noise(recordBytes)
			produce := func() error { return client.ProduceSync(ctx, &kgo.Record{Value: value}).FirstErr() }
			timeOf(b, produce) // to connect and get a producer id

			count, idle := harness.Size(10_000, 20), must.Get(kadm.NewClient(client).ListTopics(ctx, "idle"))(b)["idle"]
			consumers := startWaitingConsumers(b, broker.Addr, count, idleFetchFrame(idle, maxWait), maxWait)
			harness.Eventually(b, "a round of fetches", func() bool { return consumers.answers.Load() >= int64(count) })

			cpuSeconds := func() float64 { return broker.Metrics()["process_cpu_seconds_total"] }
			began, cpuBefore, answersBefore := time.Now(), cpuSeconds(), consumers.answers.Load()
			var times []time.Duration
			for b.Loop() {
				time.Sleep(10 * time.Millisecond)
				times = append(times, timeOf(b, produce))
			}
			seconds, cpu := time.Since(began).Seconds(), cpuSeconds()-cpuBefore
			fetches := float64(consumers.answers.Load() - answersBefore)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileMillis(times, 50), "p50-ms")
			b.ReportMetric(percentileMillis(times, 99), "p99-ms")
			b.ReportMetric(fetches/seconds, "fetches/s")
			b.ReportMetric(cpu/seconds, "cores")
			b.ReportMetric(float64(broker.PeakRSS()>>20), "peak-MiB")
			b.ReportMetric(float64(consumers.disconnections.Load()), "disconnections")
			if lost := consumers.disconnections.Load(); lost > 0 {
				b.Errorf("consumers were disconnected %d times", lost)
			}
		})
	}
}

// idleFetchFrame returns the request that franz-go sends to a broker that has declined a fetch session.
func idleFetchFrame(idle kadm.TopicDetail, maxWait time.Duration) []byte {
	wanted := kmsg.FetchRequestTopic{TopicID: idle.ID}
	for _, detail := range idle.Partitions.Sorted() {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.PartitionMaxBytes = detail.Partition, detail.LeaderEpoch, 1<<20
		wanted.Partitions = append(wanted.Partitions, p)
	}
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 18, 1, 50<<20, int32(maxWait.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{wanted}
	return harness.Frame(req)
}

// waitingConsumers each send one request over and over, and connect again if they are cut off.
type waitingConsumers struct{ answers, disconnections atomic.Int64 }

// startWaitingConsumers starts them one after the other, over the time of one wait.
func startWaitingConsumers(b *testing.B, addr string, count int, frame []byte, wait time.Duration) *waitingConsumers {
	c, ctx, began := new(waitingConsumers), b.Context(), time.Now()
	var all sync.WaitGroup
	b.Cleanup(all.Wait)
	for i := range count {
		time.Sleep(time.Until(began.Add(wait * time.Duration(i) / time.Duration(count))))
		all.Go(func() {
			for ctx.Err() == nil {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
				if err == nil {
					stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
					c.fetchUntilClosed(conn, frame)
					stop()
					_ = conn.Close()
				}
				c.disconnections.Add(1)
			}
		})
	}
	return c
}

func (c *waitingConsumers) fetchUntilClosed(conn net.Conn, frame []byte) {
	for {
		var size int32
		_, err := conn.Write(frame)
		if err == nil {
			err = binary.Read(conn, binary.BigEndian, &size)
		}
		if err == nil {
			_, err = io.CopyN(io.Discard, conn, int64(size))
		}
		if err != nil {
			return
		}
		c.answers.Add(1)
	}
}
