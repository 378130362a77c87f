package auth

import (
	"log/slog"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/varvelog/varve/base/metrics"
)

const auditLinesPerSecond = 50

// AuditLog logs and counts failed logins and denied requests. In a flood it leaves lines out, and says how many.
type AuditLog struct {
	logger   *slog.Logger
	counters *metrics.Clients
	rate     *rate.Limiter
	omitted  atomic.Int64
}

// NewAuditLog returns an audit log that writes to logger.
func NewAuditLog(logger *slog.Logger, counters *metrics.Clients) *AuditLog {
	limiter := rate.NewLimiter(auditLinesPerSecond, 10*auditLinesPerSecond)
	return &AuditLog{logger: logger, counters: counters, rate: limiter}
}

// Warn writes one line, unless too many have been written lately.
func (l *AuditLog) Warn(message string, args ...any) {
	if !l.rate.Allow() {
		l.omitted.Add(1)
		return
	}
	if omitted := l.omitted.Swap(0); omitted > 0 {
		args = append(args, "lines_omitted", omitted)
	}
	l.logger.Warn(message, args...) //nolint:sloglint // Every caller's message is a constant.
}
