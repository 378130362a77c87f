package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/internal/recordio"
)

func produceCommand() *cli.Command {
	var headers repeated
	return clientCommand(&cli.Command{
		Name:      "produce",
		Usage:     "send lines from a file or standard input to a topic",
		ArgsUsage: "TOPIC [FILE]",
		Description: withExamples("Each line is one record. Blank lines are skipped. A file is checked whole first.",
			"echo hello | varve produce greetings --create",
			"varve produce orders orders.tsv --key-separator '\\t' --header source=import",
			`echo '{"key":"eu","value":{"total":12}}' | varve produce orders --format json`),
		Flags: append(lineFlags(),
			short("k", textFlag("key", "`KEY` for records that have none")),
			customVar(&headers, "header", "add the header `NAME=VALUE` to every record; may be repeated"),
			short("p", numberFlag("partition", "a JSON line's own, or by key", "send everything to partition `N`")),
			textVar(new("none"), "compression", compressionUsage),
			repartitionFlag(),
			switchFlag("binary", "take the input for lines even if it looks like a binary file"),
			switchFlag("create", "create the topic if it does not exist"),
		),
	}, func(c *cli.Context, cluster *client.Client) error {
		options, err := produceOptions(c, headers)
		if err != nil {
			return err
		}
		layout, err := lineOptions(c)
		if err != nil {
			return err
		}
		layout.Binary = c.Bool("binary")
		input := c.App.Reader
		if path := c.Args().Get(1); path != "" && path != "-" {
			file, err := os.Open(path)
			if err != nil {
				return fmt.Errorf("%w; name a file of records, or pipe them in", err)
			}
			defer func() { _ = file.Close() }()
			input = file
		}
		// A file is read through first, so that a bad line is found before any line is sent.
		source, rereadable := recordio.Lines(input, layout)
		if rereadable {
			if options.Summary, err = client.Summarize(c.Context, source, options); err != nil {
				return afterProducing(0, err)
			}
		}
		if c.Bool("create") {
			topic := client.NewTopic{Name: options.Topic}
			if needed := options.Summary.Partitions(); needed > 0 && options.Partition == nil {
				topic.Partitions = &needed
			}
			if options.Grow, err = cluster.EnsureTopic(c.Context, topic); err != nil {
				return err
			}
		}
		count, err := cluster.Produce(c.Context, source, options)
		if err != nil {
			return afterProducing(count, err)
		}
		say(c, "Produced %s to %q.", english.Plural(int(count), "record", ""), options.Topic)
		return nil
	})
}

const compressionUsage = "`CODEC`: none, gzip, snappy, lz4 or zstd"

// afterProducing adds to the error of a load how many of its records the topic has acknowledged.
func afterProducing(count int64, err error) error {
	if count == 0 {
		if _, unsure := errors.AsType[*client.SendError](err); unsure {
			return err
		}
		return fmt.Errorf("%w (nothing was produced)", err)
	}
	return fmt.Errorf("%w (stopped after producing %s)", err, english.Plural(int(count), "record", ""))
}

func repartitionFlag() cli.Flag {
	return switchFlag("repartition", "let keys choose the partitions, in place of keeping each record's own")
}

func produceOptions(c *cli.Context, headers []string) (options client.ProduceOptions, err error) {
	options = client.ProduceOptions{
		Topic:       c.Args().First(),
		Partition:   optionalInt(c, "partition"),
		Repartition: c.Bool("repartition"),
	}
	if options.Partition != nil && options.Repartition {
		return options, errors.New("--partition and --repartition both choose the partitions; keep one")
	}
	if c.IsSet("key") {
		options.Key = []byte(c.String("key"))
	}
	if options.Codec, err = record.ParseCodec(c.String("compression")); err != nil {
		return options, err
	}
	options.Headers, err = client.ParseHeaders(headers)
	return options, err
}

// lineFlags say how a record is laid out as a line. lineOptions reads them.
func lineFlags() []cli.Flag {
	return []cli.Flag{
		customVar(new(recordio.Text), "format",
			"`FORMAT` of a line: text is the value; json is an object with key, value, headers and timestamp"),
		textFlag("key-separator", "a text line is the key, `SEPARATOR` and the value; \\t is a tab"),
	}
}

func lineOptions(c *cli.Context) (recordio.Options, error) {
	options := recordio.Options{
		Format:       *c.Generic("format").(*recordio.Format),
		KeySeparator: strings.ReplaceAll(c.String("key-separator"), `\t`, "\t"),
	}
	if c.Bool("json") {
		options.Format = recordio.JSON
	}
	if options.Format != recordio.JSON || options.KeySeparator == "" {
		return options, nil
	}
	// The two flags conflict for only one format, so they cannot be among the alternatives in variables.go.
	if !onLine(c, "format") || onLine(c, "key-separator") {
		return options, errors.New("JSON lines carry their own keys; drop --key-separator")
	}
	options.KeySeparator = ""
	return options, nil
}
