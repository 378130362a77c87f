package report

import (
	"fmt"
	"math"
	"slices"
)

const memoryTargetMiB = 512

// line is one line of a table: a figure of Varve's, the figure that it is compared with, and its target.
type line struct {
	row, work string
	side      Side
	metric    Metric
	unit      string
	// beside is the side to compare with, if any. Its figure is the same metric, unless besideMetric is set.
	beside       Side
	besideMetric Metric
	goal         goal
}

// goal bounds the median, or its ratio to the median beside it. The zero value is no target.
type goal struct {
	relation string
	bound    float64
	ratio    bool
}

const atMost, atLeast = "at most", "at least"

var noWorse = goal{atMost, 1, true}

func timesAtLeast(bound float64) goal { return goal{atLeast, bound, true} }

func upTo(bound float64) goal { return goal{atMost, bound, false} }

func (g goal) String() string {
	if g.ratio {
		return fmt.Sprint(g.relation, " ", g.bound, "×")
	}
	return fmt.Sprint(g.relation, " ", g.bound)
}

// section is a table of the page.
type section struct {
	name, beside string
	lines        []line
}

const checkpointedProduce = "Bulk produce, to the end of the last checkpoint"

var sections = []section{
	{"three brokers", "Kafka", slices.Concat(
		latencyLines("latency", noWorse),
		[]line{
			{"produce", "Bulk produce", Varve, Rate, "MB/s", Kafka, "", timesAtLeast(1.2)},
			{"produce", checkpointedProduce, Varve, CheckpointedRate, "MB/s", Kafka, Rate, timesAtLeast(1.2)},
			{"produce", "Bulk produce, delayed bucket", Delayed, Rate, "MB/s", Kafka, "", timesAtLeast(1.2)},
			{"produce", "Broker CPU for a GB produced", Varve, BrokerCPUPerGB, "s", Kafka, "", upTo(3)},
			{"consume", "Hot consume", Varve, Rate, "MB/s", Kafka, "", timesAtLeast(1)},
			{"replay", "Cold replay", Varve, Rate, "MB/s", Kafka, "", timesAtLeast(0.8)},
			{"replay", "Cold replay, delayed bucket", Delayed, Rate, "MB/s", Kafka, "", timesAtLeast(0.64)},
		},
		quietLines("quiet-produce", "a bulk producer"), quietLines("quiet-replay", "a replay"),
		[]line{
			{"heavy-latency", "Acknowledgement at 100 MB/s, p50", Delayed, AckP50, "ms", Kafka, "", goal{}},
			{"heavy-latency", "Acknowledgement at 100 MB/s, p99", Delayed, AckP99, "ms", Kafka, "", goal{}},
		})},
	{"java", "Kafka", []line{
		{
			"java-default", "One producer on default settings, one partition",
			Delayed, Rate, "MB/s", Kafka, "",
			goal{atLeast, 10, false},
		},
		{"java-latency", "Acknowledgement, p50", Delayed, AckP50, "ms", Kafka, "", noWorse},
		{"java-latency", "Acknowledgement, p99", Delayed, AckP99, "ms", Kafka, "", noWorse},
		{"java-produce", "Bulk produce", Varve, Rate, "MB/s", Kafka, "", timesAtLeast(1.2)},
		{"java-consume", "Hot consume", Varve, Rate, "MB/s", Kafka, "", timesAtLeast(1)},
	}},
	{"one broker", "Kafka", append(latencyLines("one-latency", goal{}),
		line{"one-produce", "Bulk produce", Varve, Rate, "MB/s", Kafka, "", goal{}},
		line{"one-produce", checkpointedProduce, Varve, CheckpointedRate, "MB/s", Kafka, Rate, goal{}},
		line{"one-consume", "Hot consume", Varve, Rate, "MB/s", Kafka, "", goal{}},
		line{"one-replay", "Cold replay", Varve, Rate, "MB/s", Kafka, "", goal{}},
	)},
	{"varve alone", "Beside", slices.Concat(
		[]line{
			{"replay", "Cold replay, delayed beside undelayed", Delayed, Rate, "MB/s", Varve, "", timesAtLeast(0.8)},
			{"puts-1", "PUTs for a GiB, 1 partition", Delayed, PutsPerGiB, "", "", "", upTo(300)},
			{"puts-100", "PUTs for a GiB, 100 partitions", Delayed, PutsPerGiB, "", "", "", upTo(300)},
			{"puts-10000", "PUTs for a GiB, 10,000 partitions", Delayed, PutsPerGiB, "", "", "", upTo(300)},
			{"trickle", "A trickle: PUTs a minute for each broker", Varve, PutsPerMinute, "", "", "", upTo(4)},
			{"idle", "An idle cluster: requests to the bucket", Varve, RequestsOfAllKinds, "", "", "", upTo(0)},
		},
		scaleLines("data"), scaleLines("partitions"), scaleLines("connections"),
		[]line{
			{"soak", "Soak: length", Varve, Minutes, "min", "", "", goal{atLeast, 30, false}},
			soakLine("memory", MemoryGrowth),
			soakLine("goroutines", GoroutineGrowth),
			soakLine("local disk", DiskGrowth),
			soakLine("the bucket", BucketGrowth),
			soakLine("Postgres tables", TableGrowth),
		})},
}

