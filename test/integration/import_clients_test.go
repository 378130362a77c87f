package integration

import (
	"context"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// offsetReaders each start a client at the beginning of the imported topic. Its next record's offset comes from the
// function that they return.
var offsetReaders = map[string]func(context.Context, *testing.T, *brokertest.Broker) func() int64{
	"franz-go": func(ctx context.Context, t *testing.T, b *brokertest.Broker) func() int64 {
		client := b.Client(kgo.ConsumeTopics(importedName))
		return func() int64 {
			for {
				fetches := client.PollRecords(ctx, 1)
				if must.Succeed(t, fetches.Err()); fetches.NumRecords() > 0 {
					return fetches.Records()[0].Offset
				}
			}
		}
	},
	"kafka-go": func(ctx context.Context, t *testing.T, b *brokertest.Broker) func() int64 {
		reader := kafkago.NewReader(kafkago.ReaderConfig{
			Brokers: []string{b.Addr}, Topic: importedName, MaxWait: quickBeat,
		})
		t.Cleanup(func() { _ = reader.Close() })
		return func() int64 { return must.Get(reader.ReadMessage(ctx))(t).Offset }
	},
	"sarama": func(ctx context.Context, t *testing.T, b *brokertest.Broker) func() int64 {
		config := sarama.NewConfig()
		config.Consumer.MaxWaitTime = quickBeat
		consumer := must.Get(sarama.NewConsumer([]string{b.Addr}, config))(t)
		partition := must.Get(consumer.ConsumePartition(importedName, 0, sarama.OffsetOldest))(t)
		t.Cleanup(func() { _, _ = partition.Close(), consumer.Close() })
		return func() int64 {
			select {
			case m := <-partition.Messages():
				return m.Offset
			case <-ctx.Done():
				return -1
			}
		}
	},
}

func TestClientsReadAcrossImportedGapsAndThePromotion(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Timeout)
	defer cancel()
	tp := beginImport(t, b, sourceTopic(1))
	r := rangeOf(0, at(10, batchOf("a=1")), at(20, batchOf("b=2")))
	r.LogStart, r.End = 5, 30
	tp.copyRange(r)
	readers := map[string]func() int64{}
	for name, start := range offsetReaders {
		readers[name] = start(ctx, t, b)
		must.Equal(t, name+"'s first offsets", []int64{10, 20}, []int64{readers[name](), readers[name]()})
	}
	tp.copyBatches(30, at(40, batchOf("c=3")))
	tp.promote(41)
	tp.storeOwn(batchOf("d=4"))
	for name, next := range readers {
		must.Equal(t, name+"'s later offsets", []int64{40, 41}, []int64{next(), next()})
	}
}
