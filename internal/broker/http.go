package broker

import (
	"log/slog"
	"net/http"
	"time"
)

// maxHTTPConnections keeps this listener from taking the descriptors that clients
// need. More wait to be accepted, so the timeouts let no request keep its place.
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
