package report

import (
	"fmt"
	"math"
	"slices"
)

// CrossingTargetPercent bounds the bytes that pass between brokers of different zones, beyond those that go inline, as
// a share of the bytes written or read.
const CrossingTargetPercent = 3

var libraries = []Side{Java, Librdkafka, FranzGo, Sarama, KafkaGo}

// The rows of the Ways.
const (
	BalancerRow   = "zones-balancer"
	ClientIDRow   = "zones-client-id"
	ClientRackRow = "zones-client-rack"
)

// Way is one way in which a client comes to use the brokers of its zone, with the row that measures it.
type Way struct {
	Row string
	// Libraries are those that can use it.
	Libraries []Side
}

// Ways has every Way. kafka-go cannot send a rack.
var Ways = []Way{
	{BalancerRow, libraries},
	{ClientIDRow, libraries},
	{ClientRackRow, []Side{Java, Librdkafka, FranzGo, Sarama}},
}

// SteadyLoad is a row that counts all that a cloud charges for, at a fixed rate in three zones.
type SteadyLoad struct {
	Row         string
	MBPerSecond float64
	// Express adds a journal bucket in each zone. Keyed gives each record a random key.
	Express, Keyed bool
}

// SteadyLoads begins with plainLoads, in rising order.
var (
	SteadyLoads = slices.Concat(plainLoads, []SteadyLoad{keyedLoad, expressLoad})

	plainLoads = []SteadyLoad{
		{Row: "zones-1", MBPerSecond: 1},
		{Row: "zones-10", MBPerSecond: 10},
		{Row: "zones-25", MBPerSecond: 25},
		{Row: "zones-50", MBPerSecond: 50},
		{Row: "zones-100", MBPerSecond: 100},
	}
	keyedLoad   = SteadyLoad{Row: "zones-keyed", MBPerSecond: 100, Keyed: true}
	expressLoad = SteadyLoad{Row: "zones-express", MBPerSecond: 100, Express: true}
)

// deliveryTargetMillis is one GET from the delayed bucket, with no time for its bytes, and 30 ms more.
const deliveryTargetMillis = 30 + 30

var zoneLines = []line{
	alone("zones-delivery", "From acknowledgement to consumer, p50", StandIn, DeliveryP50, upTo(deliveryTargetMillis)),
	alone("zones-delivery", "From acknowledgement to consumer, p99", StandIn, DeliveryP99, upTo(deliveryTargetMillis)),
	alone("zones-consumers", "GETs with ten consumers, beside one", Tenfold, Gets, timesAtMost(1.5)).
		against(StandIn, Gets),
	besideNoZones("acknowledgement, p50", AckP50),
	besideNoZones("acknowledgement, p99", AckP99),
	besideNoZones("end to end, p50", EndToEndP50),
	besideNoZones("end to end, p99", EndToEndP99),
}

func besideNoZones(work string, metric Metric) line {
	return alone("zones-latency", "Light traffic, beside no zones: "+work, StandIn, metric, noWorse).
		against(NoZones, metric)
}

// countingRows returns the rows that have tables of their own here.
func countingRows() (rows []string) {
	for _, way := range Ways {
		rows = append(rows, way.Row)
	}
	for _, l := range SteadyLoads {
		rows = append(rows, l.Row)
	}
	return rows
}

// percentOfWritten returns some megabytes as a share of the bytes that the row wrote. It read as many.
func (r Results) percentOfWritten(row string, side Side, megabytes Metric) float64 {
	return r.median(row, side, megabytes) / (r.median(row, side, Gigabytes) * 1000) * 100
}

func percent(value float64) string { return number(value) + "%" }

var crossingHeadings = []string{"Written", "Read", "Inline", "To leaders", "From leaders", "Result"}

// crossingCells returns the cells under crossingHeadings, or nil if that side is not measured.
func (r Results) crossingCells(row string, side Side) []string {
	inline := r.percentOfWritten(row, side, InlineMB)
	to, from := r.percentOfWritten(row, side, ToLeadersMB), r.percentOfWritten(row, side, FromLeadersMB)
	if math.IsNaN(inline + to + from) {
		return nil
	}
	return []string{
		r.samples(row, side, Rate).spread(Rate.unit()), r.samples(row, side, ReadRate).spread(ReadRate.unit()),
		percent(inline), percent(to), percent(from), verdict(max(to, from)-inline < CrossingTargetPercent),
	}
}

func (r Results) libraryTable(ways ...Way) table {
	t := table{slices.Concat([]string{"Row", "Client"}, crossingHeadings, []string{"Clients to other zones"})}
	for _, way := range ways {
		for _, side := range way.Libraries {
			if cells := r.crossingCells(way.Row, side); cells != nil {
				strays := percent(r.percentOfWritten(way.Row, side, StrayMB))
				t = append(t, slices.Concat([]string{"`" + way.Row + "`", string(side)}, cells, []string{strays}))
			}
		}
	}
	return t
}

func (r Results) steadyTable(loads ...SteadyLoad) table {
	more := []string{"Postgres", "WAL", "Journal PUTs a GiB", "Journal GETs a GiB", "Times a byte is fetched"}
	t := table{slices.Concat([]string{"Row"}, crossingHeadings, more)}
	for _, l := range loads {
		if cells := r.crossingCells(l.Row, StandIn); cells != nil {
			share := func(megabytes Metric) float64 { return r.percentOfWritten(l.Row, StandIn, megabytes) }
			t = append(t, slices.Concat([]string{fmt.Sprintf("`%s`", l.Row)}, cells, []string{
				percent(share(PostgresMB)), percent(share(WALMiB) * mbPerMiB),
				number(r.perGiB(l.Row, StandIn, JournalPuts)), number(r.perGiB(l.Row, StandIn, JournalGets)),
				number(share(JournalGetMB) / 100),
			}))
		}
	}
	return t
}
