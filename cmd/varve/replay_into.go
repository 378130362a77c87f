package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/compaction/replay"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/internal/record"
	"github.com/varvelog/varve/metadata"
)

// replayInto produces the records of r into the topic of --into.
func replayInto(c *cli.Context, cluster *client.Client, r *replay.Replay, records recordSource) error {
	options := client.ProduceOptions{Topic: c.String("into"), Repartition: c.Bool("repartition")}
	for _, reach := range r.Reaches() {
		if reach.End > reach.Start {
			options.SourcePartitions = int(reach.Partition) + 1
		}
	}
	if c.Bool("create") {
		topic := client.NewTopic{
			Name: options.Topic, Partitions: new(len(r.Topic.Partitions)), Settings: inherited(r.Topic),
		}
		if _, err := cluster.EnsureTopic(c.Context, topic); err != nil {
			return err
		}
	}
	needed, err := cluster.NeedsSurvey(c.Context, options.Topic, r.Since())
	if err != nil {
		return err
	}
	if needed {
		say(c, "Checking that %q would keep every record.", options.Topic)
		if options.Survey, err = surveyReplay(c.Context, r, options); err != nil {
			return err
		}
	}
	source := startPipe(c.Context, records)
	defer source.stop()
	count, err := cluster.Produce(c.Context, source, options)
	if err != nil {
		return afterProducing(count, err)
	}
	return nil
}

// surveyReplay runs r without producing, and rewinds it.
func surveyReplay(ctx context.Context, r *replay.Replay, options client.ProduceOptions) (*client.Survey, error) {
	defer r.Rewind()
	source := startPipe(ctx, func(ctx context.Context, emit func(int32, record.Record) error) error {
		// Damage must not hold back the records around it. The second run meets it again, and reports it.
		_ = r.Run(ctx, emit)
		return ctx.Err()
	})
	defer source.stop()
	return client.TakeSurvey(ctx, source, options)
}

// inherited returns the settings without which a copy would refuse the topic's records, or expire them.
func inherited(topic metadata.CatalogTopic) (settings []client.Setting) {
	for _, name := range []string{
		"cleanup.policy", "max.message.bytes", "message.timestamp.after.max.ms", "retention.bytes", "retention.ms",
	} {
		if value, set := topic.Overrides[name]; set {
			settings = append(settings, client.Setting{Name: name, Value: value})
		}
	}
	return settings
}

// recordPipe is a client.Source that a goroutine fills from a replay.
type recordPipe struct {
	inputs chan client.Input
	err    error // set before inputs is closed
	// stop ends the goroutine, and waits for it.
	stop func()
}

func startPipe(ctx context.Context, records recordSource) *recordPipe {
	var reader sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	p := &recordPipe{inputs: make(chan client.Input, 32), stop: func() { cancel(); reader.Wait() }}
	reader.Go(func() {
		defer close(p.inputs)
		p.err = records(ctx, func(partition int32, r record.Record) error {
			select {
			case p.inputs <- inputOf(partition, r):
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	return p
}

// inputOf copies a record, whose slices last only until the replay goes on.
func inputOf(partition int32, r record.Record) client.Input {
	entry := record.Entry{
		Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Timestamp: r.Timestamp, Headers: r.Headers(),
	}
	for i, h := range entry.Headers {
		entry.Headers[i].Value = bytes.Clone(h.Value)
	}
	return client.Input{Entry: entry, Partition: partition, Place: client.Place{Partition: partition, Number: r.Offset}}
}

func (p *recordPipe) Read() (client.Input, error) {
	in, ok := <-p.inputs
	switch {
	case ok:
		return in, nil
	case p.err != nil:
		return in, p.err
	}
	return in, io.EOF
}

func (*recordPipe) Describe(place client.Place) string {
	return fmt.Sprintf("partition %d, offset %d", place.Partition, place.Number)
}
