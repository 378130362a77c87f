package broker

import (
	"log/slog"
	"net/http"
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
