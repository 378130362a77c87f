//go:build integration

// Kafkago drives Segment's kafka-go for the client suite.
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"os"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/test/compat/clients/programs/command"
)

func main() {
	os.Exit(command.Run(map[string]func(*command.Command) error{"produce": produce, "consume": consume, "read": read}))
}

func newDialer(c *command.Command) (*kafka.Dialer, error) {
	dialer := *kafka.DefaultDialer
	dialer.ClientID, dialer.TLS = c.ClientID, c.TLS
	var err error
	switch c.Mechanism {
	case "PLAIN":
		dialer.SASLMechanism = plain.Mechanism{Username: c.Username, Password: c.Password}
	case "SCRAM-SHA-256":
		dialer.SASLMechanism, err = scram.Mechanism(scram.SHA256, c.Username, c.Password)
	case "SCRAM-SHA-512":
		dialer.SASLMechanism, err = scram.Mechanism(scram.SHA512, c.Username, c.Password)
	}
	return &dialer, err
}

func show(m kafka.Message) {
	var headers []command.Header
	for _, header := range m.Headers {
		headers = append(headers, command.Header(header))
	}
	command.Print(int32(m.Partition), m.Offset, m.Time, m.Key, m.Value, headers)
}

// produce keeps a Writer's defaults, which are acks=0 and round-robin placement.
func produce(c *command.Command) error {
	dialer, err := newDialer(c)
	if err != nil {
		return err
	}
	writer := &kafka.Writer{
		Addr:      kafka.TCP(c.Brokers...),
		Topic:     c.Topic,
		Transport: &kafka.Transport{ClientID: dialer.ClientID, TLS: dialer.TLS, SASL: dialer.SASLMechanism},
	}
	if err := writer.Compression.UnmarshalText([]byte(cmp.Or(c.Codec, "none"))); err != nil {
		return err
	}
	var headers []kafka.Header
	for _, header := range c.Headers {
		headers = append(headers, kafka.Header(header))
	}
	var messages []kafka.Message
	for key, value := range command.Input() {
		messages = append(messages, kafka.Message{Key: key, Value: value, Headers: headers})
	}
	return errors.Join(writer.WriteMessages(context.Background(), messages...), writer.Close())
}

func consume(c *command.Command) error {
	dialer, err := newDialer(c)
	if err != nil {
		return err
	}
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: c.Brokers, Topic: c.Topic, GroupID: c.Group, Dialer: dialer, ErrorLogger: log.Default(),
	})
	for ctx := command.UntilEndOfInput(); ; {
		message, err := reader.FetchMessage(ctx)
		if errors.Is(err, context.Canceled) {
			return reader.Close()
		} else if err != nil {
			return err
		}
		show(message)
		if err := reader.CommitMessages(context.Background(), message); err != nil {
			return err
		}
	}
}

func read(c *command.Command) error {
	dialer, err := newDialer(c)
	if err != nil {
		return err
	}
	partitions, err := dialer.LookupPartitions(context.Background(), "tcp", c.Brokers[0], c.Topic)
	if err != nil {
		return err
	}
	var readers errgroup.Group
	for _, partition := range partitions {
		readers.Go(func() error { return readPartition(c, dialer, partition) })
	}
	return readers.Wait()
}

func readPartition(c *command.Command, dialer *kafka.Dialer, partition kafka.Partition) error {
	ctx := context.Background()
	conn, err := dialer.DialPartition(ctx, "tcp", c.Brokers[0], partition)
	if err != nil {
		return err
	}
	start, end, err := conn.ReadOffsets()
	if err == nil && !c.Time.IsZero() {
		start, err = conn.ReadOffset(c.Time)
	}
	if err := errors.Join(err, conn.Close()); err != nil || start < 0 || start >= end {
		return err
	}
	// The reader ends with the process: Close would wait out a long poll.
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: c.Brokers, Topic: c.Topic, Partition: partition.ID, Dialer: dialer, ErrorLogger: log.Default(),
	})
	if err := reader.SetOffset(start); err != nil {
		return err
	}
	for reader.Offset() < end {
		message, err := reader.ReadMessage(ctx)
		if err != nil {
			return err
		}
		show(message)
	}
	return nil
}
