package report

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// Prices in US dollars. Storage and traffic are billed by the GiB.
const (
	bucketPrice        = 0.023 // a GiB for a month
	putPrice           = 0.005 / 1000
	getPrice           = 0.0004 / 1000
	expressPrice       = 0.11 // a GiB for a month
	expressPutPrice    = 0.00113 / 1000
	expressUploadPrice = 0.0032 // a GiB
	diskPrice          = 0.08   // a GiB for a month
	zonePrice          = 0.02   // a GiB between zones, both ends together
	corePrice          = 35.0   // a vCPU with 4 GiB for a month
	postgresPrice      = 140.0
)

// Assumptions, which the page states in words.
const (
	monthHours      = 730
	retentionHours  = 7 * 24
	tieredHours     = 6 // what Kafka keeps on disk with tiered storage
	graceHours      = 1
	checkpointHours = 1.0 / 60
	journalCopies   = 2
	brokers         = 3
	inlineMBs       = 16 * 1.048576
	leastCores      = 6
	busyShare       = 0.5
	otherZone       = 2.0 / 3
	gibPerGB        = 1e9 / (1 << 30)
	largestPostgres = 8
	// backgroundRow counts all that follows the journal: checkpoints, merging and the catalog.
	backgroundRow = "puts-1000"
	// A steady load has many more checkpoints to merge than that row has, so the bill adds one merge of every byte.
	// These are its requests for a GiB, in GETs of 8 MiB and packs of 256 MiB with their indexes.
	mergePuts, mergeGets = 8, 128
)

