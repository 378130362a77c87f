package metrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Requests counts Kafka requests.
type Requests struct {
	answered, errors, forwarded *prometheus.CounterVec
	duration                    *prometheus.HistogramVec
}

func newRequests(s section) *Requests {
	return &Requests{
		answered: s.counters("varve_requests_total",
			"Kafka requests that this broker served. One that was passed on counts at the broker that served it.",
			"api"),
		errors: s.counters("varve_request_errors_total",
			"Requests whose answer holds an error, by Kafka's name for the first one. CLOSED means that the broker "+
				"closed the connection instead.", "api", "error"),
		duration: s.latencies("varve_request_duration_seconds",
			"Time from a request's last byte until its answer is ready. It includes the waits that Fetch, "+
				"JoinGroup and SyncGroup ask for.", "api"),
		forwarded: s.counters("varve_forwarded_requests_total",
			"Requests that this broker passed to another, at the same address or in another zone.", "api"),
	}
}

// API counts the requests of one API. Its series begin with its first request.
type API struct {
	name      string
	errors    *prometheus.CounterVec
	served    func() (prometheus.Counter, prometheus.Observer)
	forwarded func() prometheus.Counter
}

// Of returns the counters of the API with that name.
func (r *Requests) Of(name string) *API {
	return &API{
		name: name, errors: r.errors,
		served: sync.OnceValues(func() (prometheus.Counter, prometheus.Observer) {
			return r.answered.WithLabelValues(name), r.duration.WithLabelValues(name)
		}),
		forwarded: sync.OnceValue(func() prometheus.Counter { return r.forwarded.WithLabelValues(name) }),
	}
}

// Served counts a request. failure is the name of its error, or empty.
func (a *API) Served(took time.Duration, failure string) {
	count, duration := a.served()
	count.Inc()
	duration.Observe(took.Seconds())
	if failure != "" {
		a.errors.WithLabelValues(a.name, failure).Inc()
	}
}

// Forwarded counts a request that another broker serves.
func (a *API) Forwarded() { a.forwarded().Inc() }

// Clients counts connections, and what they are refused.
type Clients struct {
	Connections, PeerConnections, MaxConnections prometheus.Gauge
	LoginFailures, HandshakeFailures, Denials    prometheus.Counter

	limitHits *prometheus.CounterVec
}

func newClients(s section) *Clients {
	connections := s.gauges("varve_connections",
		"Open connections. The kind is client, or peer for those from other brokers.", "kind")
	return &Clients{
		Connections:     connections.WithLabelValues("client"),
		PeerConnections: connections.WithLabelValues("peer"),
		MaxConnections: s.gauges("varve_max_connections",
			"The value of --max-connections, which holds for each kind.").WithLabelValues(),
		limitHits: s.counters("varve_limit_hits_total",
			"Times that a client passed a limit, by the limit's name in the log.", "limit"),
		LoginFailures: s.counter("varve_login_failures_total", "Connections on which a SASL login failed."),
		HandshakeFailures: s.counter("varve_tls_handshake_failures_total",
			"Client connections on which the TLS handshake failed."),
		Denials: s.counter("varve_acl_denials_total",
			"Resources that a request named and no ACL allowed it."),
	}
}

// LimitHit counts a client that has passed a limit. The name must be a constant.
func (c *Clients) LimitHit(name string) { c.limitHits.WithLabelValues(name).Inc() }
