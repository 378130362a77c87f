package report

import (
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// These are the GiB of an hour and of a month at 100 MB/s, and the megabytes of a GiB.
const hourGiB, monthGiB, gibMB = 335.276, 244_751.6, 1073.741824

// measuredForBill has rows that each wrote one GiB. Below 25 MB/s it all goes inline, and from there on none does.
func measuredForBill() Results {
	results := Results{}
	measured := func(name string, side Side, figures Figures) {
		row := results[name]
		figures[Gigabytes] = 1 / gibPerGB
		row.Add(side, figures)
		results[name] = row
	}
	measured("puts-1000", Varve,
		Figures{Puts: 200, JournalPuts: 150, Gets: 100, UploadsPerByte: 2.9, BrokerCPUPerGB: 30})
	measured("trickle", Varve, Figures{PutsPerCheckpoint: 4})
	measured("produce", Kafka, Figures{BrokerCPUPerGB: 6})
	measured("consume", Kafka, Figures{BrokerCPUPerGB: 1})
	for _, l := range SteadyLoads {
		figures := Figures{
			BrokerCPU: 10, JournalPuts: 300, JournalGets: 1000, Gets: 1010, JournalPutMB: gibMB,
			JournalGetMB: 2 * gibMB, ToLeadersMB: 0.01 * gibMB, FromLeadersMB: 0.02 * gibMB, PostgresMB: 0.03 * gibMB,
			WALMiB: 0.04 * 1024, InlineMB: 0,
		}
		switch {
		case l.Express:
			figures[JournalPuts], figures[JournalPutMB] = 5000, 2*gibMB
		case l.MBPerSecond < 25:
			figures = Figures{
				BrokerCPU: 10, JournalPuts: 0, JournalGets: 0, Gets: 0, JournalPutMB: 0, JournalGetMB: 0,
				ToLeadersMB: gibMB * 2 / 3, FromLeadersMB: gibMB * 2 / 3, PostgresMB: gibMB, WALMiB: 1024,
				InlineMB: gibMB,
			}
		}
		measured(l.Row, StandIn, figures)
	}
	return results
}

func TestBillAtAHundredMegabytesASecond(t *testing.T) {
	const (
		segments   = (168 + 3) * hourGiB * 0.023
		journal    = hourGiB * 61 / 60
		background = monthGiB*(58*0.005+228*0.0004)/1000 + 4*3*43_800*0.005/1000
		puts       = monthGiB * 300 * 0.005 / 1000
		requests   = background + puts + monthGiB*1010*0.0004/1000
		express    = monthGiB * ((5000*0.00113+1000*0.00003+10*0.0004)/1000 + 2*0.0032 + 2*0.0006)
		postgres   = monthGiB * (0.02 + 0.04) * 0.02
		zones      = monthGiB*(0.01+0.02)*0.02 + postgres
		storage    = segments + journal*0.023
	)
	type columns = [columnCount]float64
	want := map[string]columns{
		"Varve":                  {280, 560, storage, requests, zones},
		"Varve, keyed records":   {280, 560, storage, requests, zones},
		onExpress:                {280, 560, segments + 2*journal*0.11, background + express, zones},
		behindNLB:                {280, 560, storage, requests, zones, 730*0.0225 + 2*monthGiB*0.006},
		"Varve without `--zone`": {280, 560, storage, background + puts, monthGiB*4/3*0.02 + postgres},
		"Kafka":                  {forBrokers: 210, forStorage: 13_518, forZones: 13_053},
		"tiered":                 {forBrokers: 210, forStorage: 1778, forZones: 13_053},
	}
	results, got := measuredForBill(), map[string]columns{}
	for _, s := range append(results.variants(),
		system{"Kafka", results.kafkaCharges(100, false)}, system{"tiered", results.kafkaCharges(100, true)}) {
		var sums columns
		for c := range columnCount {
			sums[c] = s.charges.in(c)
		}
		got[s.name] = sums
	}
	toTheDollar := cmp.Comparer(func(a, b float64) bool { return math.Abs(a-b) < 1 })
	if diff := cmp.Diff(want, got, toTheDollar); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestUsageBetweenMeasuredLoadsLiesOnALine(t *testing.T) {
	// At 10 MB/s, 10 MB/s go inline, and at 25 MB/s none. A third of the way, two thirds of those 10 are left.
	if got, want := measuredForBill().usageAt(15).share(InlineMB), 10.0*2/3/15; math.Abs(got-want) > 0.001 {
		t.Errorf("at 15 MB/s a share of %v goes inline, want %v", got, want)
	}
}

func TestTheLoadsAtWhichKafkaIsCheaperAreNamed(t *testing.T) {
	wantAll(t, spans([]load{1, 2, 3, 10, 11, 12, 20}), "up to 3 MB/s, and from 10 to 12 MB/s, and at 20 MB/s")
	// On its disks Kafka costs $210 and $266 for each MB/s. Varve costs $493, and $161 for each MB/s that goes inline.
	wantAll(t, measuredForBill().whereKafkaIsCheaper().markdown(), "| than Varve | up to 2 MB/s |")
}

func TestBytesThatWentInlineAreExcused(t *testing.T) {
	results := measuredForBill()
	results["zones-50"].Sides[StandIn][FromLeadersMB] = Samples{0.031 * gibMB}
	wantAll(t, results.steadyTable(SteadyLoads...).markdown(),
		"| 66.7% | 66.7% | met |", "| 0% | 1.00% | 3.10% | **missed** |", "| 0% | 1.00% | 2.00% | met |")
}
