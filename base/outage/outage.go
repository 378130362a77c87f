// Package outage logs a failing service once when it starts to fail and once
// when it works again, rather than for each request.
package outage

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"
)

// Reporter follows one service.
type Reporter struct {
	log   *slog.Logger
	since atomic.Pointer[time.Time]
}

// NewReporter returns a reporter that takes the service to be working.
func NewReporter(log *slog.Logger, service string) *Reporter {
	return &Reporter{log: log.With("service", service)}
}

// Failed notes a failed call. A call that was cancelled says nothing about the
// service.
func (r *Reporter) Failed(err error) {
	if !errors.Is(err, context.Canceled) && r.since.CompareAndSwap(nil, new(time.Now())) {
		r.log.Error("a service is failing; retrying until it works", "error", err)
	}
}

// Worked notes a successful call.
func (r *Reporter) Worked() {
	if since := r.since.Load(); since != nil && r.since.CompareAndSwap(since, nil) {
		r.log.Info("the service works again", "after", time.Since(*since).Round(time.Millisecond))
	}
}

// Failing reports whether the last call failed.
func (r *Reporter) Failing() bool { return r.since.Load() != nil }
