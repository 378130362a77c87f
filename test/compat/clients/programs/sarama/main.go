//go:build integration

// Sarama drives IBM's Sarama for the client suite.
package main

import (
	"cmp"
	"errors"
	"log"
	"os"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/test/compat/clients/programs/command"
)

func main() {
	sarama.Logger = log.Default()
	os.Exit(command.Run(map[string]func(*command.Command) error{
		"produce": produce, "consume": consume, "read": read, "transact": transact,
	}))
}

func newConfig(c *command.Command) *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = cmp.Or(c.ClientID, config.ClientID)
	config.Producer.Return.Successes = true // SyncProducer requires it.
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if c.ReadCommitted {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	config.Net.TLS.Enable, config.Net.TLS.Config = c.TLS != nil, c.TLS
	if c.Mechanism != "" {
		hashes := map[string]scram.HashGeneratorFcn{"SCRAM-SHA-256": scram.SHA256, "SCRAM-SHA-512": scram.SHA512}
		sasl := &config.Net.SASL
		sasl.Enable, sasl.Mechanism = true, sarama.SASLMechanism(c.Mechanism)
		sasl.User, sasl.Password = c.Username, c.Password
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: hashes[c.Mechanism]} }
	}
	return config
}

// scramClient supplies the SCRAM that Sarama leaves to its user.
type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

func (s *scramClient) Begin(user, password, authzID string) error {
	client, err := s.hash.NewClient(user, password, authzID)
	if err != nil {
		return err
	}
	s.ClientConversation = client.NewConversation()
	return nil
}

func newMessage(c *command.Command, key, value []byte) *sarama.ProducerMessage {
	message := &sarama.ProducerMessage{Topic: c.Topic, Key: sarama.ByteEncoder(key), Value: sarama.ByteEncoder(value)}
	for _, header := range c.Headers {
		message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header.Key), Value: header.Value})
	}
	return message
}

func show(m *sarama.ConsumerMessage) {
	var headers []command.Header
	for _, header := range m.Headers {
		headers = append(headers, command.Header{Key: string(header.Key), Value: header.Value})
	}
	command.Print(m.Partition, m.Offset, m.Timestamp, m.Key, m.Value, headers)
}

func produce(c *command.Command) error {
	config := newConfig(c)
	if err := config.Producer.Compression.UnmarshalText([]byte(cmp.Or(c.Codec, "none"))); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer(c.Brokers, config)
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	for key, value := range command.Input() {
		messages = append(messages, newMessage(c, key, value))
	}
	return errors.Join(producer.SendMessages(messages), producer.Close())
}

func consume(c *command.Command) error {
	group, err := sarama.NewConsumerGroup(c.Brokers, c.Group, newConfig(c))
	if err != nil {
		return err
	}
	// Consume returns at each rebalance.
	for ctx := command.UntilEndOfInput(); ctx.Err() == nil; {
		if err := group.Consume(ctx, []string{c.Topic}, printer{}); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return group.Close()
}

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		show(message)
		session.MarkMessage(message, "")
	}
	return nil
}

func read(c *command.Command) error {
	client, err := sarama.NewClient(c.Brokers, newConfig(c))
	if err != nil {
		return err
	}
	consumer, err := sarama.NewConsumerFromClient(client)
	if err != nil {
		return err
	}
	partitions, err := client.Partitions(c.Topic)
	if err != nil {
		return err
	}
	var readers errgroup.Group
	for _, partition := range partitions {
		readers.Go(func() error { return readPartition(c, client, consumer, partition) })
	}
	return errors.Join(readers.Wait(), consumer.Close(), client.Close())
}

func readPartition(c *command.Command, client sarama.Client, consumer sarama.Consumer, partition int32) error {
	from := sarama.OffsetOldest
	if !c.Time.IsZero() {
		from = c.Time.UnixMilli()
	}
	start, err := client.GetOffset(c.Topic, partition, from)
	if err != nil {
		return err
	}
	end, err := client.GetOffset(c.Topic, partition, sarama.OffsetNewest)
	if err != nil || start < 0 || start >= end {
		return err
	}
	reader, err := consumer.ConsumePartition(c.Topic, partition, start)
	if err != nil {
		return err
	}
	for message := range reader.Messages() {
		show(message)
		if message.Offset+1 >= end {
			return reader.Close()
		}
	}
	return errors.New("the partition's consumer gave up")
}

func transact(c *command.Command) error {
	config := newConfig(c)
	config.Producer.Transaction.ID = c.TransactionalID
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	producer, err := sarama.NewSyncProducer(c.Brokers, config)
	if err != nil {
		return err
	}
	err = command.Transaction{
		Begin:  producer.BeginTxn,
		Commit: producer.CommitTxn,
		Abort:  producer.AbortTxn,
		Send: func(key, value []byte) error {
			_, _, err := producer.SendMessage(newMessage(c, key, value))
			return err
		},
		IsFenced: func(err error) bool { return errors.Is(err, sarama.ErrProducerFenced) },
	}.Serve()
	return errors.Join(err, producer.Close())
}
