package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/internal/bench"
	"github.com/varvelog/varve/internal/client"
)

const (
	benchDuration   = 10 * time.Second
	benchPartitions = 12
	// benchGCPercent spends memory to keep the generator's collector out of the measurement.
	benchGCPercent = 400
)

func benchCommand() *cli.Command {
	config := bench.Config{RecordBytes: 1 << 10, BatchBytes: 1 << 20, InFlightBytes: 64 << 20}
	size := func(name string, value *int64, usage string) cli.Flag {
		return &cli.GenericFlag{Name: name, Value: (*quantity.Size)(value), Usage: usage}
	}
	return clientCommand(&cli.Command{
		Name:      "bench",
		Usage:     "measure the rate and latency of any Kafka cluster",
		ArgsUsage: "[TOPIC]",
		Description: withExamples("It writes random records, reads them back and checks them. Without TOPIC, it creates one and deletes it afterwards.",
			"varve bench --rate 1000 --warmup 1s",
			"varve bench load --create --records 1000000 --consumers 0",
			"varve bench load --producers 0 --json"),
		Flags: []cli.Flag{
			&cli.Int64Flag{Name: "rate", Base: 10, Destination: &config.Rate, DefaultText: "flat out", Usage: "send `N` records a second in all"},
			&cli.Int64Flag{Name: "records", Base: 10, Destination: &config.Records, DefaultText: "no limit", Usage: "stop after `N` records"},
			&cli.GenericFlag{
				Name: "duration", Value: (*quantity.Duration)(&config.Duration), Usage: "stop after this `DURATION`; 0s is no limit",
				DefaultText: "10s, unless there is --records or no producer",
			},
			&cli.GenericFlag{Name: "warmup", Value: (*quantity.Duration)(&config.Warmup), Usage: "leave the first `DURATION` out of the latencies"},
			size("record-size", &config.RecordBytes, "`SIZE` of each value"),
			&cli.IntFlag{Name: "partitions", Aliases: []string{"p"}, Base: 10, Value: benchPartitions, Usage: "`N` partitions, for a topic that it creates"},
			&cli.IntFlag{Name: "producers", Base: 10, Value: 1, Destination: &config.Producers, Usage: "`N` producers; with 0, it reads what TOPIC holds"},
			&cli.IntFlag{Name: "consumers", Base: 10, Value: 1, Destination: &config.Consumers, Usage: "`N` consumers, which share the partitions; with 0, it only writes"},
			size("batch-size", &config.BatchBytes, "largest `SIZE` of a batch"),
			size("in-flight", &config.InFlightBytes, "`SIZE` of all the records that may await an acknowledgement"),
			&cli.GenericFlag{Name: "linger", Value: (*quantity.Duration)(&config.Linger), Usage: "`DURATION` for which a batch waits to fill"},
			&cli.StringFlag{Name: "compression", Value: "none", Destination: &config.Compression, Usage: "`CODEC`: none, gzip, snappy, lz4 or zstd"},
			switchFlag("create", "create TOPIC if it does not exist"),
			jsonFlag(),
		},
	}, operands{0, 1}, func(c *cli.Context, cluster *client.Client) error {
		config.Endpoint, config.Topic = cluster.Endpoint(), c.Args().First()
		config.Timeout = time.Duration(*c.Generic("timeout").(*quantity.Duration))
		if !c.IsSet("duration") && config.Records == 0 && config.Producers > 0 {
			config.Duration = benchDuration
		}
		if err := config.Validate(); err != nil {
			return err
		}
		if c.Args().Present() {
			if err := findBenchTopic(c, cluster, config.Topic); err != nil {
				return err
			}
			return runBench(c, config)
		}
		if config.Producers == 0 {
			return errors.New("--producers 0 reads an existing topic; write 'varve bench TOPIC --producers 0'")
		}
		config.Topic = "varve-bench-" + strings.ToLower(rand.Text()[:8])
		topic := client.NewTopic{Name: config.Topic, Partitions: new(c.Int("partitions"))}
		if err := cluster.CreateTopic(c.Context, topic); err != nil {
			return err
		}
		err := runBench(c, config)
		return errors.Join(err, cluster.DeleteTopics(context.WithoutCancel(c.Context), []string{config.Topic}, func(string) {}))
	})
}

// findBenchTopic makes sure that a topic named by the user exists as the flags describe it.
func findBenchTopic(c *cli.Context, cluster *client.Client, name string) error {
	topics, err := cluster.ListTopics(c.Context)
	if err != nil {
		return err
	}
	var known []string
	for _, topic := range topics {
		if topic.Name != name {
			known = append(known, topic.Name)
			continue
		}
		if c.IsSet("partitions") && c.Int("partitions") != topic.Partitions {
			return fmt.Errorf("topic %q has %d partitions, and --partitions says %d", name, topic.Partitions, c.Int("partitions"))
		}
		return nil
	}
	if !c.Bool("create") {
		return client.UnknownTopic(name, known, "add --create, or leave the name out")
	}
	return cluster.CreateTopic(c.Context, client.NewTopic{Name: name, Partitions: new(c.Int("partitions"))})
}

func runBench(c *cli.Context, config bench.Config) error {
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(benchGCPercent))
	}
	if isTerminal(c.App.ErrWriter) {
		config.Progress = func(sofar bench.Result) { _, _ = io.WriteString(c.App.ErrWriter, clearLine+benchProgress(sofar)) }
	}
	result, err := bench.Run(c.Context, config)
	if config.Progress != nil {
		_, _ = io.WriteString(c.App.ErrWriter, clearLine)
	}
	if err != nil {
		return err
	}
	if read := result.Consume; read != nil && result.Unverified > 0 {
		say(c, "Of %s records read, %s are not from varve bench, and were not checked.", humanize.Comma(read.Records), humanize.Comma(result.Unverified))
	} else if read != nil && read.Records > 0 {
		say(c, "Every record read was intact, in order and there once.")
	}
	return show(c, result, func(p *page) {
		p.table("FLOW", "RECORDS", "SECONDS", "RECORDS/S", "MB/S", "P50 MS", "P90 MS", "P99 MS", "P99.9 MS", "MAX MS")
		benchRow(p, "produce", result.Produce)
		benchRow(p, "consume", result.Consume)
	})
}

func benchRow(p *page, name string, flow *bench.Flow) {
	if flow == nil {
		return
	}
	cells := []any{name, flow.Records, fmt.Sprintf("%.2f", flow.Seconds), fmt.Sprintf("%.0f", flow.RecordsPerSecond), fmt.Sprintf("%.2f", flow.MBPerSecond)}
	if flow.Latency == nil {
		p.row(append(cells, "", "", "", "", "")...)
		return
	}
	for _, millis := range []float64{flow.Latency.P50, flow.Latency.P90, flow.Latency.P99, flow.Latency.P999, flow.Latency.Max} {
		cells = append(cells, fmt.Sprintf("%.2f", millis))
	}
	p.row(cells...)
}

// benchProgress fits a terminal of 80 columns.
func benchProgress(sofar bench.Result) string {
	var seconds float64
	var line strings.Builder
	for i, flow := range []*bench.Flow{sofar.Produce, sofar.Consume} {
		if flow == nil {
			continue
		}
		seconds = max(seconds, flow.Seconds)
		fmt.Fprintf(&line, "  %s %.1f MB/s", []string{"produce", "consume"}[i], flow.MBPerSecond)
		if flow.Latency != nil {
			fmt.Fprintf(&line, ", p99 %.1f ms", flow.Latency.P99)
		}
	}
	return fmt.Sprintf("%.0f s%s", seconds, &line)
}
