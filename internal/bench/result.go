package bench

import (
	"sync"
	"time"
)

// Result is what a run has measured. Its JSON is that of varve bench --json.
type Result struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	// Produce counts acknowledged records, and times each from when it was due.
	Produce *Flow `json:"produce,omitempty"`
	// Consume counts records read. Those of this run are timed from when they were due.
	Consume *Flow `json:"consume,omitempty"`
	// Unverified counts the records read that varve bench did not write.
	Unverified int64 `json:"unverified_records"`
	// CPUSeconds is the processor time that the load generator used, not counting its preparations.
	CPUSeconds float64 `json:"cpu_seconds"`
}

// Flow is the records that went one way. Bytes are those of keys and values, and a MB is a million.
type Flow struct {
	Records          int64    `json:"records"`
	Bytes            int64    `json:"bytes"`
	Seconds          float64  `json:"seconds"`
	RecordsPerSecond float64  `json:"records_per_second"`
	MBPerSecond      float64  `json:"mb_per_second"`
	Latency          *Latency `json:"latency_ms,omitempty"`
}

// Latency is percentiles, in milliseconds.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99_9"`
	Max  float64 `json:"max"`
}

// tally is one client's share of a Flow.
type tally struct {
	mu                         sync.Mutex
	records, bytes, unverified int64
	last                       time.Duration // when the last record passed
	latencies                  histogram
}

// sum adds up the clients' tallies. The flow is nil if there are none.
func sum(tallies []*tally) (flow *Flow, unverified int64) {
	if len(tallies) == 0 {
		return nil, 0
	}
	flow = &Flow{}
	var latencies histogram
	for _, t := range tallies {
		t.mu.Lock()
		flow.Records += t.records
		flow.Bytes += t.bytes
		flow.Seconds = max(flow.Seconds, t.last.Seconds())
		unverified += t.unverified
		latencies.merge(&t.latencies)
		t.mu.Unlock()
	}
	if flow.Seconds > 0 {
		flow.RecordsPerSecond = float64(flow.Records) / flow.Seconds
		flow.MBPerSecond = float64(flow.Bytes) / 1e6 / flow.Seconds
	}
	flow.Latency = latencies.latency()
	return flow, unverified
}
