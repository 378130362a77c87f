package console

import (
	"time"

	"github.com/varvelog/varve/metadata/model"
)

const (
	month = 730 * time.Hour
	// untilCheckpoint is how long a journal object is in use, at the default --checkpoint-interval.
	untilCheckpoint = time.Minute
	gibibyte        = 1 << 30
)

// prices are in dollars: for a GiB stored for a month, for 1,000 requests, and for a GiB moved.
type prices struct {
	Storage, Put, Get                      float64
	JournalStorage, JournalPut, JournalGet float64
	JournalUpload, JournalDownload         float64
	CrossZone                              float64
}

func (p prices) toStore(bytes int64) float64 { return p.Storage * float64(bytes) / gibibyte }

// listPrices are those of S3 Standard in us-east-1, and for journal buckets those of S3 Express. A GiB that
// crosses zones is charged a cent at each end.
var listPrices = prices{
	Storage: 0.023, Put: 0.005, Get: 0.0004,
	JournalStorage: 0.11, JournalPut: 0.00113, JournalGet: 0.00003, JournalUpload: 0.0032, JournalDownload: 0.0006,
	CrossZone: 0.02,
}

type billLine struct {
	Item string
	// Counted is what was seen, and Monthly what a month is charged for at the same pace.
	Counted, Monthly string
	// Per is the unit that the price is for.
	Per         string
	Price, Cost float64
}

type bill struct {
	Prices      prices
	StoredBytes int64
	// Requests includes the bytes that they move, where those have a price.
	Storage, Requests, CrossZone, Total float64
	Lines                               []billLine
	Span                                time.Duration
	HasJournalBuckets, CrossesZones     bool
}

// newBill estimates a month's bill. It assumes that requests continue at the pace they had between from and now, and
// that the stored bytes stay as they are. grace is how long an object outlives its last use.
func newBill(p prices, storedBytes int64, grace time.Duration, history model.UsageHistory, from, now time.Time) bill {
	if history.Began.After(from) {
		from = history.Began
	}
	b := bill{Prices: p, StoredBytes: storedBytes, Span: max(now.Sub(from), time.Second)}
	var sum model.Usage
	for _, period := range history.Periods {
		sum = sum.Plus(period.Usage, 1)
	}
	b.addStorage("Storage", size(storedBytes), float64(storedBytes), p.Storage)
	// Every upload is deleted in the end, as a journal object, a merged segment or an expired one. So the objects that
	// are not in the stored bytes come to at most the uploads of the time for which each of them waits.
	waiting := grace + untilCheckpoint
	b.addStorage("Journal and garbage", size(sum.PutBytes)+" put", b.inTime(sum.PutBytes, waiting), p.Storage)
	b.addRequests("PUT", sum.Puts, p.Put)
	b.addRequests("LIST", sum.Lists, p.Put)
	b.addRequests("GET", sum.Gets, p.Get)
	b.addRequests("DELETE", sum.Deletes, 0)
	if b.HasJournalBuckets = sum.JournalPuts+sum.JournalLists+sum.JournalGets > 0; b.HasJournalBuckets {
		b.addStorage("Journal buckets: storage", size(sum.JournalPutBytes)+" put",
			b.inTime(sum.JournalPutBytes, waiting), p.JournalStorage)
		b.addRequests("Journal buckets: PUT, LIST", sum.JournalPuts+sum.JournalLists, p.JournalPut)
		b.addRequests("Journal buckets: GET", sum.JournalGets, p.JournalGet)
		b.Requests += b.addTransfer("Journal buckets: upload", sum.JournalPutBytes, p.JournalUpload)
		b.Requests += b.addTransfer("Journal buckets: download", sum.JournalGetBytes, p.JournalDownload)
	}
	if b.CrossesZones = sum.CrossZoneBrokerBytes+sum.CrossZoneClientBytes > 0; b.CrossesZones {
		b.CrossZone = b.addTransfer("Across zones: between brokers", sum.CrossZoneBrokerBytes, p.CrossZone) +
			b.addTransfer("Across zones: to and from clients", sum.CrossZoneClientBytes, p.CrossZone)
	}
	b.Total = b.Storage + b.Requests + b.CrossZone
	return b
}

// inTime returns what a count over the bill's span comes to in another length of time.
func (b *bill) inTime(counted int64, length time.Duration) float64 {
	return float64(counted) * length.Seconds() / b.Span.Seconds()
}

func (b *bill) addStorage(item, counted string, bytes, price float64) {
	b.Storage += b.add(billLine{item, counted, size(bytes), "GiB", price, bytes / gibibyte * price})
}

func (b *bill) addRequests(item string, requests int64, price float64) {
	monthly := b.inTime(requests, month)
	b.Requests += b.add(billLine{item, count(requests), amount(monthly), "1,000", price, monthly / 1000 * price})
}

func (b *bill) addTransfer(item string, bytes int64, price float64) (cost float64) {
	monthly := b.inTime(bytes, month)
	return b.add(billLine{item, size(bytes), size(monthly), "GiB", price, monthly / gibibyte * price})
}

func (b *bill) add(line billLine) (cost float64) {
	b.Lines = append(b.Lines, line)
	return line.Cost
}

// longestGrace returns the --gc-grace that counts, which is the longest of any broker.
func longestGrace(brokers []model.Broker) (grace time.Duration) {
	for _, broker := range brokers {
		if broker.Settings != nil {
			grace = max(grace, broker.Settings.GCGrace)
		}
	}
	return grace
}
