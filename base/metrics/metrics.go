// Package metrics defines every metric of a broker, and serves them to
// Prometheus. The parts of a broker count into a Set, which outlives their session.
//
// The number of series is bounded: a label's values are constants, or there is a cap on how many there are. The produce
// and fetch paths look their counters up beforehand, so that counting there is one atomic addition.
package metrics

import (
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/semaphore"
)

// maxScrapes bounds the memory that scrapes hold. One more is answered with 503.
const maxScrapes = 8

// Set is the metrics of one broker.
type Set struct {
	Requests       *Requests
	Clients        *Clients
	Topics         *Topics
	CrossZone      *CrossZone
	Log            *Log
	Bucket         *Bucket
	JournalBuckets *JournalBuckets
	Postgres       Postgres
	Sessions       *Sessions
	Background     *Background

	state       stateGauges
	census      censusGauges
	readCensus  func() *Census
	namesFor    func(*http.Request) Names
	registry    *prometheus.Registry
	definitions []Definition
}

// New returns a set with a registry of its own.
func New() *Set {
	s := &Set{
		registry:   prometheus.NewRegistry(),
		readCensus: func() *Census { return nil },
		namesFor:   func(*http.Request) Names { return AllNames{} },
	}
	s.Requests = newRequests(section{s, "Requests"})
	s.Clients = newClients(section{s, "Clients"})
	s.Topics = newTopics(section{s, "Traffic"})
	s.CrossZone = newCrossZone(section{s, "Traffic"})
	s.Log = newLog(section{s, "The log"})
	s.Bucket = newBucket(section{s, "The bucket"}, "varve_bucket", "the bucket")
	s.JournalBuckets = newJournalBuckets(section{s, "Journal buckets"})
	s.Postgres = newPostgres(section{s, "Postgres"})
	s.Background = newBackground(section{s, "Background tasks"})
	s.state = newStateGauges(section{s, "The broker"})
	s.Sessions = newSessions(section{s, "The broker"})
	s.census = newCensusGauges(section{s, "Figures of the whole cluster"})
	s.registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return s
}

// Definitions lists Varve's own metrics, section by section.
func (s *Set) Definitions() []Definition { return s.definitions }

// Handler serves the metrics in Prometheus's formats.
func (s *Set) Handler(logger *slog.Logger) http.Handler {
	options := promhttp.HandlerOpts{
		ErrorLog:            slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		OfferedCompressions: []promhttp.Compression{promhttp.Identity, promhttp.Gzip},
	}
	scrapes := semaphore.NewWeighted(maxScrapes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !scrapes.TryAcquire(1) {
			http.Error(w, "too many scrapes at once", http.StatusServiceUnavailable)
			return
		}
		defer scrapes.Release(1)
		// The series that name topics and groups depend on who asks, so each scrape has its own.
		names, named := s.namesFor(r), prometheus.NewRegistry()
		named.MustRegister(sampler(func(emit emitter) {
			s.Topics.sample(emit, names)
			s.census.sample(emit, s.readCensus(), names)
		}))
		promhttp.HandlerFor(prometheus.Gatherers{s.registry, named}, options).ServeHTTP(w, r)
	})
}

// Totals are what a broker has done since its process began.
type Totals struct {
	ProducedBytes, ProducedRecords, FetchedBytes int64
	// These count attempts, which is what a bucket's owner is billed for.
	BucketPuts, BucketGets, BucketLists, BucketDeletes int64
	BucketPutBytes                                     int64
	// These count the journal buckets, which those above leave out.
	JournalPuts, JournalGets, JournalLists, JournalPutBytes, JournalGetBytes int64
	// These count the bytes that crossed zones, in both directions.
	CrossZoneBrokerBytes, CrossZoneClientBytes int64
}

// Totals returns the totals so far. None of them ever falls.
func (s *Set) Totals() Totals {
	traffic, journal := s.Topics.total(), s.JournalBuckets.Requests
	return Totals{
		ProducedBytes: traffic.producedBytes, ProducedRecords: traffic.producedRecords,
		FetchedBytes: traffic.fetchedBytes,
		BucketPuts:   s.Bucket.requests[Put].Load(), BucketGets: s.Bucket.requests[Get].Load(),
		BucketLists: s.Bucket.requests[List].Load(), BucketDeletes: s.Bucket.requests[Delete].Load(),
		BucketPutBytes: s.Bucket.bytes[Put].Load(),
		JournalPuts:    journal.requests[Put].Load(), JournalGets: journal.requests[Get].Load(),
		JournalLists:    journal.requests[List].Load(),
		JournalPutBytes: journal.bytes[Put].Load(), JournalGetBytes: journal.bytes[Get].Load(),
		CrossZoneBrokerBytes: s.CrossZone.total(ToBroker), CrossZoneClientBytes: s.CrossZone.total(ToClient),
	}
}
