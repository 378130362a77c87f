package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/internal/recordio"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/internal/recovery/replay"
)

func replayCommand() *cli.Command {
	var partitions partitionList
	command := &cli.Command{
		Name:      "replay",
		Usage:     "read a topic straight from the bucket, with no broker and no database",
		ArgsUsage: "TOPIC",
		Description: withExamples("Prints committed records up to the last checkpoint, "+
			"one partition after another.\nOnly --into needs a broker.",
			"varve replay orders --bucket 's3://events/varve?region=eu-west-1' --json",
			"varve replay orders --from 2026-03-01 --until '2h ago'",
			"varve replay orders --partition 3 --offset 1000 --until-offset 2000",
			"varve replay orders --from yesterday --until today --into orders-again --create --rate 5000"),
		Flags: append([]cli.Flag{
			bucketFlag(),
			short("p", customVar(&partitions, "partition", "read only partition `N`; may be repeated")),
			textFlag("from", "only records timed at or after `TIME`: "+quantity.TimeHelp),
			offsetFlag(),
			textFlag("until", "only records timed before `TIME`"),
			numberFlag("until-offset", "none", "stop before offset `N` in each partition"),
			switchFlag("uncommitted", "include the records of open and aborted transactions"),
			numberFlag("rate", "no limit", "at most `N` records a second"),
			textFlag("into",
				"produce into `TOPIC` in place of printing, with partitions, keys, headers and timestamps kept"),
			repartitionFlag(),
			switchFlag("create", "create the topic of --into if it does not exist, "+
				"with the partitions, retention and size limit of TOPIC"),
			switchFlag("json", "the same as --format json"),
		}, lineFlags()...),
	}
	connectAndReplay := clientCommand(command, func(c *cli.Context, cluster *client.Client) error {
		return runReplay(c, partitions, func(r *replay.Replay, records recordSource) error {
			return replayInto(c, cluster, r, records)
		})
	}).Action
	command.Action = func(c *cli.Context) error {
		switch {
		case c.NArg() != 1:
			return errors.New("name one topic; write 'varve replay TOPIC --bucket URL'")
		case c.String("into") != "":
			return connectAndReplay(c)
		case onLine(c, "create") || onLine(c, "repartition") || c.IsSet("into"):
			return errors.New("--into needs the name of the topic to produce into")
		}
		layout, err := lineOptions(c)
		if err != nil {
			return err
		}
		return runReplay(c, partitions, func(_ *replay.Replay, records recordSource) error {
			return printAll(c, layout, records)
		})
	}
	return command
}

// recordSource calls emit with each record of a replay. A record's slices last only for the call.
type recordSource func(ctx context.Context, emit func(partition int32, r record.Record) error) error

// runReplay opens the replay, and gives deliver its records, paced by --rate and counted.
func runReplay(c *cli.Context, partitions []int, deliver func(*replay.Replay, recordSource) error) error {
	options, err := replayOptions(c, partitions)
	if err != nil {
		return err
	}
	b, err := openBucket(c)
	if err != nil {
		return err
	}
	progress := newReplayProgress(c)
	options.OnReach = func(reach replay.Reach) { progress.say(reachText(reach)) }
	options.OnUnreadable = func(u inventory.Unreadable) {
		progress.say(fmt.Sprintf("Warning: %q is damaged, and may hold later records of this topic: %s",
			u.Object, u.Detail))
	}
	r, err := replay.Open(c.Context, b, options)
	if unknown, ok := errors.AsType[*replay.UnknownTopicError](err); ok {
		const delay = "a new topic gets there within one checkpoint interval"
		if nearest, found := client.Nearest(unknown.Topic, unknown.Known); found {
			return fmt.Errorf("%w (%s); did you mean %q?", err, delay, nearest)
		}
		return fmt.Errorf("%w; %s", err, delay)
	} else if err != nil {
		return err
	}
	err = deliver(r, func(ctx context.Context, emit func(int32, record.Record) error) error {
		return r.Run(ctx, func(partition int32, rec record.Record) error {
			if err := progress.next(ctx, r); err != nil {
				return err
			}
			return emit(partition, rec)
		})
	})
	progress.finish(err == nil)
	if err == nil {
		sayDeletions(c, r)
	}
	return err
}

func replayOptions(c *cli.Context, partitions []int) (o replay.Options, err error) {
	o = replay.Options{Topic: c.Args().First(), Partitions: partitions, Uncommitted: c.Bool("uncommitted")}
	now := time.Now()
	if o.From, err = bound(c, "from", "offset", now); err != nil {
		return o, err
	}
	if o.Until, err = bound(c, "until", "until-offset", now); err != nil {
		return o, err
	}
	switch from, until := o.From, o.Until; {
	case from.Time != nil && until.Time != nil && until.Time.Before(*from.Time):
		return o, errors.New("--until is earlier than --from; swap them")
	case from.Offset != nil && until.Offset != nil &&
		(*from.Offset < 0) == (*until.Offset < 0) && *until.Offset < *from.Offset:
		return o, errors.New("--until-offset is below --offset; swap them")
	case c.IsSet("rate") && c.Int("rate") < 1:
		return o, errors.New("--rate must be 1 or more")
	}
	return o, nil
}

