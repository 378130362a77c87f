package broker

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"time"
)

// maxHTTPConnections keeps the HTTP listener from using up the file descriptors that Kafka clients need. Further
// connections wait to be accepted, so the server has timeouts that keep any one from holding its place for long.
const maxHTTPConnections = 512

func (b *Broker) newHTTPServer() *http.Server {
	mux := http.NewServeMux()
	b.mountProbes(mux)
	b.mountConsole(mux)
	return &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(b.config.Logger.Handler(), slog.LevelWarn),
	}
}

// mountProbes adds the routes that machines poll.
func (b *Broker) mountProbes(mux *http.ServeMux) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		why := b.whyNotReady()
		// Kubernetes takes a pod that is not ready out of the cloud's load balancer, which needs minutes to
		// take it back. So its probe passes from when the broker first serves until it stops.
		if r.URL.Query().Get("exclude") == "postgres" && b.wasReady() && !b.stopping.Load() {
			why = ""
		}
		if why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	mux.Handle("GET /metrics", b.metrics.Handler(b.config.Logger))
	if b.config.Profiling {
		// pprof.Cmdline is left out: the flags may hold passwords.
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
}

// whyNotReady returns why a load balancer should not send clients to this broker, or "" if it should.
func (b *Broker) whyNotReady() string {
	switch s := b.session.Load(); {
	case b.stopping.Load():
		return "stopping"
	case s == nil:
		return "opening a session"
	case !s.member.Leased():
		return "out of touch with Postgres"
	}
	return ""
}
