package report

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

const memoryTargetMiB = 512

// section is a table of the page.
type section struct {
	name  string
	lines []line
}

var sections = []section{
	{"light", slices.Concat(
		latencyLines("latency", "Three brokers"),
		latencyLines("one-latency", "One broker"),
		onBothBuckets(quietLines("quiet-produce", "a bulk producer")...),
		quietLines("quiet-replay", "a replay"),
	)},
	{"heavy", slices.Concat(
		heavyLines(40), heavyLines(100), slowPutLines(40), slowPutLines(100),
		onBothBuckets(
			alone("journal-bucket", "50 MB/s with a journal bucket: p50", Varve, AckP50, upTo(20)),
			versusKafka("journal-bucket", "The same p50, beside Kafka's", Varve, AckP50, timesAtMost(3)),
			versusKafka("journal-bucket", "50 MB/s with a journal bucket: p99", Varve, AckP99, noTarget),
			alone("journal-bucket", "The journal bucket's PUT: p50", Varve, PutP50, noTarget),
			alone("journal-bucket", "PUTs for a GiB, before the last checkpoint", Varve, PutsPerGiB, noTarget),
		),
	)},
	{"throughput", slices.Concat(
		[]line{
			versusKafka("produce", "Bulk produce (stand-in)", StandIn, Rate, timesAtLeast(1.2)),
			versusKafka("produce", "Bulk produce (MinIO)", Varve, Rate, noTarget),
		},
		onBothBuckets(
			checkpointedLine("produce"),
			versusKafka("produce", "Broker CPU for a GB, with the checkpoint", Varve, BrokerCPUPerGB, upTo(2.5)),
		),
		[]line{versusKafka("consume", "Reading recent records", Varve, Rate, timesAtLeast(1))},
		replayLines("replay", 12, figure{Kafka, Rate}), replayLines("replay-1000", 1000, figure{}),
	)},
	{"requests", slices.Concat(
		putsLines(12, 2), putsLines(1000, 3), putsLines(10_000, 3),
		[]line{
			alone("trickle", "A trickle: PUTs for each checkpoint of a broker", Varve, PutsPerCheckpoint, upTo(4)),
			alone("idle", "An idle cluster: requests to the bucket", Varve, RequestsOfAllKinds, upTo(0)),
		},
	)},
	{"zones", zoneLines},
	{"import", slices.Concat(importLines(12), importLines(5000))},
	{"further beside Kafka", []line{
		versusKafka("java-default", "Java's producer on default settings, one partition", Varve, Rate, noLessThan(10)),
		versusKafka("java-latency", "Java's producer: acknowledgement, p50", Varve, AckP50, noWorse),
		versusKafka("java-latency", "Java's producer: acknowledgement, p99", Varve, AckP99, noWorse),
		versusKafka("java-produce", "Java's producer: bulk produce", Varve, Rate, noTarget),
		versusKafka("java-consume", "Java's consumer: reading recent records", Varve, Rate, timesAtLeast(1)),
		versusKafka("one-produce", "One broker: bulk produce", Varve, Rate, noTarget),
		checkpointedLine("one-produce"),
		versusKafka("one-consume", "One broker: reading recent records", Varve, Rate, noTarget),
		versusKafka("one-replay", "One broker: replay", Varve, Rate, noTarget),
	}},
	{"further alone", slices.Concat(
		scaleLines("data"), scaleLines("connections"),
		[]line{
			alone("soak", "Soak: length", Varve, Minutes, noLessThan(30)),
			soakLine("memory", MemoryGrowth),
			soakLine("goroutines", GoroutineGrowth),
			soakLine("local disk", DiskGrowth),
			soakLine("the bucket", BucketGrowth),
			soakLine("Postgres tables", TableGrowth),
		},
	)},
}

// onBothBuckets returns each of Varve's lines twice: with the stand-in, and with MinIO.
func onBothBuckets(lines ...line) (both []line) {
	for _, withMinIO := range lines {
		withStandIn := withMinIO
		withStandIn.own.side = StandIn
		withStandIn.work += " (stand-in)"
		withMinIO.work += " (MinIO)"
		both = append(both, withStandIn, withMinIO)
	}
	return both
}

