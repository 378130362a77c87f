package metrics

import "github.com/prometheus/client_golang/prometheus"

// Definition is one metric as the manual lists it.
type Definition struct {
	Section, Name, Type, Help string
	Labels                    []string
}

// latencyBuckets reach from a commit on a local Postgres to a request's timeout.
var latencyBuckets = []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

// section defines the metrics under one heading of the manual.
type section struct {
	set   *Set
	title string
}

func (s section) define(kind, name, help string, labels []string) {
	s.set.definitions = append(s.set.definitions,
		Definition{Section: s.title, Name: name, Type: kind, Help: help, Labels: labels})
}

func (s section) counters(name, help string, labels ...string) *prometheus.CounterVec {
	s.define("counter", name, help, labels)
	vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	s.set.registry.MustRegister(vec)
	return vec
}

func (s section) counter(name, help string) prometheus.Counter {
	return s.counters(name, help).WithLabelValues()
}

func (s section) gauges(name, help string, labels ...string) *prometheus.GaugeVec {
	s.define("gauge", name, help, labels)
	vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	s.set.registry.MustRegister(vec)
	return vec
}

func (s section) latencies(name, help string, labels ...string) *prometheus.HistogramVec {
	s.define("histogram", name, help, labels)
	vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: latencyBuckets}, labels)
	s.set.registry.MustRegister(vec)
	return vec
}

// sampled is a metric whose values are worked out for each scrape.
type sampled struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func (s section) sampledGauge(name, help string, labels ...string) sampled {
	s.define("gauge", name, help, labels)
	return sampled{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func (s section) sampledCounter(name, help string, labels ...string) sampled {
	s.define("counter", name, help, labels)
	return sampled{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

// emitter passes one value of a sampled metric to a scrape.
type emitter func(metric sampled, value float64, labels ...string)

// sampler is a collector that describes nothing, since its series come and go.
type sampler func(emitter)

func (sampler) Describe(chan<- *prometheus.Desc) {}

func (s sampler) Collect(out chan<- prometheus.Metric) {
	s(func(metric sampled, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(metric.desc, metric.kind, value, labels...)
	})
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
