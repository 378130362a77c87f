package mempool

import (
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/gateway/limit"
)

// Owner is a connection, as the pools see it. It counts as stalled for as long as either of its timers has run.
type Owner struct {
	// Evict closes the connection, which then releases what it holds. It must not block, and may be called repeatedly.
	Evict func(*limit.Error)
	// Reading runs while a request is partly read, and Writing while a response is partly written. Neither runs while
	// a request waits for its answer.
	Reading, Writing StallTimer
}

func (o *Owner) stalledFor(now time.Time) time.Duration {
	return max(o.Reading.read(now), o.Writing.read(now))
}

// StallTimer measures how long the broker has waited for a client to make progress. The zero value is stopped.
type StallTimer struct{ since atomic.Int64 }

// origin is what timers count from, which makes them monotonic. It is in the past, so that zero can mean stopped.
var origin = time.Now().Add(-time.Hour)

// Restart starts the timer from zero.
func (t *StallTimer) Restart() { t.restartAfter(0) }

func (t *StallTimer) restartAfter(delay time.Duration) {
	t.since.Store(int64(time.Since(origin) + delay))
}

// Stop stops the timer.
func (t *StallTimer) Stop() { t.since.Store(0) }

func (t *StallTimer) read(now time.Time) time.Duration {
	if since := t.since.Load(); since != 0 {
		return now.Sub(origin) - time.Duration(since)
	}
	return 0
}

// progressBytes returns how much of a message of that size a client must move to restart its timer. It grows with the
// size, so that even the largest message cannot hold memory that others need for long.
func progressBytes(size int) int { return max(256<<10, size/16) }

// Reader returns a reader for a message of that size, which restarts the timer whenever the client has made progress.
func (t *StallTimer) Reader(from io.Reader, size int) io.Reader {
	return &timedReader{from: from, timer: t, step: progressBytes(size)}
}

type timedReader struct {
	from       io.Reader
	timer      *StallTimer
	step, read int
}

func (r *timedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if r.read += n; r.read >= r.step {
		r.read = 0
		r.timer.Restart()
	}
	return n, err
}

// Write writes buffers that hold size bytes, and restarts the timer whenever the receiver has made progress. Each time,
// the timer starts only after the excused delay.
func (t *StallTimer) Write(to net.Conn, buffers net.Buffers, size int, excused time.Duration) error {
	t.restartAfter(excused)
	defer t.Stop()
	step := progressBytes(size)
	for ; size > step; size -= step {
		var piece net.Buffers
		for left := step; left > 0; {
			n := min(left, len(buffers[0]))
			piece, left = append(piece, buffers[0][:n]), left-n
			if buffers[0] = buffers[0][n:]; len(buffers[0]) == 0 {
				buffers = buffers[1:]
			}
		}
		if _, err := piece.WriteTo(to); err != nil {
			return err
		}
		t.restartAfter(excused)
	}
	_, err := buffers.WriteTo(to)
	return err
}
