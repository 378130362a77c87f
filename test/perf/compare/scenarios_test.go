//go:build integration && linux

package compare

import (
	"fmt"
	"maps"
	"math"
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
	trickleRate    = 10
)

// scenario is work that measures one row, or several that share their records.
type scenario struct {
	rows    []string
	brokers int
	// once has those of the sides that get one run only, because their runs are long or their figures are counts.
	sides, once []report.Side
	// fullOnly has those that a tiny run leaves out, because it would only repeat the steps of another side or row.
	fullOnly []report.Side
	// further is set if -full measures it only on request.
	further bool
	play    func(*trial)
}

var (
	withMinIO   = []report.Side{report.Varve}
	bothBuckets = []report.Side{report.StandIn, report.Varve}
	besideKafka = []report.Side{report.Varve, report.Kafka}
	everySide   = []report.Side{report.StandIn, report.Varve, report.Kafka}
)

// scenarios are ordered so that each size of Kafka cluster is started only once.
var scenarios = []scenario{
	{rows: []string{"latency"}, brokers: 3, sides: besideKafka, play: latency("latency")},
	{rows: []string{"produce", "consume", "replay", "quiet-replay"}, brokers: 3, sides: everySide, play: bulk("")},
	{rows: []string{"quiet-produce"}, brokers: 3, sides: everySide, fullOnly: withMinIO, play: quietBesideProduce},
	{
		rows: []string{"heavy-40", "heavy-100"}, brokers: 3, sides: everySide, once: withMinIO, fullOnly: withMinIO,
		play: heavy,
	},
	{
		rows: []string{"journal-bucket"}, brokers: 3, sides: everySide, once: withMinIO, fullOnly: besideKafka,
		play: withJournalBucket,
	},
	{rows: []string{"java-default"}, brokers: 3, sides: besideKafka, further: true, play: javaDefault},
	{rows: []string{"java-latency"}, brokers: 3, sides: besideKafka, further: true, play: javaLatency},
	{rows: []string{"java-produce", "java-consume"}, brokers: 3, sides: besideKafka, further: true, play: javaBulk},
	{rows: []string{"one-latency"}, brokers: 1, sides: besideKafka, play: latency("one-latency")},
	{
		rows: []string{"one-produce", "one-consume", "one-replay"}, brokers: 1, sides: besideKafka, further: true,
		play: bulk("one-"),
	},
	{
		rows: []string{"slow-puts-40", "slow-puts-100"}, brokers: 3, sides: bothBuckets, once: bothBuckets,
		fullOnly: withMinIO, play: slowPuts,
	},
	{rows: []string{"replay-1000"}, brokers: 3, sides: withMinIO, play: wideReplay},
	{rows: []string{"puts-12"}, brokers: 3, sides: withMinIO, once: withMinIO, play: puts(bulkPartitions)},
	{rows: []string{"puts-1000"}, brokers: 3, sides: withMinIO, once: withMinIO, play: puts(1000)},
	{
		rows: []string{"puts-10000"}, brokers: 3, sides: withMinIO, once: withMinIO, fullOnly: withMinIO,
		play: puts(10_000),
	},
	{rows: []string{"import-12"}, brokers: 3, sides: bothBuckets, fullOnly: withMinIO, play: importing(bulkPartitions)},
	{
		rows: []string{"import-5000"}, brokers: 3, sides: bothBuckets, once: bothBuckets, fullOnly: bothBuckets,
		play: importing(5000),
	},
	{rows: []string{"trickle", "idle"}, brokers: 3, sides: withMinIO, once: withMinIO, play: trickleAndIdle},
	tenfold("data", func(r *trial, times int) []any { return bulkFlags(r.bytes / 20 * int64(times)) }),
	tenfold("connections",
		func(r *trial, times int) []any { return append(bulkFlags(r.bytes/8), "--producers", 10*times) }),
	{rows: []string{"soak"}, brokers: 3, sides: withMinIO, once: withMinIO, further: true, play: soak},
}

func bulkFlags(bytes int64) []any {
	return []any{
		"--records", bytes / recordBytes, "--batch-size", "1MiB", "--in-flight", "64MiB", "--linger", "10ms",
		"--consumers", 0,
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
		r.start(setup{delays: farAway})
		r.light(row)
	}
}

// light times a producer and a consumer of light traffic.
func (r *trial) light(row string) {
	topic := r.newTopic(bulkPartitions)
	r.rehearse(topic)
	r.measure(row, func() report.Figures {
		return latenciesOf(r.bench(topic, "--rate", quietRate, "--warmup", r.warmup, "--duration", r.warmup+r.span))
	})
}

func heavy(r *trial) {
	r.start(setup{delays: farAway, flags: r.heavyFlags})
	r.steady("heavy-40", 40, r.span)
	r.steady("heavy-100", 100, r.span)
}

func withJournalBucket(r *trial) {
	r.start(setup{delays: farAway, journalBuckets: 1, flags: r.heavyFlags})
	r.steady("journal-bucket", 50, r.span)
}

func slowPuts(r *trial) {
	delays := farAway
	delays.SlowPut, delays.SlowOneIn = r.slowPut, 20
	r.start(setup{delays: delays, flags: r.heavyFlags})
	r.steady("slow-puts-40", 40, r.longSpan)
	r.steady("slow-puts-100", 100, r.longSpan)
}

