//go:build integration

package bench

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
)

// BenchmarkShortLivedProducers has 20,000 idempotent producers each write once to 100 partitions. It reports the
// broker's memory, the processor time of a checkpoint after 15 more, and the memory of a broker that takes them all
// over.
func BenchmarkShortLivedProducers(b *testing.B) {
	const partitions, eachMinute = 100, 15
	for b.Loop() {
		broker := harness.StartDev(b)
		client := broker.Client()
		admin := kadm.NewClient(client)
		created := must.Get(admin.CreateTopic(b.Context(), partitions, 1, nil, topic))(b)
		p := shortLived{b, client, created}
		first := must.Get(p.newProducer())(b)
		must.Get(p.write(first))(b)
		p.run(harness.Size(20_000, 100) - 1)

		// From here on, a checkpoint follows each write within a second or two.
		soon := []kadm.AlterConfig{{Name: "segment.ms", Value: new("1000")}}
		must.Get(admin.AlterTopicConfigs(b.Context(), soon, topic))(b)
		cpuOnceCheckpointed := func() (seconds float64) {
			broker.WaitUntil("to checkpoint", func() bool {
				metrics := broker.Metrics()
				seconds = metrics["process_cpu_seconds_total"]
				return metrics["varve_uncheckpointed_bytes"] == 0
			})
			return seconds
		}
		before := cpuOnceCheckpointed()
		p.run(eachMinute)
		b.ReportMetric(1000*(cpuOnceCheckpointed()-before), "checkpoint-cpu-ms")
		b.ReportMetric(float64(broker.PeakRSS()>>20), "peak-MiB")

		broker.Stop()
		broker.Start()
		p.client = broker.Client()
		broker.WaitUntil("to answer a retry", func() bool {
			offset, err := p.write(first)
			if err == nil && offset != 0 {
				b.Fatalf("the first producer's retry was stored again, at offset %d", offset)
			}
			return err == nil
		})
		b.ReportMetric(float64(broker.PeakRSS()>>20), "takeover-peak-MiB")
		b.ReportMetric(broker.Metrics()["process_cpu_seconds_total"], "takeover-cpu-s")
	}
}

// shortLived sends the requests of producers that write one record to each partition of a topic.
type shortLived struct {
	b      *testing.B
	client *kgo.Client
	topic  kadm.CreateTopicResponse
}

func (p shortLived) run(producers int) {
	var running errgroup.Group
	running.SetLimit(32)
	for range producers {
		running.Go(func() error {
			id, err := p.newProducer()
			if err == nil {
				_, err = p.write(id)
			}
			return err
		})
	}
	must.Succeed(p.b, running.Wait())
}

func (p shortLived) newProducer() (int64, error) {
	resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(p.b.Context(), p.client)
	if err != nil {
		return 0, err
	}
	return resp.ProducerID, kerr.ErrorForCode(resp.ErrorCode)
}

// write sends a producer's first batch, and returns the highest offset that it was given.
func (p shortLived) write(producer int64) (offset int64, err error) {
	spec := recordtest.Spec{Idempotent: true, ProducerID: producer}
	batch := recordtest.Build(spec, recordtest.Item{Value: []byte("a")})
	sent := kmsg.ProduceRequestTopic{Topic: p.topic.Topic, TopicID: p.topic.ID}
	for index := range p.topic.NumPartitions {
		sent.Partitions = append(sent.Partitions, kmsg.ProduceRequestTopicPartition{Partition: index, Records: batch})
	}
	req := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{sent}}
	resp, err := req.RequestWith(p.b.Context(), p.client.SeedBrokers()[0])
	if err != nil {
		return 0, err
	}
	for _, answer := range resp.Topics[0].Partitions {
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
			return 0, fmt.Errorf("producer %d: %w", producer, err)
		}
		offset = max(offset, answer.BaseOffset)
	}
	return offset, nil
}