func bound(c *cli.Context, timeFlag, offsetFlag string, now time.Time) (replay.Bound, error) {
	switch text := c.String(timeFlag); {
	case c.IsSet(timeFlag) && c.IsSet(offsetFlag):
		return replay.Bound{}, fmt.Errorf("--%s and --%s both give a place; keep one", timeFlag, offsetFlag)
	case c.IsSet(offsetFlag):
		return replay.Bound{Offset: new(c.Int64(offsetFlag))}, nil
	case !c.IsSet(timeFlag) || timeFlag == "from" && text == "start" || timeFlag == "until" && text == "end":
		return replay.Bound{}, nil
	default:
		at, err := quantity.ParseTime(text, now)
		if err != nil {
			return replay.Bound{}, fmt.Errorf("--%s takes a time (an offset goes in --%s): %w",
				timeFlag, offsetFlag, err)
		}
		return replay.Bound{Time: &at}, nil
	}
}

func reachText(reach replay.Reach) string {
	text := fmt.Sprintf("Partition %d: the bucket holds no records", reach.Partition)
	if reach.End > reach.Start {
		held := offsetRange(reach.Start, reach.End-1)
		text = fmt.Sprintf("Partition %d: the bucket holds offsets %s", reach.Partition, held)
	}
	if !reach.WrittenAt.IsZero() {
		text += ", as of " + reach.WrittenAt.Format(time.RFC3339)
	}
	if reach.StableEnd < reach.End {
		text += fmt.Sprintf("; a transaction is open from offset %d", reach.StableEnd)
	}
	return text + "."
}

func sayDeletions(c *cli.Context, r *replay.Replay) {
	for _, d := range r.Deletions(time.Now()) {
		say(c, "Warning: offsets %d to %d of partition %d have been deleted, so any records of this window "+
			"that they held are missing.", d.First, d.Last, d.Partition)
	}
}

func printAll(c *cli.Context, layout recordio.Options, records recordSource) error {
	out := recordio.NewWriter(c.App.Writer, layout)
	topic := c.Args().First()
	paced := c.IsSet("rate")
	err := records(c.Context, func(partition int32, r record.Record) error {
		entry := record.Entry{Key: r.Key, Value: r.Value, Timestamp: r.Timestamp}
		if layout.Format == recordio.JSON {
			entry.Headers = r.Headers()
		}
		if err := out.Write(topic, partition, r.Offset, entry); err != nil || !paced {
			return err
		}
		return out.Flush()
	})
	return cmp.Or(err, out.Flush())
}

// replayInto produces the records of r into the topic of --into.
func replayInto(c *cli.Context, cluster *client.Client, r *replay.Replay, records recordSource) (err error) {
	options := client.ProduceOptions{Topic: c.String("into"), Repartition: c.Bool("repartition")}
	if options.SourcePartitions, err = r.PartitionsInUse(c.Context); err != nil {
		return err
	}
	original := client.Original{
		Name:       r.Topic.Name,
		Partitions: len(r.Topic.Partitions),
		Settings:   r.Topic.Overrides,
		Since:      r.Since(),
		Records: inputsOf(func(ctx context.Context, emit func(int32, record.Record) error) error {
			defer r.Rewind()
			// Damage must not hold back the records around it. The second run meets it again, and reports it.
			_ = r.Run(ctx, emit)
			return context.Cause(ctx)
		}),
	}
	if options.Summary, err = cluster.PrepareCopy(c.Context, original, options, c.Bool("create")); err != nil {
		return err
	}
	if count, err := cluster.Produce(c.Context, inputsOf(records), options); err != nil {
		return afterProducing(count, err)
	}
	return nil
}

// inputsOf gives copies of a replay's records, which a producer can keep.
func inputsOf(records recordSource) recordio.Source {
	return func(ctx context.Context, emit func(recordio.Input) error) error {
		return records(ctx, func(partition int32, r record.Record) error {
			in := recordio.Input{Partition: partition, Place: recordio.Place{Partition: partition, Offset: r.Offset}}
			in.Entry = record.Entry{Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Timestamp: r.Timestamp}
			for _, h := range r.Headers() {
				in.Headers = append(in.Headers, record.Header{Key: h.Key, Value: bytes.Clone(h.Value)})
			}
			return emit(in)
		})
	}
}
