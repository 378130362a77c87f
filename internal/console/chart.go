package console

import (
	"fmt"
	"strings"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

const (
	chartPeriods = 150
	// currentPeriods is how many of the last periods are averaged for the figures beside the chart.
	currentPeriods = 3
	// reportDelay is the time that brokers get to store a period's usage after it ends.
	reportDelay = time.Second
)

// rates are per second.
type rates struct{ Produced, Fetched, Records float64 }

func ratesOf(u model.Usage, periods int) rates {
	seconds := float64(periods) * model.RecentUsage.Period.Seconds()
	return rates{
		float64(u.ProducedBytes) / seconds, float64(u.FetchedBytes) / seconds, float64(u.ProducedRecords) / seconds,
	}
}

// chart is the graph of recent traffic. In its coordinates, x counts periods, and y runs from 0 at the rate Top to 100
// at a rate of zero.
type chart struct {
	Points    []chartPoint
	Top, Half float64
	// Produced and Fetched are the points of two polylines.
	Produced, Fetched string
	Current           rates
	Idle              bool
	// lately is each broker's part of Current.
	lately map[int32]model.Usage
}

type chartPoint struct {
	At string
	rates
}

func chartStart(now time.Time) time.Time {
	period := model.RecentUsage.Period
	return now.Add(-reportDelay).Truncate(period).Add(-chartPeriods * period)
}

func newChart(from time.Time, periods []model.UsagePeriod) *chart {
	c := &chart{lately: map[int32]model.Usage{}}
	var sums [chartPeriods]model.Usage
	var current model.Usage
	for _, p := range periods {
		if i := int(p.Starts.Sub(from) / model.RecentUsage.Period); i < chartPeriods {
			if sums[i] = sums[i].Plus(p.Usage, 1); i >= chartPeriods-currentPeriods {
				c.lately[p.NodeID], current = c.lately[p.NodeID].Plus(p.Usage, 1), current.Plus(p.Usage, 1)
			}
		}
	}
	peak := 0.0
	for i, sum := range sums {
		starts := from.Add(time.Duration(i) * model.RecentUsage.Period)
		point := chartPoint{starts.UTC().Format(time.TimeOnly), ratesOf(sum, 1)}
		c.Points, peak = append(c.Points, point), max(peak, point.Produced, point.Fetched)
	}
	c.Current, c.Idle, c.Top = ratesOf(current, currentPeriods), peak == 0, roundTop(peak)
	c.Half = c.Top / 2
	var produced, fetched strings.Builder
	for i, point := range c.Points {
		fmt.Fprintf(&produced, "%d,%.1f ", i, 100-100*point.Produced/c.Top)
		fmt.Fprintf(&fetched, "%d,%.1f ", i, 100-100*point.Fetched/c.Top)
	}
	c.Produced, c.Fetched = produced.String(), fetched.String()
	return c
}

// roundTop returns a top of the scale for that peak. Both it and its half are round numbers in binary units.
func roundTop(peak float64) float64 {
	for unit := 1.0; ; unit *= 1024 {
		for _, step := range []float64{1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600} {
			if top := step * unit; top >= max(peak, 100) {
				return top
			}
		}
	}
}