func priceTable() table {
	return table{
		{"Item", "Assumed price"},
		{"Bucket storage", fmt.Sprintf("$%v a GiB a month", bucketPrice)},
		{"PUT, GET", fmt.Sprintf("$%v and $%v a thousand", putPrice*1000, getPrice*1000)},
		{"A journal bucket, as S3 Express", fmt.Sprintf("$%v a GiB a month, $%v a thousand PUTs, $%v a GiB uploaded",
			expressPrice, expressPutPrice*1000, expressUploadPrice)},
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
	// The journal's PUTs for a GiB are those of the measured row that is nearest to this load, and not above it.
	// journalRow is empty for a load that goes inline, and expressRow for one that was not measured with a journal
	// bucket.
	journalRow, expressRow string
}

var loads = []load{
	{1, 2, "", ""},
	{50, 4, "slow-puts-40", "journal-bucket"},
	{100, 4, "slow-puts-100", ""},
	{1000, largestPostgres, backgroundRow, ""},
}

func (l load) String() string { return number(l.mbPerSecond) + " MB/s" }

func (l load) gibIn(hours float64) float64 { return l.mbPerSecond / 1000 * gibPerGB * hours * 3600 }

func (l load) machines(cpuSecondsPerGB float64) float64 {
	return max(leastCores, math.Ceil(l.mbPerSecond/1000*cpuSecondsPerGB/busyShare)) * corePrice
}

// charges is a month's bill. A charge is NaN if a row that it needs is not measured.
type charges struct{ brokers, postgres, storage, requests, zones float64 }

func (c charges) total() float64 { return c.brokers + c.postgres + c.storage + c.requests + c.zones }

func (r Results) perGiB(row string, metric Metric) float64 {
	return r.median(row, Varve, metric) / (r.median(row, Varve, Gigabytes) * gibPerGB)
}

// chargesBesideJournal is Varve's bill without the journal's objects.
func (r Results) chargesBesideJournal(l load) charges {
	puts := r.perGiB(backgroundRow, Puts) - r.perGiB(backgroundRow, JournalPuts) + mergePuts
	gets := r.perGiB(backgroundRow, Gets) + mergeGets
	// However little is written, each checkpoint costs what a trickle's does.
	tricklePuts := r.median("trickle", Varve, PutsPerCheckpoint) * brokers * monthHours / checkpointHours
	// Each copy of a byte in a segment waits out --gc-grace, once it has been merged or has expired. The row's uploads
	// include the journal's, which here stands for the added merge.
	segmentCopies := math.Ceil(r.median(backgroundRow, Varve, UploadsPerByte))
	// That merge is taken to cost as much CPU again as the writes.
	cpu := 2*r.median(backgroundRow, Varve, BrokerCPUPerGB) + r.median("consume", Varve, BrokerCPUPerGB)
	inlineShare := min(1, inlineMBs/l.mbPerSecond)
	return charges{
		brokers:  l.machines(cpu),
		postgres: l.postgresCores * postgresPrice,
		storage:  l.gibIn(retentionHours+segmentCopies*graceHours) * bucketPrice,
		requests: l.gibIn(monthHours)*(puts*putPrice+gets*getPrice) + tricklePuts*putPrice,
		zones:    l.gibIn(monthHours) * otherZone * (2 + inlineShare) * zonePrice,
	}
}

// journalGiB is what one copy of the journal's objects holds. Each stays until a checkpoint, and then for --gc-grace.
func (l load) journalGiB() float64 { return l.gibIn(checkpointHours + graceHours) }

func (r Results) varveCharges(l load) charges {
	c := r.chargesBesideJournal(l)
	if l.journalRow != "" {
		c.storage += l.journalGiB() * bucketPrice
		c.requests += l.gibIn(monthHours) * r.perGiB(l.journalRow, JournalPuts) * putPrice
	}
	return c
}

// expressCharges is Varve's bill with several journal buckets. The row measures one, and each object goes to two.
func (r Results) expressCharges(l load) charges {
	c := r.chargesBesideJournal(l)
	c.storage += journalCopies * l.journalGiB() * expressPrice
	c.requests += journalCopies * l.gibIn(monthHours) *
		(r.perGiB(l.expressRow, JournalPuts)*expressPutPrice + expressUploadPrice)
	return c
}

func (r Results) kafkaCharges(l load, tiered bool) charges {
	const replicas = 3
	c := charges{
		brokers: l.machines(r.median("produce", Kafka, BrokerCPUPerGB) + r.median("consume", Kafka, BrokerCPUPerGB)),
		storage: l.gibIn(retentionHours) * replicas * diskPrice,
		zones:   l.gibIn(monthHours) * (otherZone + replicas - 1) * zonePrice,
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
			if math.IsNaN(c.total()) {
				return
			}
			cells := []string{l.String(), system}
			for _, amount := range []float64{c.brokers, c.postgres, c.storage, c.requests, c.zones, c.total()} {
				cells = append(cells, dollars(amount))
			}
			t = append(t, cells)
		}
		add("Varve", r.varveCharges(l))
		add("Varve, journal buckets", r.expressCharges(l))
		add("Kafka", r.kafkaCharges(l, false))
		add("Kafka, tiered", r.kafkaCharges(l, true))
	}
	return t
}

func dollars(amount float64) string { return "$" + humanize.Comma(int64(math.Round(amount))) }

// postgresLimits scales the measured CPU up to half of the largest database in the bill.
func (r Results) postgresLimits() table {
	const cores = largestPostgres * busyShare
	t := table{{"Row", "Commits", "Postgres CPU", fmt.Sprintf("Load that keeps %v cores busy", cores)}}
	add := func(row, commits, cpu, limit string, seconds float64) {
		if !math.IsNaN(seconds) {
			t = append(t, []string{"`" + row + "`", commits, cpu, limit})
		}
	}
	median := func(row string, metric Metric) float64 { return r.median(row, Varve, metric) }
	perCommit := median("latency", PostgresCPU) / median("latency", Commits)
	add("latency", number(median("latency", Commits)/median("latency", Gigabytes)/1000)+" a MB",
		number(perCommit*1000)+" ms a commit", number(cores/perCommit)+" commits a second", perCommit)
	for _, row := range []string{"heavy-100", "journal-bucket", "puts-12", "puts-1000", "puts-10000"} {
		perGB := median(row, PostgresCPU) / median(row, Gigabytes)
		commits := median(row, Commits) / median(row, Gigabytes)
		add(row, number(commits)+" a GB", number(perGB)+" s a GB", number(cores/perGB*1000)+" MB/s", perGB)
	}
	return t
}
