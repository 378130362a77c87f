package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/internal/record"
	"github.com/varvelog/varve/internal/recordio"
)

func produceCommand() *cli.Command {
	var headers repeated
	return clientCommand(&cli.Command{
		Name:      "produce",
		Usage:     "send lines from a file or standard input to a topic",
		ArgsUsage: "TOPIC [FILE]",
		Description: withExamples("Each line is one record. Blank lines are skipped.",
			"echo hello | varve produce greetings --create",
			"varve produce orders orders.tsv --key-separator '\\t' --header source=import",
			`echo '{"key":"eu","value":{"total":12}}' | varve produce orders --format json`),
		Flags: append(lineFlags(),
			&cli.StringFlag{Name: "key", Aliases: []string{"k"}, Usage: "`KEY` for records that have none"},
			&cli.GenericFlag{Name: "header", Value: &headers, Usage: "add the header `NAME=VALUE` to every record; may be repeated"},
			&cli.IntFlag{Name: "partition", Aliases: []string{"p"}, Base: 10, DefaultText: "by key, as in the Java client", Usage: "send everything to partition `N`"},
			&cli.StringFlag{Name: "compression", Value: "none", Usage: "`CODEC`: none, gzip, snappy, lz4 or zstd"},
			switchFlag("create", "create the topic if it does not exist"),
		),
	}, operands{1, 2}, func(c *cli.Context, cluster *client.Client) error {
		options, err := produceOptions(c, headers)
		if err != nil {
			return err
		}
		layout, err := lineOptions(c)
		if err != nil {
			return err
		}
		input, err := openInput(c, c.Args().Get(1))
		if err != nil {
			return err
		}
		defer func() { _ = input.Close() }()
		if c.Bool("create") {
			if err := cluster.EnsureTopic(c.Context, options.Topic, nil, nil); err != nil {
				return err
			}
		}
		count, err := cluster.Produce(c.Context, recordio.NewReader(input, layout), options)
		produced := english.Plural(int(count), "record", "")
		if err != nil && count > 0 {
			return fmt.Errorf("%w (stopped after producing %s)", err, produced)
		} else if err != nil {
			return err
		}
		say(c, "Produced %s to %q.", produced, options.Topic)
		return nil
	})
}

func produceOptions(c *cli.Context, headers []string) (options client.ProduceOptions, err error) {
	options = client.ProduceOptions{Topic: c.Args().First(), Partition: optionalInt(c, "partition")}
	if c.IsSet("key") {
		options.Key = []byte(c.String("key"))
	}
	if options.Codec, err = record.ParseCodec(c.String("compression")); err != nil {
		return options, err
	}
	options.Headers, err = client.ParseHeaders(headers)
	return options, err
}

func openInput(c *cli.Context, path string) (io.ReadCloser, error) {
	if path == "" || path == "-" {
		return io.NopCloser(c.App.Reader), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; name a file of records, or pipe them in", err)
	}
	return file, nil
}

// lineFlags say how a record is laid out as a line. lineOptions reads them.
func lineFlags() []cli.Flag {
	return []cli.Flag{
		&cli.GenericFlag{Name: "format", Value: new(recordio.Text), Usage: "`FORMAT` of a line: text is the value; json is an object with key, value, headers and timestamp"},
		&cli.StringFlag{Name: "key-separator", Usage: "a text line is the key, `SEPARATOR` and the value; \\t is a tab"},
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
	if options.Format == recordio.JSON && options.KeySeparator != "" {
		return options, errors.New("JSON lines carry their own keys; drop --key-separator")
	}
	return options, nil
}
