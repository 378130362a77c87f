package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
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
			&cli.StringFlag{Name: "key", Aliases: []string{"k"}, Usage: "`KEY` for records that have none"},
			&cli.GenericFlag{Name: "header", Value: &headers, Usage: "add the header `NAME=VALUE` to every record; may be repeated"},
			&cli.IntFlag{
				Name: "partition", Aliases: []string{"p"}, Base: 10, DefaultText: "a JSON line's own, or by key",
				Usage: "send everything to partition `N`",
			},
			&cli.StringFlag{Name: "compression", Value: "none", Usage: "`CODEC`: none, gzip, snappy, lz4 or zstd"},
			repartitionFlag(),
			switchFlag("binary", "take the input for lines even if it looks like a binary file"),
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
		layout.Binary = c.Bool("binary")
		input, err := openInput(c, c.Args().Get(1))
		if err != nil {
			return err
		}
		if file, opened := input.(*os.File); opened && input != c.App.Reader {
			defer func() { _ = file.Close() }()
		}
		if options.Survey, err = surveyFile(c.Context, input, layout, options); err != nil {
			return afterProducing(0, err)
		}
		if c.Bool("create") {
			topic := client.NewTopic{Name: options.Topic}
			if needed := options.Survey.Partitions(); needed > 0 && options.Partition == nil {
				topic.Partitions = &needed
			}
			if options.Grow, err = cluster.EnsureTopic(c.Context, topic); err != nil {
				return err
			}
		}
		count, err := cluster.Produce(c.Context, lineSource{recordio.NewReader(input, layout)}, options)
		if err != nil {
			return afterProducing(count, err)
		}
		say(c, "Produced %s to %q.", english.Plural(int(count), "record", ""), options.Topic)
		return nil
	})
}

// surveyFile reads a regular file through and goes back, so that a bad line is found before any is sent.
// It returns nil for a pipe or a terminal, whose lines can be read only once.
func surveyFile(
	ctx context.Context, input io.Reader, layout recordio.Options, options client.ProduceOptions,
) (*client.Survey, error) {
	file, ok := input.(*os.File)
	if !ok {
		return nil, nil
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	survey, err := client.TakeSurvey(ctx, lineSource{recordio.NewReader(file, layout)}, options)
	if err != nil {
		return nil, err
	}
	_, err = file.Seek(start, io.SeekStart)
	return survey, err
}

// afterProducing adds to the failure of a load how much of it the topic has acknowledged.
func afterProducing(count int64, err error) error {
	if count == 0 {
		if _, unsure := errors.AsType[*client.SendError](err); unsure {
			return err
		}
		return fmt.Errorf("%w (nothing was produced)", err)
	}
	return fmt.Errorf("%w (stopped after producing %s)", err, english.Plural(int(count), "record", ""))
}

// lineSource is a client.Source of lines.
type lineSource struct{ lines *recordio.Reader }

func (s lineSource) Read() (client.Input, error) {
	in, err := s.lines.Read()
	return client.Input{Entry: in.Entry, Partition: in.Partition, Place: client.Place{Number: int64(in.Line)}}, err
}

func (lineSource) Describe(place client.Place) string { return fmt.Sprint("line ", place.Number) }

func repartitionFlag() cli.Flag {
	return switchFlag("repartition", "let keys choose the partitions, in place of keeping each record's own")
}

func produceOptions(c *cli.Context, headers []string) (options client.ProduceOptions, err error) {
	options = client.ProduceOptions{
		Topic: c.Args().First(), Partition: optionalInt(c, "partition"), Repartition: c.Bool("repartition"),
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

func openInput(c *cli.Context, path string) (io.Reader, error) {
	if path == "" || path == "-" {
		return c.App.Reader, nil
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
	if options.Format != recordio.JSON || options.KeySeparator == "" {
		return options, nil
	}
	// These two conflict only for one value of --format, so they cannot be listed among the alternatives.
	if !onLine(c, "format") || onLine(c, "key-separator") {
		return options, errors.New("JSON lines carry their own keys; drop --key-separator")
	}
	options.KeySeparator = ""
	return options, nil
}
