//go:build integration

// Franzgo drives franz-go for the client suite.
package main

import (
	"context"
	"errors"
	"os"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/varvelog/varve/test/compat/clients/programs/command"
)

func main() {
	os.Exit(command.Run(map[string]func(*command.Command) error{
		"produce": produce, "consume": consume, "read": read, "transact": transact,
	}))
}

func newClient(c *command.Command, opts ...kgo.Opt) (*kgo.Client, error) {
	opts = append(opts, kgo.SeedBrokers(c.Brokers...), kgo.DialTLSConfig(c.TLS),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)))
	if c.ClientID != "" {
		opts = append(opts, kgo.ClientID(c.ClientID))
	}
	if c.ReadCommitted {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	switch c.Mechanism {
	case "PLAIN":
		opts = append(opts, kgo.SASL(plain.Auth{User: c.Username, Pass: c.Password}.AsMechanism()))
	case "SCRAM-SHA-256":
		opts = append(opts, kgo.SASL(scram.Auth{User: c.Username, Pass: c.Password}.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		opts = append(opts, kgo.SASL(scram.Auth{User: c.Username, Pass: c.Password}.AsSha512Mechanism()))
	}
	return kgo.NewClient(opts...)
}

func newRecord(c *command.Command, key, value []byte) *kgo.Record {
	record := &kgo.Record{Topic: c.Topic, Key: key, Value: value}
	for _, header := range c.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader(header))
	}
	return record
}

func show(r *kgo.Record) {
	var headers []command.Header
	for _, header := range r.Headers {
		headers = append(headers, command.Header(header))
	}
	command.Print(r.Partition, r.Offset, r.Timestamp, r.Key, r.Value, headers)
}

func produce(c *command.Command) error {
	codecs := map[string]kgo.CompressionCodec{
		"": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	client, err := newClient(c, kgo.ProducerBatchCompression(codecs[c.Codec]))
	if err != nil {
		return err
	}
	defer client.Close()
	var records []*kgo.Record
	for key, value := range command.Input() {
		records = append(records, newRecord(c, key, value))
	}
	return client.ProduceSync(context.Background(), records...).FirstErr()
}

func consume(c *command.Command) error {
	client, err := newClient(c, kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topic))
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx := command.UntilEndOfInput(); ctx.Err() == nil; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			return err
		}
		fetches.EachRecord(show)
	}
	return client.CommitUncommittedOffsets(context.Background())
}

func read(c *command.Command) error {
	ctx := context.Background()
	// A transaction's marker may hold a partition's last offset.
	client, err := newClient(c, kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	listEnds := admin.ListEndOffsets
	if c.ReadCommitted {
		listEnds = admin.ListCommittedOffsets
	}
	ends, err := listEnds(ctx, c.Topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return err
	}
	var starts kadm.ListedOffsets
	if c.Time.IsZero() {
		starts, err = admin.ListStartOffsets(ctx, c.Topic)
	} else {
		starts, err = admin.ListOffsetsAfterMilli(ctx, c.Time.UnixMilli(), c.Topic)
	}
	if err := errors.Join(err, starts.Error()); err != nil {
		return err
	}
	unfinished := map[int32]int64{}
	for partition, end := range ends[c.Topic] {
		if starts[c.Topic][partition].Offset < end.Offset {
			unfinished[partition] = end.Offset
		}
	}
	client.AddConsumePartitions(starts.KOffsets())
	for len(unfinished) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if !record.Attrs.IsControl() {
				show(record)
			}
			if record.Offset+1 >= unfinished[record.Partition] {
				delete(unfinished, record.Partition)
			}
		}
	}
	return nil
}

func transact(c *command.Command) error {
	ctx := context.Background()
	client, err := newClient(c, kgo.TransactionalID(c.TransactionalID))
	if err != nil {
		return err
	}
	defer client.Close()
	return command.Transaction{
		Begin:  client.BeginTransaction,
		Commit: func() error { return client.EndTransaction(ctx, kgo.TryCommit) },
		Abort:  func() error { return client.EndTransaction(ctx, kgo.TryAbort) },
		Send: func(key, value []byte) error {
			return client.ProduceSync(ctx, newRecord(c, key, value)).FirstErr()
		},
		IsFenced: func(err error) bool { return errors.Is(err, kerr.ProducerFenced) },
	}.Serve()
}