func latencyLines(row string, g goal) []line {
	return []line{
		{row, "Acknowledgement, p50", Delayed, AckP50, "ms", Kafka, "", g},
		{row, "Acknowledgement, p99", Delayed, AckP99, "ms", Kafka, "", g},
		{row, "End to end, p50", Delayed, EndToEndP50, "ms", Kafka, "", g},
		{row, "End to end, p99", Delayed, EndToEndP99, "ms", Kafka, "", g},
	}
}

func quietLines(row, neighbour string) []line {
	return []line{
		{row, "Quiet topic beside " + neighbour + ": acknowledgement, p99", Delayed, AckP99, "ms", Kafka, "", noWorse},
		{row, "Quiet topic beside " + neighbour + ": end to end, p99", Delayed, EndToEndP99, "ms", Kafka, "", noWorse},
		{row, "The rate of that neighbour", Delayed, Rate, "MB/s", Kafka, "", goal{}},
	}
}

func scaleLines(what string) []line {
	tenfold := goal{atMost, 10, true}
	return []line{
		{"scale-" + what, "Ten times the " + what + ": time", Tenfold, CheckpointedTime, "s", Varve, "", tenfold},
		{"scale-" + what, "Ten times the " + what + ": memory", Tenfold, PeakMiB, "MiB", Varve, "", tenfold},
	}
}

func soakLine(what string, metric Metric) line {
	return line{"soak", "Soak: growth of " + what, Varve, metric, "", "", "", upTo(1.15)}
}

// figures returns Varve's samples and those beside them.
func (l line) figures(r Results) (own, beside Samples) {
	metric := l.metric
	if l.besideMetric != "" {
		metric = l.besideMetric
	}
	return r.samples(l.row, l.side, l.metric), r.samples(l.row, l.beside, metric)
}

func (l line) cells(r Results) []string {
	own, beside := l.figures(r)
	ratio, target := number(own.median()/beside.median()), ""
	if ratio != "" {
		ratio += "×"
	}
	if l.goal != (goal{}) {
		target = l.goal.String()
	}
	result := l.verdict(own.median(), beside.median())
	return []string{"`" + l.row + "`", l.work, own.spread(l.unit), beside.spread(l.unit), ratio, target, result}
}

func (l line) verdict(own, beside float64) string {
	bound := l.goal.bound
	if l.goal.ratio {
		bound *= beside
	}
	switch {
	case math.IsNaN(own), math.IsNaN(bound):
		return "not measured"
	case l.goal != goal{}:
		return verdict(l.goal.relation == atLeast && own >= bound || l.goal.relation == atMost && own <= bound)
	case math.IsNaN(beside) || own == beside:
		return ""
	case own > beside == (l.unit == "MB/s"):
		return "Varve is ahead"
	}
	return "**Kafka is ahead**"
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