func latencyLines(row, cluster string) []line {
	return []line{
		versusKafka(row, cluster+": acknowledgement, p50", Varve, AckP50, noWorse),
		versusKafka(row, cluster+": acknowledgement, p99", Varve, AckP99, noWorse),
		versusKafka(row, cluster+": end to end, p50", Varve, EndToEndP50, noWorse),
		versusKafka(row, cluster+": end to end, p99", Varve, EndToEndP99, noWorse),
	}
}

func quietLines(row, neighbour string) []line {
	return []line{
		versusKafka(row, "Beside "+neighbour+": acknowledgement, p99", Varve, AckP99, noWorse),
		versusKafka(row, "Beside "+neighbour+": end to end, p99", Varve, EndToEndP99, noWorse),
		versusKafka(row, "The rate of that neighbour", Varve, Rate, noTarget),
	}
}

func heavyLines(mbPerSecond int) []line {
	row, load := fmt.Sprint("heavy-", mbPerSecond), fmt.Sprint(mbPerSecond, " MB/s: ")
	return onBothBuckets(
		versusKafka(row, load+"p50", Varve, AckP50, noTarget),
		versusKafka(row, load+"p99", Varve, AckP99, noTarget),
		alone(row, load+"the PUT's own p50", Varve, PutP50, noTarget),
		alone(row, load+"p50 less the PUT's", Varve, AckBeyondPut, upTo(70)),
	)
}

func slowPutLines(mbPerSecond int) []line {
	row, load := fmt.Sprint("slow-puts-", mbPerSecond), fmt.Sprint(mbPerSecond, " MB/s with slow PUTs: ")
	return onBothBuckets(
		alone(row, load+"p50", Varve, AckP50, noTarget),
		alone(row, load+"p99", Varve, AckP99, upTo(600)),
		alone(row, load+"PUTs for a GiB, before the last checkpoint", Varve, PutsPerGiB, noTarget),
	)
}

func checkpointedLine(row string) line {
	const work = "Bulk produce, to the end of the last checkpoint"
	return line{row, work, figure{Varve, CheckpointedRate}, figure{Kafka, Rate}, noTarget}
}

func replayLines(row string, partitions int64, beside figure) []line {
	work := "Replay of " + humanize.Comma(partitions) + " partitions"
	return []line{
		{row, work, figure{Varve, Rate}, beside, noLessThan(300)},
		alone(row, work+": GETs for a GiB", Varve, GetsPerGiB, upTo(600)),
	}
}

func putsLines(partitions int64, mostUploads float64) []line {
	row, topic := fmt.Sprint("puts-", partitions), humanize.Comma(partitions)+" partitions: "
	return []line{
		alone(row, topic+"PUTs for a GiB", Varve, PutsPerGiB, upTo(200)),
		alone(row, topic+"GETs for a GiB", Varve, GetsPerGiB, noTarget),
		alone(row, topic+"times that a byte is uploaded", Varve, UploadsPerByte, upTo(mostUploads)),
		alone(row, topic+"broker CPU for a GB", Varve, BrokerCPUPerGB, noTarget),
		alone(row, topic+"the producer's rate", Varve, Rate, noTarget),
	}
}

func importLines(partitions int64) (lines []line) {
	row, topic := fmt.Sprint("import-", partitions), humanize.Comma(partitions)+" partitions: "
	lines = onBothBuckets(
		line{row, topic + "rate, beside bulk produce", figure{Varve, Rate}, figure{}, timesAtLeast(0.8)},
		alone(row, topic+"the command's memory", Varve, ImporterMiB, upTo(memoryTargetMiB)),
	)
	for i, l := range lines {
		if l.own.metric == Rate {
			lines[i].beside = figure{l.own.side, ProduceRate}
		}
	}
	return lines
}

func scaleLines(what string) []line {
	row, work := "scale-"+what, "Ten times the "+what
	return []line{
		{row, work + ": time", figure{Tenfold, CheckpointedTime}, figure{StandIn, CheckpointedTime}, timesAtMost(10)},
		{row, work + ": memory", figure{Tenfold, PeakMiB}, figure{StandIn, PeakMiB}, timesAtMost(10)},
	}
}

func soakLine(what string, metric Metric) line {
	return alone("soak", "Soak: growth of "+what, Varve, metric, upTo(1.15))
}
