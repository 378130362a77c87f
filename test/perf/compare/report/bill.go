package report

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// Prices in US dollars. Storage and traffic are billed by the GiB.
const (
	bucketPrice   = 0.023 // a GiB for a month
	putPrice      = 0.005 / 1000
	getPrice      = 0.0004 / 1000
	diskPrice     = 0.08 // a GiB for a month
	zonePrice     = 0.02 // a GiB between zones, both ends together
	corePrice     = 35.0 // a vCPU with 4 GiB for a month
	postgresPrice = 140.0
)

// Assumptions, which the page states in words.
const (
	monthSeconds    = 730 * 3600
	retentionHours  = 7 * 24
	tieredHours     = 6 // what Kafka keeps on disk with tiered storage
	graceHours      = 1
	rewrites        = 2 // by repacking and merging
	rewritePuts     = 32
	rewriteGets     = 1024
	inlineMBs       = 16 * 1.048576
	leastCores      = 6
	busyShare       = 0.5
	otherZone       = 2.0 / 3
	gibPerGB        = 1e9 / (1 << 30)
	largestPostgres = 8
)

func priceTable() table {
	return table{
		{"Item", "Assumed price"},
		{"Bucket storage", fmt.Sprintf("$%v a GiB a month", bucketPrice)},
		{"PUT, GET", fmt.Sprintf("$%v and $%v a thousand", putPrice*1000, getPrice*1000)},
		{"Block storage", fmt.Sprintf("$%v a GiB a month", diskPrice)},
		{"Traffic between zones", fmt.Sprintf("$%v a GiB, both ends together", zonePrice)},
		{"A broker's vCPU, with its memory", fmt.Sprintf("$%v a month", corePrice)},
		{"A vCPU of managed Postgres, with a standby and storage", fmt.Sprintf("$%v a month", postgresPrice)},
	}
}

// load is a steady rate of writes, each read once.
type load struct {
	mbPerSecond   float64
	postgresCores float64
	// putsRow names the measured row that is most like this load. Its count of PUTs goes into the bill.
	putsRow string
}

var loads = []load{{1, 2, "trickle"}, {100, 4, "heavy-latency"}, {1000, largestPostgres, "puts-100"}}

func (l load) gibIn(hours float64) float64 { return l.mbPerSecond / 1000 * gibPerGB * hours * 3600 }

func (l load) monthlyGiB() float64 { return l.gibIn(monthSeconds / 3600) }

func (l load) machines(cpuSecondsPerGB float64) float64 {
	return max(leastCores, math.Ceil(l.mbPerSecond/1000*cpuSecondsPerGB/busyShare)) * corePrice
}

// charges is a month's bill.
type charges struct{ brokers, postgres, storage, requests, zones float64 }

func (r Results) cpuPerGB(row string, side Side) float64 {
	return r.samples(row, side, BrokerCPUPerGB).median()
}

func (r Results) varveCharges(l load) charges {
	puts := r.samples(l.putsRow, Delayed, PutsPerGiB).median() * l.monthlyGiB()
	if l.putsRow == "trickle" {
		const brokers = 3
		puts = r.samples(l.putsRow, Varve, PutsPerMinute).median() * brokers * monthSeconds / 60
	}
	// The rewrites are taken to cost as much CPU again as the writes.
	cpu := 2*r.cpuPerGB("produce", Varve) + r.cpuPerGB("consume", Varve)
	inlineShare := min(1, inlineMBs/l.mbPerSecond)
	return charges{
		brokers:  l.machines(cpu),
		postgres: l.postgresCores * postgresPrice,
		storage:  l.gibIn(retentionHours+(1+rewrites)*graceHours) * bucketPrice,
		requests: puts*putPrice + rewrites*l.monthlyGiB()*(rewritePuts*putPrice+rewriteGets*getPrice),
		zones:    l.monthlyGiB() * otherZone * (2 + inlineShare) * zonePrice,
	}
}

func (r Results) kafkaCharges(l load, tiered bool) charges {
	const replicas = 3
	c := charges{
		brokers: l.machines(r.cpuPerGB("produce", Kafka) + r.cpuPerGB("consume", Kafka)),
		storage: l.gibIn(retentionHours) * replicas * diskPrice,
		zones:   l.monthlyGiB() * (otherZone + replicas - 1) * zonePrice,
	}
	if tiered {
		c.storage = l.gibIn(tieredHours)*replicas*diskPrice + l.gibIn(retentionHours)*bucketPrice
	}
	return c
}

func (r Results) bill() table {
	t := table{{"Load", "System", "Brokers", "Postgres", "Storage", "Requests", "Between zones", "A month"}}
	for _, l := range loads {
		add := func(system string, c charges) {
			cells := []string{number(l.mbPerSecond) + " MB/s", system}
			for _, amount := range []float64{c.brokers, c.postgres, c.storage, c.requests, c.zones, c.total()} {
				cells = append(cells, dollars(amount))
			}
			t = append(t, cells)
		}
		add("Varve", r.varveCharges(l))
		add("Kafka", r.kafkaCharges(l, false))
		add("Kafka, tiered", r.kafkaCharges(l, true))
	}
	return t
}

func (c charges) total() float64 { return c.brokers + c.postgres + c.storage + c.requests + c.zones }

func dollars(amount float64) string {
	if math.IsNaN(amount) {
		return "not measured"
	}
	return "$" + humanize.Comma(int64(math.Round(amount)))
}

// postgresLimits scales the measured CPU up to half of the largest database in the bill.
func (r Results) postgresLimits() table {
	const cores = largestPostgres * busyShare
	t := table{{"Row", "Commits", "Postgres CPU", fmt.Sprintf("Load that keeps %v cores busy", cores)}}
	add := func(row, commits, cpu, limit string, seconds float64) {
		if math.IsNaN(seconds) {
			commits, cpu, limit = "", "", "not measured"
		}
		t = append(t, []string{"`" + row + "`", commits, cpu, limit})
	}
	median := func(row string, metric Metric) float64 { return r.samples(row, Delayed, metric).median() }
	perCommit := median("latency", PostgresCPU) / median("latency", Commits)
	add("latency", number(median("latency", Commits)/median("latency", Gigabytes)/1000)+" a MB",
		number(perCommit*1000)+" ms a commit", number(cores/perCommit)+" commits a second", perCommit)
	for _, row := range []string{"puts-1", "puts-100", "puts-10000"} {
		perGB := median(row, PostgresCPU) / median(row, Gigabytes)
		commits := median(row, Commits) / median(row, Gigabytes)
		add(row, number(commits)+" a GB", number(perGB)+" s a GB", number(cores/perGB*1000)+" MB/s", perGB)
	}
	return t
}
