package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Log counts the way of records from the journal to the bucket and back.
type Log struct {
	Inline, Uploaded                     Route
	Hedges, DroppedBatches               prometheus.Counter
	CheckpointDuration                   prometheus.Observer
	CheckpointFailures                   prometheus.Counter
	CacheHits, CacheMisses, ReadFailures prometheus.Counter
	PlanFailures                         prometheus.Counter
}

// Route counts the journal flushes that took one route.
type Route struct {
	flushes, bytes prometheus.Counter
	duration       prometheus.Observer
}

func newLog(s section) *Log {
	flushes := s.counters("varve_journal_flushes_total",
		"Journal flushes that committed. The route is inline if they put bytes into Postgres, and bucket if they "+
			"pointed at an object. A flush that did both counts under each.", "route")
	bytes := s.counters("varve_journal_bytes_total", "Bytes of the batches in those flushes.", "route")
	duration := s.latencies("varve_journal_flush_duration_seconds", "Time from a flush's first batch until its commit.",
		"route")
	route := func(name string) Route {
		return Route{flushes.WithLabelValues(name), bytes.WithLabelValues(name), duration.WithLabelValues(name)}
	}
	lookups := s.counters("varve_cache_lookups_total",
		"Blocks of the bucket that fetches needed. The result is hit if the block was in memory, and miss if it "+
			"had yet to arrive.", "result")
	return &Log{
		Inline: route("inline"), Uploaded: route("bucket"),
		CacheHits: lookups.WithLabelValues("hit"), CacheMisses: lookups.WithLabelValues("miss"),
		Hedges: s.counter("varve_journal_hedges_total", "Second PUTs that were made because a journal PUT was slow."),
		DroppedBatches: s.counter("varve_journal_dropped_batches_total",
			"Batches that were not stored because their request ended during an upload, or an earlier batch failed."),
		ReadFailures: s.counter("varve_read_failures_total",
			"Reads of a partition that failed on the local disk, the bucket or Postgres, or found damage."),
		PlanFailures: s.counter("varve_plan_failures_total",
			"Times that a Fetch could not read the bucket, and so asked a leader in another zone for the bytes."),
		CheckpointDuration: s.latencies("varve_checkpoint_duration_seconds",
			"Time that each successful checkpoint took.").WithLabelValues(),
		CheckpointFailures: s.counter("varve_checkpoint_failures_total", "Checkpoints that failed."),
	}
}

// Committed counts a flush.
func (r Route) Committed(bytes int64, took time.Duration) {
	r.flushes.Inc()
	r.bytes.Add(float64(bytes))
	r.duration.Observe(took.Seconds())
}

// Operation is a kind of request to the bucket.
type Operation int

// The operations that a bucket's owner is billed for.
const (
	Put Operation = iota
	Get
	List
	Delete
	operations
)

var operationNames = [operations]string{Put: "put", Get: "get", List: "list", Delete: "delete"}

// Bucket counts requests to the bucket, or to the journal buckets.
type Bucket struct {
	requests, bytes [operations]atomic.Int64
	errors          [operations]prometheus.Counter
	duration        [operations]prometheus.Observer
}

// newBucket defines metrics whose names start with prefix. Their help says that the requests go to target.
func newBucket(s section, prefix, target string) *Bucket {
	requests := s.sampledCounter(prefix+"_requests_total",
		"Requests to "+target+". Each retry counts, and so does each page of a listing. The operation is put, get, "+
			"list or delete.", "operation")
	errors := s.counters(prefix+"_errors_total",
		"Requests that failed. A missing object is no failure, nor is a request that the broker no longer needed.",
		"operation")
	bytes := s.sampledCounter(prefix+"_bytes_total", "Bytes of objects that were stored (put) or received (get).",
		"operation")
	duration := s.latencies(prefix+"_request_duration_seconds", "Time that each request took, to its last byte.",
		"operation")
	b := new(Bucket)
	for op, name := range operationNames {
		b.errors[op], b.duration[op] = errors.WithLabelValues(name), duration.WithLabelValues(name)
	}
	s.set.registry.MustRegister(sampler(func(emit emitter) {
		for op, name := range operationNames {
			emit(requests, float64(b.requests[op].Load()), name)
		}
		for _, op := range []Operation{Put, Get} {
			emit(bytes, float64(b.bytes[op].Load()), operationNames[op])
		}
	}))
	return b
}

// Attempted counts one request.
func (b *Bucket) Attempted(op Operation, took time.Duration, failed bool) {
	b.requests[op].Add(1)
	b.duration[op].Observe(took.Seconds())
	if failed {
		b.errors[op].Inc()
	}
}

// Moved counts the bytes of a Put or a Get.
func (b *Bucket) Moved(op Operation, bytes int64) { b.bytes[op].Add(bytes) }

// JournalBuckets counts the requests to all journal buckets together, and shows the state of each.
type JournalBuckets struct {
	Requests  *Bucket
	Fallbacks prometheus.Counter
	up        *prometheus.GaugeVec
}

func newJournalBuckets(s section) *JournalBuckets {
	return &JournalBuckets{
		Requests: newBucket(s, "varve_journal_bucket", "the journal buckets, for all copies"),
		Fallbacks: s.counter("varve_journal_bucket_fallbacks_total",
			"Journal objects that went to the main bucket, because too few journal buckets took them in time."),
		up: s.gauges("varve_journal_bucket_up",
			"1 while the broker can put objects in the journal bucket with that URL, and otherwise 0.", "bucket"),
	}
}

// SetUp shows whether a journal bucket works.
func (j *JournalBuckets) SetUp(url string, up bool) { j.up.WithLabelValues(url).Set(oneIf(up)) }

// Postgres counts statements, by the connections that they run on.
type Postgres struct{ Journal, Lease, Other *Statements }

// Statements counts the statements of some connections.
type Statements struct {
	Duration prometheus.Observer
	Errors   prometheus.Counter
}

func newPostgres(s section) Postgres {
	duration := s.latencies("varve_postgres_statement_duration_seconds",
		"Time that each statement, or batch of them, took once it had a connection. The purpose is journal (the "+
			"commits that producers wait for), lease or other.", "purpose")
	errors := s.counters("varve_postgres_errors_total", "Statements that failed, or could get no connection.",
		"purpose")
	of := func(purpose string) *Statements {
		return &Statements{Duration: duration.WithLabelValues(purpose), Errors: errors.WithLabelValues(purpose)}
	}
	return Postgres{Journal: of("journal"), Lease: of("lease"), Other: of("other")}
}

// Background counts the runs of the tasks that keep the bucket tidy.
type Background struct{ runs, failures *prometheus.CounterVec }

func newBackground(s section) *Background {
	return &Background{
		runs: s.counters("varve_task_runs_total",
			"Sweeps that ended, whether or not they found work. The task is the name of a job, such as retention.",
			"task"),
		failures: s.counters("varve_task_failures_total", "Sweeps that ended with an error.", "task"),
	}
}

// Of returns the counters of a task.
func (b *Background) Of(task string) (runs, failures prometheus.Counter) {
	return b.runs.WithLabelValues(task), b.failures.WithLabelValues(task)
}
