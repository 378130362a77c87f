//go:build integration && linux

package compare

import (
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/internal/bench"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
)

const (
	recordBytes    = 1 << 10
	bulkPartitions = 12
	quietRate      = 1000
	heavyRate      = 100_000_000 / recordBytes
	trickleRate    = 10
	// Rows without Kafka count requests or compare Varve with itself, and need fewer runs.
	fewRuns = 3
)

// scenario is work that measures one row, or several that share their records.
type scenario struct {
	rows     []string
	brokers  int
	sides    []report.Side
	mostRuns int // 0 for no limit
	play     func(*trial)
}

var (
	direct    = []report.Side{report.Varve, report.Kafka}
	delayed   = []report.Side{report.Delayed, report.Kafka}
	both      = []report.Side{report.Varve, report.Delayed, report.Kafka}
	varveSide = []report.Side{report.Varve}
)

// scenarios are ordered so that each size of Kafka cluster is started only once.
var scenarios = []scenario{
	{[]string{"latency"}, 3, delayed, 0, latency("latency")},
	{[]string{"produce", "consume", "replay", "quiet-replay"}, 3, both, 0, bulk("")},
	{[]string{"quiet-produce"}, 3, delayed, 0, quietBesideProduce},
	{[]string{"heavy-latency"}, 3, delayed, 0, heavyLatency},
	{[]string{"java-default"}, 3, delayed, 0, javaDefault},
	{[]string{"java-latency"}, 3, delayed, 0, javaLatency},
	{[]string{"java-produce", "java-consume"}, 3, direct, 0, javaBulk},
	{[]string{"one-latency"}, 1, delayed, 0, latency("one-latency")},
	{[]string{"one-produce", "one-consume", "one-replay"}, 1, direct, 0, bulk("one-")},
	puts(1), puts(100), puts(10_000),
	tenfold("data",
		func(r *trial, times int) (int, []any) { return bulkPartitions, bulkFlags(r.bytes / 20 * int64(times)) }),
	tenfold("partitions", func(r *trial, times int) (int, []any) { return 100 * times, bulkFlags(r.bytes / 8) }),
	tenfold("connections", func(r *trial, times int) (int, []any) {
		return bulkPartitions, append(bulkFlags(r.bytes/8), "--producers", 10*times)
	}),
	{[]string{"trickle", "idle"}, 3, varveSide, 1, trickleAndIdle},
	{[]string{"soak"}, 3, varveSide, 1, soak},
}

func bulkFlags(bytes int64) []any {
	return []any{
		"--records",
		bytes / recordBytes,
		"--batch-size",
		"1MiB",
		"--in-flight",
		"64MiB",
		"--linger",
		"10ms",
		"--consumers",
		0,
	}
}

func rateOf(flow *bench.Flow) report.Figures {
	return report.Figures{report.Rate: flow.MBPerSecond, report.Gigabytes: float64(flow.Bytes) / 1e9}
}

func latenciesOf(result bench.Result) report.Figures {
	acknowledged, read := result.Produce.Latency, result.Consume.Latency
	return report.Figures{
		report.AckP50:      acknowledged.P50,
		report.AckP99:      acknowledged.P99,
		report.EndToEndP50: read.P50,
		report.EndToEndP99: read.P99,
		report.Gigabytes:   float64(result.Produce.Bytes) / 1e9,
	}
}

// produce times the acknowledgements, and then the checkpoint that moves those records into segments.
func (r *trial) produce(topic *topic, flags []any) report.Figures {
	flow := r.bench(topic, flags...).Produce
	acknowledged := time.Now()
	r.system.checkpoint(topic)
	figures := rateOf(flow)
	if r.side != report.Kafka {
		figures[report.CheckpointedTime] = flow.Seconds + time.Since(acknowledged).Seconds()
		figures[report.CheckpointedRate] = float64(flow.Bytes) / 1e6 / figures[report.CheckpointedTime]
	}
	return figures
}

func (r *trial) consume(topic *topic) report.Figures {
	flow := r.bench(topic, "--producers", 0).Consume
	if flow.Records != topic.records {
		r.t.Fatalf("%s gave back %d of %d records", r.side, flow.Records, topic.records)
	}
	return rateOf(flow)
}

func latency(row string) func(*trial) {
	return func(r *trial) {
		topic := r.newTopic(bulkPartitions)
		r.rehearse(topic)
		r.measure(row, func() report.Figures {
			defer r.system.checkpoint(topic)
			return latenciesOf(r.bench(topic, "--rate", quietRate, "--warmup", r.warmup, "--duration", r.warmup+r.span))
		})
	}
}

