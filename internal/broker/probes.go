package broker

import (
	"io"
	"net/http"
)

// mountProbes adds the routes that machines poll.
func (b *Broker) mountProbes(mux *http.ServeMux) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch t := b.term.Load(); {
		case b.stopping.Load():
			http.Error(w, "stopping", http.StatusServiceUnavailable)
		case t == nil:
			http.Error(w, "opening a session", http.StatusServiceUnavailable)
		case !t.member.Leased():
			http.Error(w, "out of touch with Postgres", http.StatusServiceUnavailable)
		default:
			_, _ = io.WriteString(w, "ready\n")
		}
	})
}