// steady times the acknowledgements of a producer that writes at a fixed rate, and the journal's PUTs meanwhile.
func (r *trial) steady(row string, mbPerSecond int, span time.Duration) {
	if !r.wants(row) {
		return
	}
	topic := r.newTopic(bulkPartitions)
	r.measure(row, func() report.Figures {
		began := time.Now()
		flow := r.bench(topic, "--rate", mbPerSecond*1e6/recordBytes, "--linger", "5ms", "--consumers", 0,
			"--warmup", r.warmup, "--duration", r.warmup+span).Produce
		figures := rateOf(flow)
		figures[report.AckP50], figures[report.AckP99] = flow.Latency.P50, flow.Latency.P99
		if r.side == report.Kafka {
			return figures
		}
		_, times := r.varve().journalPuts(began.Add(r.warmup))
		if len(times) == 0 {
			r.t.Fatalf("no journal object was uploaded in %s", row)
		}
		figures[report.PutP50] = times.Median()
		figures[report.AckBeyondPut] = figures[report.AckP50] - figures[report.PutP50]
		return figures
	})
}

// bulk writes a topic, and reads it hot, then cold, then cold beside a quiet topic. The stand-in keeps nothing to read.
func bulk(prefix string) func(*trial) {
	return func(r *trial) {
		if r.side == report.StandIn && !r.wants(prefix+"produce") {
			return
		}
		topic := r.newTopic(bulkPartitions)
		r.measure(prefix+"produce", func() report.Figures { return r.produce(topic, bulkFlags(r.bytes)) })
		if r.side == report.StandIn {
			return
		}
		read := func() report.Figures { return r.consume(topic) }
		if r.wants(prefix + "consume") {
			r.measure(prefix+"consume", read)
		}
		if r.wants(prefix + "replay") {
			r.system.chill()
			r.measure(prefix+"replay", read)
		}
		if r.wants(prefix + "quiet-replay") {
			r.system.chill()
			r.quietBeside(prefix+"quiet-replay", read)
		}
	}
}

// wideReplay reads a topic of many partitions as its checkpoints have left it, before any merging.
func wideReplay(r *trial) {
	topic := r.newTopic(1000)
	r.produce(topic, bulkFlags(r.bytes/2))
	r.system.chill()
	r.measure("replay-1000", func() report.Figures { return r.consume(topic) })
}

func quietBesideProduce(r *trial) {
	r.start(setup{delays: farAway})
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

// puts counts all that a bulk run sends to the bucket, until no checkpoint or merge is left to do.
func puts(partitions int) func(*trial) {
	return func(r *trial) {
		r.start(setup{delays: farAway})
		topic, v := r.newTopic(partitions), r.varve()
		r.measure(fmt.Sprint("puts-", partitions), func() report.Figures {
			began, uploaded := time.Now(), 0
			figures := r.produce(topic, bulkFlags(r.bytes))
			v.finishBackgroundWork()
			logBytes := query[float64](r.t, v.database, "SELECT sum(size)::float8 FROM segments")
			for _, put := range v.delay.PutsSince(began) {
				uploaded += put.Bytes
			}
			figures[report.UploadsPerByte] = math.Round(float64(uploaded)/logBytes*100) / 100
			return figures
		})
	}
}

// tenfold produces once with the flags of varve bench that work gives, and once with ten times as much of something.
func tenfold(what string, work func(r *trial, times int) []any) scenario {
	row, sides := "scale-"+what, []report.Side{report.StandIn, report.Tenfold}
	return scenario{rows: []string{row}, brokers: 3, sides: sides, further: true, play: func(r *trial) {
		flags := work(r, map[report.Side]int{report.StandIn: 1, report.Tenfold: 10}[r.side])
		topic := r.newTopic(bulkPartitions)
		r.measure(row, func() report.Figures { return r.produce(topic, flags) })
	}}
}

// trickleAndIdle watches two clusters through the same checkpoint intervals.
func trickleAndIdle(r *trial) {
	idle := *r
	idle.startResting()
	r.start(setup{flags: []string{"--checkpoint-interval", r.interval.String()}})
	topic := r.newTopic(bulkPartitions)
	idle.measure("idle", func() report.Figures {
		r.measure("trickle", func() report.Figures {
			putsBefore, checkpointsBefore := r.system.counters()[report.Puts], r.varve().checkpoints()
			r.bench(topic, "--rate", trickleRate, "--duration", r.trickle)
			r.varve().awaitUpload(topic)
			puts := r.system.counters()[report.Puts] - putsBefore
			return report.Figures{report.PutsPerCheckpoint: puts / (r.varve().checkpoints() - checkpointsBefore)}
		})
		return report.Figures{}
	})
}

// startResting starts a Varve that holds some records, all of them uploaded.
func (r *trial) startResting() {
	r.start(setup{flags: []string{
		"--checkpoint-interval", r.interval.String(), "--compaction-interval", (r.interval / 2).String(),
	}})
	r.varve().awaitUpload(r.newTopic(bulkPartitions, "segment.ms=1"))
}
