// Package limit holds the means by which one client is kept from taking a broker
// down: shared memory that stalled clients cannot hold on to, and a log that
// names each limit without being flooded.
package limit

import (
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// Error says that a client has passed a limit.
type Error struct {
	// Name is a constant: the limit's name in docs/reference/limits.md.
	Name   string
	detail string
}

// Passed returns the error for the limit of that name.
func Passed(name, format string, args ...any) *Error {
	return &Error{Name: name, detail: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.detail }

// logPause is the least time between two lines about one limit.
const logPause = 5 * time.Second

// Log writes a line when a limit is passed, and counts those that it leaves out.
type Log struct {
	logger *slog.Logger
	count  func(name string)
	mu     sync.Mutex
	limits map[string]logged
}

type logged struct {
	at      time.Time
	omitted int
}

// NewLog returns a log that has written nothing. It passes count the name of
// each limit that is reported, with a line or without.
func NewLog(logger *slog.Logger, count func(name string)) *Log {
	return &Log{logger: logger, count: count, limits: map[string]logged{}}
}

// Report says that the client at that address has passed a limit.
func (l *Log) Report(client string, err *Error) {
	l.count(err.Name)
	l.mu.Lock()
	last := l.limits[err.Name]
	due := time.Since(last.at) >= logPause
	if due {
		l.limits[err.Name] = logged{at: time.Now()}
	} else {
		l.limits[err.Name] = logged{at: last.at, omitted: last.omitted + 1}
	}
	l.mu.Unlock()
	if due {
		l.logger.Warn("refused a client", "limit", err.Name, "client", client, "cause", err.detail, "lines_omitted", last.omitted)
	}
}
