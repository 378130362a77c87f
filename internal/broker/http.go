package broker

import (
	"io"
	"log/slog"
	"net/http"
	"time"
)

func (b *Broker) newHTTPServer() *http.Server {
	mux := http.NewServeMux()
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
	return &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(b.config.Logger.Handler(), slog.LevelWarn),
	}
}