func heavyLatency(r *trial) {
	topic := r.newTopic(bulkPartitions)
	r.measure("heavy-latency", func() report.Figures {
		defer r.system.checkpoint(topic)
		flow := r.bench(topic, "--rate", heavyRate, "--linger", "5ms", "--consumers", 0, "--warmup", r.warmup,
			"--duration", r.span).Produce
		figures := rateOf(flow)
		figures[report.AckP50], figures[report.AckP99] = flow.Latency.P50, flow.Latency.P99
		return figures
	})
}

// bulk writes a topic, and reads it hot, then cold, then cold beside a quiet topic.
func bulk(prefix string) func(*trial) {
	return func(r *trial) {
		hot := r.wants(prefix+"consume") && r.side != report.Delayed
		besideQuiet := r.wants(prefix+"quiet-replay") && r.side != report.Varve
		if !hot && !besideQuiet && !r.wants(prefix+"produce") && !r.wants(prefix+"replay") {
			return
		}
		topic := r.newTopic(bulkPartitions)
		read := func() report.Figures { return r.consume(topic) }
		r.measure(prefix+"produce", func() report.Figures { return r.produce(topic, bulkFlags(r.bytes)) })
		if hot {
			r.measure(prefix+"consume", read)
		}
		if r.wants(prefix + "replay") {
			r.system.chill()
			r.measure(prefix+"replay", read)
		}
		if besideQuiet {
			r.system.chill()
			r.quietBeside(prefix+"quiet-replay", read)
		}
	}
}

func quietBesideProduce(r *trial) {
	topic := r.newTopic(bulkPartitions)
	r.quietBeside("quiet-produce", func() report.Figures { return r.produce(topic, bulkFlags(r.bytes/2)) })
}

// quietBeside times a topic with little traffic for as long as the work on another topic lasts.
func (r *trial) quietBeside(row string, neighbour func() report.Figures) {
	topic := r.newTopic(bulkPartitions)
	r.rehearse(topic)
	r.measure(row, func() report.Figures {
		quiet := r.startBench(topic, "--rate", quietRate, "--warmup", r.warmup, "--duration", "0s",
			"--in-flight", "8MiB")
		r.awaitRecords(topic, topic.records+int64(r.warmup.Seconds()*quietRate)+1)
		loud := neighbour()
		figures := latenciesOf(quiet.interrupt())
		maps.Copy(figures, loud)
		return figures
	})
}

func (r *trial) awaitRecords(topic *topic, count int64) {
	withClient(r.t, r.system, func(client *kgo.Client) error {
		harness.Eventually(r.t, "the end of the warm-up", func() bool {
			ends, _ := kadm.NewClient(client).ListEndOffsets(r.t.Context(), topic.name)
			var held int64
			ends.Each(func(end kadm.ListedOffset) { held += end.Offset })
			return held >= count
		})
		return nil
	})
}

func puts(partitions int) scenario {
	row := fmt.Sprint("puts-", partitions)
	return scenario{[]string{row}, 3, []report.Side{report.Delayed}, 1, func(r *trial) {
		topic := r.newTopic(partitions)
		r.measure(row, func() report.Figures { return r.produce(topic, bulkFlags(r.bytes)) })
	}}
}

// tenfold produces once as work says, and once with ten times as much of something.
func tenfold(what string, work func(r *trial, times int) (partitions int, flags []any)) scenario {
	row := "scale-" + what
	return scenario{[]string{row}, 3, []report.Side{report.Varve, report.Tenfold}, fewRuns, func(r *trial) {
		partitions, flags := work(r, map[report.Side]int{report.Varve: 1, report.Tenfold: 10}[r.side])
		topic := r.newTopic(partitions)
		r.measure(row, func() report.Figures { return r.produce(topic, flags) })
	}}
}

// trickleAndIdle watches two clusters through the same checkpoint interval.
func trickleAndIdle(r *trial) {
	idle := *r
	idle.startResting()
	r.start("--checkpoint-interval", r.interval.String())
	topic := r.newTopic(bulkPartitions)
	idle.measure("idle", func() report.Figures {
		r.measure("trickle", func() report.Figures {
			store := r.system.(*varveSystem).store
			before := store.Requests()[harness.Put]
			// The run lasts a little longer than an interval, so that it includes a checkpoint of each broker. It
			// counts as one interval.
			r.bench(topic, "--rate", trickleRate, "--duration", r.interval+r.span)
			return report.Figures{
				report.PutsPerMinute: float64(store.Requests()[harness.Put]-before) /
					float64(r.brokers) / r.interval.Minutes(),
			}
		})
		return report.Figures{}
	})
}

// startResting starts a Varve that holds some records, all of them uploaded.
func (r *trial) startResting() {
	r.start("--checkpoint-interval", r.interval.String(), "--compaction-interval", (r.interval / 2).String())
	r.system.(*varveSystem).awaitUpload(r.newTopic(bulkPartitions, "segment.ms=1"))
}
