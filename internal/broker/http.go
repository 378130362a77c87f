package broker

import (
	"log/slog"
	"net/http"
	"time"
)

func (b *Broker) newHTTPServer() *http.Server {
	mux := http.NewServeMux()
	b.mountProbes(mux)
	b.mountConsole(mux)
	return &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(b.config.Logger.Handler(), slog.LevelWarn),
	}
}
