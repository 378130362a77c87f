package report

import (
	"math"
	"slices"
)

// Prices in US dollars. Storage and traffic are billed by the GiB.
const (
	bucketPrice          = 0.023 // a GiB for a month
	putPrice             = 0.005 / 1000
	getPrice             = 0.0004 / 1000
	expressPrice         = 0.11 // a GiB for a month
	expressPutPrice      = 0.00113 / 1000
	expressGetPrice      = 0.00003 / 1000
	expressUploadPrice   = 0.0032 // a GiB
	expressDownloadPrice = 0.0006 // a GiB
	diskPrice            = 0.08   // a GiB for a month
	zonePrice            = 0.02   // a GiB between zones, both ends together
	balancerHourPrice    = 0.0225
	balancerPrice        = 0.006 // a GiB, in or out
	corePrice            = 35.0  // a vCPU with 4 GiB for a month
	postgresPrice        = 140.0
)

// Assumptions, which the page states in words.
const (
	monthHours      = 730
	retentionHours  = 7 * 24
	tieredHours     = 6 // what Kafka keeps on disk with tiered storage
	graceHours      = 1
	checkpointHours = 1.0 / 60
	brokers         = 3
	leastCores      = 6
	busyShare       = 0.5
	otherZone       = 2.0 / 3
	gibPerGB        = 1e9 / (1 << 30)
	mbPerMiB        = (1 << 20) / 1e6
	largestPostgres = 8
	// backgroundRow counts all that follows the journal: checkpoints, merging and the catalog.
	backgroundRow = "puts-1000"
	// A steady load has many more checkpoints to merge than that row has, so the bill adds one merge of every byte.
	// These are its requests for a GiB, in GETs of 8 MiB and packs of 256 MiB with their indexes.
	mergePuts, mergeGets = 8, 128
)

// load is a steady rate of writes in MB/s, each read once.
type load float64

func (l load) String() string { return number(float64(l)) + " MB/s" }

func (l load) gibIn(hours float64) float64 { return float64(l) / 1000 * gibPerGB * hours * 3600 }

func (l load) machines(cpuSecondsPerGB float64) float64 {
	return max(leastCores, math.Ceil(float64(l)/1000*cpuSecondsPerGB/busyShare)) * corePrice
}

func (l load) postgresCores() float64 {
	switch {
	case l < 10:
		return 2
	case l <= 100:
		return 4
	}
	return largestPostgres
}

// column is a group of the bill's items.
type column int

const (
	forBrokers column = iota
	forPostgres
	forStorage
	forRequests
	forZones
	forBalancer
	columnCount
)

// item is one line of a month's bill. Its cost is NaN if a row that it needs is not measured.
type item struct {
	column column
	name   string
	cost   float64
}

type charges []item

func (c charges) in(wanted column) (sum float64) {
	for _, i := range c {
		if i.column == wanted {
			sum += i.cost
		}
	}
	return sum
}

func (c charges) total() (sum float64) {
	for _, i := range c {
		sum += i.cost
	}
	return sum
}

func (r Results) perGiB(row string, side Side, metric Metric) float64 {
	return r.median(row, side, metric) / (r.median(row, side, Gigabytes) * gibPerGB)
}

// usage returns how much of something a cluster in zones uses for each GiB that is written.
type usage func(Metric) float64

func (r Results) usageOf(l SteadyLoad) usage {
	return func(metric Metric) float64 { return r.perGiB(l.Row, StandIn, metric) }
}

// usageAt draws a straight line between what the two nearest measured loads use in a second. Beyond the highest, it
// takes the usage to grow in proportion.
func (r Results) usageAt(l load) usage {
	next := slices.IndexFunc(plainLoads, func(m SteadyLoad) bool { return load(m.MBPerSecond) >= l })
	switch {
	case next < 0:
		return r.usageOf(plainLoads[len(plainLoads)-1])
	case next == 0 || load(plainLoads[next].MBPerSecond) == l:
		return r.usageOf(plainLoads[next])
	}
	low, high := plainLoads[next-1], plainLoads[next]
	along := (float64(l) - low.MBPerSecond) / (high.MBPerSecond - low.MBPerSecond)
	return func(metric Metric) float64 {
		atLow, atHigh := r.usageOf(low)(metric)*low.MBPerSecond, r.usageOf(high)(metric)*high.MBPerSecond
		return (atLow + along*(atHigh-atLow)) / float64(l)
	}
}

// share returns a usage in megabytes as a share of the bytes written.
func (u usage) share(megabytes Metric) float64 { return u(megabytes) / 1000 * gibPerGB }

