package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/internal/recovery/replay"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// inheritedSettings are those by which a topic refuses records or expires them. A copy takes them from its source.
var inheritedSettings = []string{
	"cleanup.policy", "max.message.bytes", "message.timestamp.after.max.ms", "retention.bytes", "retention.ms",
}

// creationTime is how much older a record may get between the choice of a copy's retention and the check of it.
const creationTime = time.Minute

// replayInto produces the records of r into the topic of --into.
func replayInto(c *cli.Context, cluster *client.Client, r *replay.Replay, records recordSource) error {
	options := client.ProduceOptions{Topic: c.String("into"), Repartition: c.Bool("repartition")}
	for _, reach := range r.Reaches() {
		if reach.End > reach.Start {
			options.SourcePartitions = int(reach.Partition) + 1
		}
	}
	// Both the creation of the topic and its check may need the survey, which reads the source through.
	survey := sync.OnceValues(func() (*client.Survey, error) {
		say(c, "Checking that %q would keep every record.", options.Topic)
		return surveyReplay(c.Context, r, options)
	})
	if c.Bool("create") {
		if err := createCopy(c, cluster, r, survey); err != nil {
			return err
		}
	}
	needed, err := cluster.NeedsSurvey(c.Context, options.Topic, r.Since())
	if err == nil && needed {
		options.Survey, err = survey()
	}
	if err != nil {
		return err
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

// createCopy creates the topic of --into if it is missing, with the source's partitions and limits.
func createCopy(c *cli.Context, cluster *client.Client, r *replay.Replay, survey func() (*client.Survey, error)) error {
	topic := client.NewTopic{Name: c.String("into"), Partitions: new(len(r.Topic.Partitions))}
	if exists, err := cluster.HasTopic(c.Context, topic.Name); exists || err != nil {
		return err
	}
	lifted, err := overrunLimits(r, survey)
	if err != nil {
		return err
	}
	for _, name := range inheritedSettings {
		value, set := r.Topic.Overrides[name]
		if slices.Contains(lifted, name) {
			value, set = "-1", true
		}
		if set {
			topic.Settings = append(topic.Settings, client.Setting{Name: name, Value: value})
		}
	}
	created, err := cluster.EnsureTopic(c.Context, topic)
	if created {
		for _, name := range lifted {
			say(c, "Created %q with %s=-1, because the limit of %q would delete some of the records at once.",
				topic.Name, name, r.Topic.Name)
		}
	}
	return err
}

// overrunLimits returns the names of the source's retention settings that the records to copy are already past.
// That is usual, because retention deletes only a prefix of a log, and mostly whole segments.
func overrunLimits(r *replay.Replay, survey func() (*client.Survey, error)) (names []string, err error) {
	config := topicconfig.Resolve(r.Topic.Overrides)
	oldestKept := func() int64 { return time.Now().Add(creationTime).UnixMilli() - config.RetentionMs }
	byAge := config.RetentionMs >= 0 && r.Since().UnixMilli() < oldestKept()
	bySize := config.RetentionBytes >= 0
	if !config.Delete || !byAge && !bySize {
		return nil, nil
	}
	found, err := survey()
	if err != nil {
		return nil, err
	}
	if byAge && found.HasOlderThan(oldestKept()) {
		names = append(names, "retention.ms")
	}
	if bySize && found.MayExceed(config.RetentionBytes) {
		names = append(names, "retention.bytes")
	}
	return names, nil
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
