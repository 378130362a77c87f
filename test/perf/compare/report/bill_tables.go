package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// The bill is shown for shownLoads. At mainLoad it is also shown for each variant, and has a target.
const (
	mainLoad          load    = 100
	billTargetDollars float64 = 3500
)

var shownLoads = []load{1, 10, 50, mainLoad, 1000}

func dollars(amount float64) string { return "$" + humanize.Comma(int64(math.Round(amount))) }

func priceTable() table {
	return table{
		{"Item", "Assumed price"},
		{"Bucket storage", fmt.Sprintf("$%v a GiB a month", bucketPrice)},
		{"PUT, GET", fmt.Sprintf("$%v and $%v a thousand", putPrice*1000, getPrice*1000)},
		{"S3 Express: storage", fmt.Sprintf("$%v a GiB a month", expressPrice)},
		{"S3 Express: PUT, GET", fmt.Sprintf("$%.5f and $%.5f a thousand", expressPutPrice*1000, expressGetPrice*1000)},
		{"S3 Express: bytes up, down", fmt.Sprintf("$%v and $%v a GiB", expressUploadPrice, expressDownloadPrice)},
		{"Block storage", fmt.Sprintf("$%v a GiB a month", diskPrice)},
		{"Traffic between zones", fmt.Sprintf("$%v a GiB, both ends together", zonePrice)},
		{"A balancer such as an AWS NLB", fmt.Sprintf("$%v an hour, and $%v a GiB", balancerHourPrice, balancerPrice)},
		{"A broker's vCPU, with its memory", fmt.Sprintf("$%v a month", corePrice)},
		{"A vCPU of managed Postgres, with a standby and storage", fmt.Sprintf("$%v a month", postgresPrice)},
	}
}

// system is a column or a line of a bill's table.
type system struct {
	name    string
	charges charges
}

// The names of the variants that the README repeats.
const (
	behindNLB = "Varve behind an NLB"
	onExpress = "Varve, journal on S3 Express"
)

// variants returns the ways to run Varve at mainLoad that are measured.
func (r Results) variants() []system {
	const l = mainLoad
	return measuredOf([]system{
		{"Varve", r.plainCharges(l)},
		{"Varve, keyed records", r.varveCharges(l, r.usageOf(keyedLoad), deployment{})},
		{onExpress, r.varveCharges(l, r.usageOf(expressLoad), deployment{express: true})},
		{behindNLB, r.varveCharges(l, r.usageAt(l), deployment{paidBalancer: true})},
		{"Varve without `--zone`", r.varveCharges(l, r.usageAt(l), deployment{noZones: true})},
	})
}

func measuredOf(systems []system) []system {
	return slices.DeleteFunc(systems, func(s system) bool { return math.IsNaN(s.charges.total()) })
}

func (r Results) bill() table {
	t := table{{"Load", "System", "Brokers", "Postgres", "Storage", "Requests", "Between zones", "Balancer", "A month"}}
	for _, l := range shownLoads {
		systems := []system{{"Varve", r.plainCharges(l)}}
		if l == mainLoad {
			systems = r.variants()
		}
		systems = append(systems,
			system{"Kafka", r.kafkaCharges(l, false)}, system{"Kafka, tiered", r.kafkaCharges(l, true)})
		for _, s := range measuredOf(systems) {
			cells := []string{l.String(), s.name}
			for c := range columnCount {
				cells = append(cells, dollars(s.charges.in(c)))
			}
			t = append(t, append(cells, dollars(s.charges.total())))
		}
	}
	return t
}

// items returns every line of each variant's bill.
func (r Results) items() table {
	variants := r.variants()
	t := table{{"A month at " + mainLoad.String()}}
	if len(variants) == 0 {
		return t
	}
	for _, v := range variants {
		t[0] = append(t[0], v.name)
	}
	addLine := func(name string, cell func(charges) string) {
		cells := []string{name}
		for _, v := range variants {
			cells = append(cells, cell(v.charges))
		}
		t = append(t, cells)
	}
	// This deployment has every item.
	everything := deployment{express: true, paidBalancer: true}
	for _, wanted := range r.varveCharges(mainLoad, r.usageAt(mainLoad), everything) {
		addLine(wanted.name, func(c charges) string {
			if i := slices.IndexFunc(c, func(i item) bool { return i.name == wanted.name }); i >= 0 {
				return dollars(c[i].cost)
			}
			return ""
		})
	}
	addLine("All", func(c charges) string { return dollars(c.total()) })
	addLine("Under "+dollars(billTargetDollars),
		func(c charges) string { return verdict(c.total() < billTargetDollars) })
	return t
}

// whereKafkaIsCheaper tries each whole number of MB/s, up to the highest load that is measured.
func (r Results) whereKafkaIsCheaper() table {
	heading := []string{fmt.Sprint("Of the loads from 1 to ", mainLoad, ", Kafka is the cheaper")}
	t := table{append(heading, "On its disks", "With tiered storage")}
	for _, name := range []string{"Varve", behindNLB} {
		var onDisks, tiered []load
		for l := load(1); l <= mainLoad; l++ {
			varve := r.varveCharges(l, r.usageAt(l), deployment{paidBalancer: name == behindNLB}).total()
			kafka := r.kafkaCharges(l, false).total()
			if math.IsNaN(varve + kafka) {
				return t[:1]
			}
			if kafka < varve {
				onDisks = append(onDisks, l)
			}
			if r.kafkaCharges(l, true).total() < varve {
				tiered = append(tiered, l)
			}
		}
		t = append(t, []string{"than " + name, spans(onDisks), spans(tiered)})
	}
	return t
}

// spans describes rising whole numbers of MB/s, as in "up to 3 MB/s, and from 10 to 12 MB/s".
func spans(loads []load) string {
	if len(loads) == 0 {
		return "at none"
	}
	var parts []string
	for len(loads) > 0 {
		first, count := loads[0], 1
		for count < len(loads) && loads[count] == first+load(count) {
			count++
		}
		switch last := loads[count-1]; first {
		case 1:
			parts = append(parts, fmt.Sprint("up to ", last))
		case last:
			parts = append(parts, fmt.Sprint("at ", last))
		default:
			parts = append(parts, fmt.Sprint("from ", number(float64(first)), " to ", last))
		}
		loads = loads[count:]
	}
	return strings.Join(parts, ", and ")
}

func (r Results) billHeadlines() table {
	t := table{{"Estimated monthly bill, in three zones", "Varve", "Kafka", "Kafka with tiered storage"}}
	for _, l := range shownLoads {
		varve, kafka := r.plainCharges(l).total(), r.kafkaCharges(l, false).total()
		if math.IsNaN(varve + kafka) {
			continue
		}
		t = append(t, []string{l.String(), dollars(varve), dollars(kafka), dollars(r.kafkaCharges(l, true).total())})
		for _, v := range r.variants() {
			if l == mainLoad && (v.name == behindNLB || v.name == onExpress) {
				t = append(t, []string{fmt.Sprint(l, ": ", v.name), dollars(v.charges.total()), "", ""})
			}
		}
	}
	return t
}