// deployment is how a Varve differs from one with zones, one bucket, and no balancer that charges.
type deployment struct{ express, paidBalancer, noZones bool }

func (r Results) varveCharges(l load, u usage, d deployment) charges {
	month := l.gibIn(monthHours)
	// The brokers' CPU in that row, which writes and checkpoints every byte, here stands for the added merge.
	cpu := u(BrokerCPU)*gibPerGB + r.median(backgroundRow, Varve, BrokerCPUPerGB)
	c := slices.Concat(charges{
		{forBrokers, "Brokers", l.machines(cpu)},
		{forPostgres, "Postgres, with its standby", l.postgresCores() * postgresPrice},
	}, r.segmentCharges(l), journalCharges(l, u, d), zoneCharges(l, u, d))
	if d.paidBalancer {
		c = append(c, item{forBalancer, "Balancer", monthHours*balancerHourPrice + 2*month*balancerPrice})
	}
	return c
}

func (r Results) segmentCharges(l load) charges {
	background := func(metric Metric) float64 { return r.perGiB(backgroundRow, Varve, metric) }
	puts, gets := background(Puts)-background(JournalPuts)+mergePuts, background(Gets)+mergeGets
	// However little is written, each checkpoint costs what a trickle's does.
	tricklePuts := r.median("trickle", Varve, PutsPerCheckpoint) * brokers * monthHours / checkpointHours
	// Each copy of a byte in a segment waits out --gc-grace, once it has been merged or has expired. The row's uploads
	// include the journal's, which here stands for the added merge.
	copies := math.Ceil(r.median(backgroundRow, Varve, UploadsPerByte))
	return charges{
		{forStorage, "Segments: storage", l.gibIn(retentionHours+copies*graceHours) * bucketPrice},
		{
			forRequests, "Segments: requests of checkpoints and merges",
			l.gibIn(monthHours)*(puts*putPrice+gets*getPrice) + tricklePuts*putPrice,
		},
	}
}

func journalCharges(l load, u usage, d deployment) charges {
	month, uploads, downloads := l.gibIn(monthHours), u.share(JournalPutMB), u.share(JournalGetMB)
	// An object stays until a checkpoint, and then for --gc-grace.
	stored := l.gibIn(checkpointHours+graceHours) * uploads
	storage, put, get := bucketPrice, putPrice, getPrice
	if d.express {
		storage, put, get = expressPrice, expressPutPrice, expressGetPrice
	}
	c := charges{
		{forStorage, "Journal: storage", stored * storage},
		{forRequests, "Journal: PUTs", month * u(JournalPuts) * put},
	}
	if !d.noZones {
		c = append(c,
			item{forRequests, "Journal: GETs by leaders and readers", month * u(JournalGets) * get},
			item{forRequests, "Segments: GETs by readers", month * (u(Gets) - u(JournalGets)) * getPrice})
	}
	if d.express {
		moved := month * (uploads*expressUploadPrice + downloads*expressDownloadPrice)
		c = append(c, item{forRequests, "Journal: bytes up and down", moved})
	}
	return c
}

func zoneCharges(l load, u usage, d deployment) charges {
	everyByte := l.gibIn(monthHours) * zonePrice
	to, from := u.share(ToLeadersMB), u.share(FromLeadersMB)
	if d.noZones {
		to, from = otherZone, otherZone
	}
	return charges{
		{forZones, "Between zones: to leaders", everyByte * to},
		{forZones, "Between zones: from leaders", everyByte * from},
		{forZones, "Between zones: brokers and Postgres", everyByte * otherZone * u.share(PostgresMB)},
		{forZones, "Between zones: WAL to the standby", everyByte * u.share(WALMiB) * mbPerMiB},
	}
}

// plainCharges is the bill of a Varve with zones, one bucket, and no balancer that charges.
func (r Results) plainCharges(l load) charges { return r.varveCharges(l, r.usageAt(l), deployment{}) }

func (r Results) kafkaCharges(l load, tiered bool) charges {
	const replicas = 3
	cpu := r.median("produce", Kafka, BrokerCPUPerGB) + r.median("consume", Kafka, BrokerCPUPerGB)
	storage := l.gibIn(retentionHours) * replicas * diskPrice
	if tiered {
		storage = l.gibIn(tieredHours)*replicas*diskPrice + l.gibIn(retentionHours)*bucketPrice
	}
	return charges{
		{forBrokers, "Brokers", l.machines(cpu)},
		{forStorage, "Storage", storage},
		{forZones, "Between zones", l.gibIn(monthHours) * (otherZone + replicas - 1) * zonePrice},
	}
}
