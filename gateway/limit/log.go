// Package limit reports clients that exceed one of the limits in docs/reference/limits.md. Each limit is enforced by
// the code that it protects. This package has the error that names a limit, and a log that cannot be flooded.
package limit

import (
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// Error says that a client has exceeded a limit.
type Error struct {
	// Name is a constant: the limit's name in docs/reference/limits.md.
	Name   string
	detail string
}

// Exceeded returns the error for the limit of that name.
func Exceeded(name, format string, args ...any) *Error {
	return &Error{Name: name, detail: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.detail }

// logPause is the least time between two lines about one limit.
const logPause = 5 * time.Second

// Log counts every time that a limit is exceeded, and writes at most one line about each limit in a logPause.
type Log struct {
	logger *slog.Logger
	count  func(name string)
	mu     sync.Mutex
	limits map[string]logged
}

// logged says when the last line about a limit was written, and how many have been left out since.
type logged struct {
	at      time.Time
	omitted int
}

// NewLog returns an empty log. It calls count with the limit's name for every report, whether or not it writes a line.
func NewLog(logger *slog.Logger, count func(name string)) *Log {
	return &Log{logger: logger, count: count, limits: map[string]logged{}}
}

// Report records that the client at that address has exceeded a limit.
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
		l.logger.Warn("refused a client", "limit", err.Name, "client", client, "cause", err.detail, "lines_omitted",
			last.omitted)
	}
}
