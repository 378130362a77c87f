package report

import (
	"fmt"
	"math"
)

// line is one line of a table: a figure of Varve's, the figure that it is compared with, if any, and its target.
type line struct {
	row, work   string
	own, beside figure
	goal        goal
}

// figure names one of the things that a row measures.
type figure struct {
	side   Side
	metric Metric
}

func alone(row, work string, side Side, metric Metric, g goal) line {
	return line{row: row, work: work, own: figure{side, metric}, goal: g}
}

func versusKafka(row, work string, side Side, metric Metric, g goal) line {
	return line{row, work, figure{side, metric}, figure{Kafka, metric}, g}
}

// goal bounds the median, or its ratio to the median beside it.
type goal struct {
	relation string
	bound    float64
	ratio    bool
}

const atMost, atLeast = "at most", "at least"

var noTarget, noWorse = goal{}, timesAtMost(1)

func upTo(bound float64) goal { return goal{atMost, bound, false} }

func noLessThan(bound float64) goal { return goal{atLeast, bound, false} }

func timesAtMost(bound float64) goal { return goal{atMost, bound, true} }

func timesAtLeast(bound float64) goal { return goal{atLeast, bound, true} }

func (g goal) String() string {
	switch {
	case g == noTarget:
		return ""
	case g.ratio:
		return fmt.Sprint(g.relation, " ", g.bound, "×")
	}
	return fmt.Sprint(g.relation, " ", g.bound)
}

// samples returns Varve's samples and those beside them.
func (l line) samples(r Results) (own, beside Samples) {
	return r.samples(l.row, l.own.side, l.own.metric), r.samples(l.row, l.beside.side, l.beside.metric)
}

func (l line) cells(r Results) []string {
	own, beside := l.samples(r)
	runs, ratio := fmt.Sprint(len(own)), number(own.Median()/beside.Median())
	if len(beside) > 0 && len(beside) != len(own) {
		runs += fmt.Sprint(" and ", len(beside))
	}
	if ratio != "" {
		ratio += "×"
	}
	return []string{
		"`" + l.row + "`", l.work, runs, own.spread(l.own.metric.unit()), beside.spread(l.beside.metric.unit()),
		ratio, l.goal.String(), l.verdict(own.Median(), beside.Median()),
	}
}

func (l line) verdict(own, beside float64) string {
	bound := l.goal.bound
	if l.goal.ratio {
		bound *= beside
	}
	switch {
	case math.IsNaN(bound):
		return ""
	case l.goal != noTarget:
		return verdict(l.goal.relation == atLeast && own >= bound || l.goal.relation == atMost && own <= bound)
	case l.beside.side != Kafka || math.IsNaN(beside) || own == beside:
		return ""
	case better(l.own.metric, own, beside):
		return "Varve is ahead"
	}
	return "**Kafka is ahead**"
}

// better reports whether a is a higher rate than b, or less of anything else.
func better(metric Metric, a, b float64) bool {
	if metric.unit() == "MB/s" {
		return a > b
	}
	return a < b
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
