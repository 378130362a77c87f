package cli

import (
	"cmp"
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

func benchCommand() *cli.Command {
	config := bench.Config{RecordBytes: 1 << 10, BatchBytes: 1 << 20, InFlightBytes: 64 << 20, Compression: "none"}
	return clientCommand(&cli.Command{
		Name:      "bench",
		Usage:     "measure the rate and latency of any Kafka cluster",
		ArgsUsage: "[TOPIC]",
		Description: withExamples("It writes random records, reads them back and checks them. "+
			"Without TOPIC, it creates one and deletes it afterwards.",
			"varve bench --rate 1000 --warmup 1s",
			"varve bench load --create --records 1000000 --consumers 0",
			"varve bench load --producers 0 --json"),
		Flags: []cli.Flag{
			numberFlag("rate", "flat out", "send `N` records a second in all"),
			numberFlag("records", "no limit", "stop after `N` records"),
			byDefault("10s, unless there is --records or no producer",
				durationVar(&config.Duration, "duration", "stop after this `DURATION`; 0s is no limit")),
			durationVar(&config.Warmup, "warmup", "leave the first `DURATION` out of the latencies"),
			sizeVar(&config.RecordBytes, "record-size", "`SIZE` of each value"),
			short("p", numberFlag("partitions", fmt.Sprint(bench.DefaultPartitions),
				"`N` partitions, for a topic that it creates")),
			numberFlag("producers", "1", "`N` producers; with 0, it reads what TOPIC holds"),
			numberFlag("consumers", "1", "`N` consumers, which share the partitions; with 0, it only writes"),
			sizeVar(&config.BatchBytes, "batch-size", "largest `SIZE` of a batch"),
			sizeVar(&config.InFlightBytes, "in-flight", "`SIZE` of all the records that may await an acknowledgement"),
			durationVar(&config.Linger, "linger", "`DURATION` for which a batch waits to fill"),
			textVar(&config.Compression, "compression", compressionUsage),
			switchFlag("create", "create TOPIC if it does not exist"),
			jsonFlag(),
		},
	}, func(c *cli.Context, cluster *client.Client) error {
		config.Cluster = cluster
		config.Topic = c.Args().First()
		config.Temporary = !c.Args().Present()
		config.Create = c.Bool("create")
		config.Partitions = optionalInt(c, "partitions")
		config.Producers = *cmp.Or(optionalInt(c, "producers"), new(1))
		config.Consumers = *cmp.Or(optionalInt(c, "consumers"), new(1))
		config.Rate = c.Int64("rate")
		config.Records = c.Int64("records")
		config.Timeout = time.Duration(*c.Generic("timeout").(*quantity.Duration))
		if !c.IsSet("duration") && config.Records == 0 && config.Producers > 0 {
			config.Duration = 10 * time.Second
		}
		return runBench(c, config)
	})
}

func runBench(c *cli.Context, config bench.Config) error {
	if os.Getenv("GOGC") == "" {
		// Spend memory, so that the load generator's own garbage collection stays out of the measurement.
		defer debug.SetGCPercent(debug.SetGCPercent(400))
	}
	if isTerminal(c.App.ErrWriter) {
		config.Progress = func(sofar bench.Result) {
			_, _ = io.WriteString(c.App.ErrWriter, clearLine+benchProgress(sofar))
		}
	}
	result, err := bench.Run(c.Context, config)
	if config.Progress != nil {
		_, _ = io.WriteString(c.App.ErrWriter, clearLine)
	}
	if err != nil {
		return err
	}
	if read := result.Consume; read != nil && result.Unverified > 0 {
		say(c, "Of %s records read, %s are not from varve bench, and were not checked.",
			humanize.Comma(read.Records), humanize.Comma(result.Unverified))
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
	decimal := func(number float64) string { return fmt.Sprintf("%.2f", number) }
	perSecond := fmt.Sprintf("%.0f", flow.RecordsPerSecond)
	cells := []any{name, flow.Records, decimal(flow.Seconds), perSecond, decimal(flow.MBPerSecond)}
	if l := flow.Latency; l != nil {
		cells = append(cells, decimal(l.P50), decimal(l.P90), decimal(l.P99), decimal(l.P999), decimal(l.Max))
	} else {
		cells = append(cells, "", "", "", "", "")
	}
	p.row(cells...)
}

// benchProgress returns the line of progress, which fits a terminal of 80 columns.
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
