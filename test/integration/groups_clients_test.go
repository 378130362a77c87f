package integration

import (
	"context"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestKafkaGoResumesFromItsCommits(t *testing.T) {
	t.Parallel()
	w := start(t)
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Timeout)
	defer cancel()
	var next [groupPartitions]int64
	for range 2 {
		reader := kafkago.NewReader(
			kafkago.ReaderConfig{Brokers: []string{w.Addr}, GroupID: "g", Topic: groupTopic, MaxWait: quickBeat},
		)
		for range 5 {
			m, err := reader.ReadMessage(ctx)
			if err != nil || m.Offset != next[m.Partition] {
				t.Fatalf("read offset %d of partition %d, %v; expected %v", m.Offset, m.Partition, err, next)
			}
			next[m.Partition]++
		}
		ok(t, reader.Close())
	}
	if got := w.committed("g"); got != [groupPartitions]int64{5, 5} {
		t.Errorf("offsets = %v", got)
	}
}

type saramaHandler struct{}

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		session.Commit()
	}
	return nil
}

func TestSaramaConsumesAndCommits(t *testing.T) {
	t.Parallel()
	for _, version := range []sarama.KafkaVersion{sarama.V0_11_0_0, sarama.DefaultVersion, sarama.MaxVersion} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			w := start(t)
			config := sarama.NewConfig()
			config.Version, config.Consumer.Offsets.Initial = version, sarama.OffsetOldest
			config.Consumer.MaxWaitTime = quickBeat // each commit queues behind a fetch
			consumers, err := sarama.NewConsumerGroup([]string{w.Addr}, "g", config)
			ok(t, err)
			ctx, cancel := context.WithCancel(t.Context())
			ended := make(chan error, 1)
			go func() { ended <- consumers.Consume(ctx, []string{groupTopic}, saramaHandler{}) }()
			brokertest.Eventually(t, "everything is committed",
				func() bool { return w.committed("g") == [groupPartitions]int64{5, 5} })
			cancel()
			ok(t, <-ended)
			ok(t, consumers.Close())
		})
	}
}
