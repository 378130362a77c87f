//go:build integration

package imports

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/test/harness"
)

// filled are the topics that fillKafka writes.
var filled = []string{"orders", "prices", "trimmed", "codecs", "payments"}

var codecs = []kgo.CompressionCodec{
	kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
}

// kafkaClient returns a client of Kafka that sends each record to the partition that it names.
func (m *migration) kafkaClient(options ...kgo.Opt) *kgo.Client {
	return m.varve.Brokers[0].Client(append(options,
		kgo.SeedBrokers(m.kafka.Addr), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		// Kafka's broker hears of a topic only some time after its controller has created it.
		kgo.UnknownTopicRetries(-1))...)
}

// records returns so many records with seven keys between them, of which some have no value.
func records(topic string, partition, count int) (all []*kgo.Record) {
	for i := range count {
		r := &kgo.Record{
			Topic: topic, Partition: int32(partition), Key: fmt.Append(nil, "key-", i%7),
			Value:   fmt.Appendf(nil, "\x00\xff %d %s", i, strings.Repeat("squeeze ", 20)),
			Headers: []kgo.RecordHeader{{Key: "number", Value: fmt.Append(nil, i)}},
		}
		if i%10 == 9 {
			r.Value = nil
		}
		all = append(all, r)
	}
	return all
}

func (m *migration) produce(client *kgo.Client, records ...*kgo.Record) {
	m.t.Helper()
	must.Succeed(m.t, client.ProduceSync(harness.Context(m.t), records...).FirstErr())
}

func (m *migration) fillKafka() {
	t, producer := m.t, m.kafkaClient()
	admin := kadm.NewClient(producer)
	create := func(name string, partitions int, settings map[string]*string) {
		must.Get(admin.CreateTopic(harness.Context(t), int32(partitions), 1, settings, name))(t)
	}
	for _, name := range []string{"orders", "payments", "sales", "counts"} {
		create(name, 2, nil)
	}
	create("trimmed", 1, map[string]*string{"max.decompressed.message.bytes": new("1000000")})
	create("codecs", len(codecs), map[string]*string{"message.timestamp.type": new("LogAppendTime")})
	create("prices", 1, map[string]*string{
		"cleanup.policy": new("compact"), "segment.ms": new("100"), "min.cleanable.dirty.ratio": new("0"),
	})

	m.produce(producer, records("prices", 0, 50)...)
	m.produce(producer, records("trimmed", 0, 50)...)
	m.trim()
	for partition, codec := range codecs {
		m.produce(m.kafkaClient(kgo.ProducerBatchCompression(codec)), records("codecs", partition, 50)...)
	}
	m.transact("shop", new(kgo.TryCommit), new(kgo.TryAbort), new(kgo.TryCommit))
	m.transact("left-open", nil)
	m.transact("shop", new(kgo.TryAbort), new(kgo.TryCommit))

	acl := kadm.NewACLs().Allow("User:billing").AllowHosts().Topics("orders").
		Operations(kadm.OpRead).ResourcePatternType(kadm.ACLPatternLiteral)
	must.Succeed(t, must.Get(admin.CreateACLs(harness.Context(t), acl))(t)[0].Err)
	quota := kadm.AlterClientQuotaEntry{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("billing")}, {Type: "client-id"}},
		Ops: []kadm.AlterClientQuotaOp{
			{Key: "consumer_byte_rate", Value: 1000}, {Key: "request_percentage", Value: 5},
		},
	}
	altered := must.Get(admin.AlterClientQuotas(harness.Context(t), []kadm.AlterClientQuotaEntry{quota}))(t)
	must.Succeed(t, altered[0].Err)

	// A segment is closed, and so compacted, only when a later record comes.
	harness.Eventually(t, "Kafka to compact", func() bool {
		m.produce(producer, records("prices", 0, 3)...)
		first := m.guide.run("varve consume prices --json --limit 1 --brokers " + m.kafka.Addr)
		return !strings.Contains(first, `"offset":0,`)
	})
}

// trim moves a log's start into the middle of a batch.
func (m *migration) trim() {
	var start kadm.Offsets
	start.AddOffset("trimmed", 0, 25, -1)
	admin := kadm.NewClient(m.kafkaClient())
	harness.Eventually(m.t, "Kafka to delete records", func() bool {
		deleted, err := admin.DeleteRecords(m.t.Context(), start)
		return err == nil && deleted.Error() == nil
	})
}

// transact writes a transaction for each outcome. It leaves one open for nil.
func (m *migration) transact(id string, outcomes ...*kgo.TransactionEndTry) {
	producer := m.kafkaClient(kgo.TransactionalID(id), kgo.TransactionTimeout(15*time.Minute))
	for _, outcome := range outcomes {
		must.Succeed(m.t, producer.BeginTransaction())
		m.produce(producer, append(records("payments", 0, 5), records("payments", 1, 5)...)...)
		if outcome != nil {
			must.Succeed(m.t, producer.EndTransaction(harness.Context(m.t), *outcome))
		}
	}
}

// keepOrdering writes to "orders" in Kafka until stop is called, which returns once all of it has been acknowledged.
func (m *migration) keepOrdering() (stop func()) {
	producer := m.kafkaClient()
	ctx, cancel := context.WithCancel(m.t.Context())
	var writer sync.WaitGroup
	var err error
	writer.Go(func() {
		for ctx.Err() == nil && err == nil {
			both := append(records("orders", 0, 3), records("orders", 1, 3)...)
			err = errors.Join(err, producer.ProduceSync(m.t.Context(), both...).FirstErr())
			time.Sleep(50 * time.Millisecond)
		}
	})
	m.t.Cleanup(writer.Wait)
	return func() {
		cancel()
		writer.Wait()
		must.Succeed(m.t, err)
	}
}
