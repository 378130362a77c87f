package relay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/api"
)

const (
	// answerMargin is how long a leader may take for its verdicts once every batch has expired.
	answerMargin = 2 * time.Second
	// readBufferBytes is small because every stream has a buffer.
	readBufferBytes = 1 << 10
)

// errUnread means that a leader has certainly not read a message.
var errUnread = errors.New("the stream had ended")

// stream is the receiver's end of a stream to one leader. Only one goroutine at a time may call exchange.
type stream struct {
	socket   net.Conn
	verdicts chan answer
	// broken closes when no more answers will be read.
	broken chan struct{}
	// cause is set before that: errUnread after a farewell.
	cause error
	// ended says that nothing more may be sent.
	ended bool
	sent  int64

	mu sync.Mutex
	// origin is when the leader's clock read zero, or later by as long as its last answer took to arrive. So a deadline
	// falls no later on the leader than it does here, whatever the brokers' clocks say and however late a message is.
	origin time.Time
	// awaited has, by message, what to call when it has committed. It is nil once the stream has broken.
	awaited map[int64]func(charge int64, err error)
}

// openStream reads the leader's greeting, and then its answers until the group stops or awaitGone returns.
func openStream(
	socket net.Conn, group *tasks.Group, awaitGone func(ctx context.Context, broken <-chan struct{}),
) (*stream, error) {
	st := &stream{
		socket: socket, verdicts: make(chan answer, 1), broken: make(chan struct{}),
		awaited: map[int64]func(int64, error){},
	}
	in := bufio.NewReaderSize(socket, readBufferBytes)
	_ = socket.SetReadDeadline(time.Now().Add(api.StorageTimeout))
	first, err := readAnswer(in)
	if err == nil && (first.kind != greeting || first.number < version) {
		err = fmt.Errorf("%w: it is not a greeting", errDamaged)
	}
	st.origin = time.Now().Add(-first.clock)
	_ = socket.SetReadDeadline(time.Time{})
	watch := func(ctx context.Context) {
		defer memory.CountConnection()()
		var reader sync.WaitGroup
		reader.Go(func() { st.readAnswers(in) })
		awaitGone(ctx, st.broken)
		_ = socket.Close()
		reader.Wait()
	}
	if err == nil && !group.Go(watch) {
		err = net.ErrClosed
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return st, nil
}

func (st *stream) isOpen() bool {
	select {
	case <-st.broken:
		return false
	default:
		return !st.ended
	}
}

// exchange sends batches, and returns the leader's verdict on each. After any error but errUnread they may or may not
// be stored. In every case it has done called once: when any that were placed have committed, or when that can no
// longer be known.
func (st *stream) exchange(batches []Batch, c *api.Client, done func(charge int64, err error)) ([]Verdict, error) {
	st.sent++
	st.mu.Lock()
	origin, isBroken := st.origin, st.awaited == nil
	if !isBroken {
		st.awaited[st.sent] = done
	}
	st.mu.Unlock()
	if isBroken {
		done(0, nil)
		return nil, errUnread
	}
	last := slices.MaxFunc(batches, func(a, b Batch) int { return a.Expires.Compare(b.Expires) })
	overdue := time.AfterFunc(max(0, time.Until(last.Expires))+answerMargin, func() { _ = st.socket.Close() })
	defer overdue.Stop()
	// If this fails, so will the reader, once it has read what the leader had to say.
	_, _ = st.socket.Write(encodeMessage(batches, origin))
	for hungUp := c.HungUp; ; {
		select {
		case <-hungUp:
			if hungUp = nil; c.HasLeft() && slices.ContainsFunc(batches, func(b Batch) bool { return !b.Unanswered }) {
				st.end()
			}
		case a, isOpen := <-st.verdicts:
			if !isOpen {
				return nil, st.cause
			}
			if a.number == st.sent && len(a.verdicts) == len(batches) {
				return a.verdicts, nil
			}
			st.ended = true
			_ = st.socket.Close()
			return nil, errDamaged
		}
	}
}

// end tells the leader that the client has left, so that it drops the batches which have no offsets yet.
func (st *stream) end() {
	st.ended = true
	if half, ok := st.socket.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		_ = st.socket.Close()
	}
}

func (st *stream) readAnswers(in *bufio.Reader) {
	// lost is what the messages that are still awaited end with.
	var lost error
	for st.cause == nil {
		switch a, err := readAnswer(in); {
		case err != nil:
			st.cause, lost = err, err
		case a.kind == farewell:
			st.cause = errUnread
		case !st.take(a):
			st.cause, lost = errDamaged, errDamaged
		}
	}
	st.mu.Lock()
	awaited := st.awaited
	st.awaited = nil
	st.mu.Unlock()
	close(st.broken)
	for _, done := range awaited {
		done(0, lost)
	}
	close(st.verdicts)
}

// take acts on an answer, and reports false if no such answer was due.
func (st *stream) take(a answer) bool {
	st.mu.Lock()
	st.origin = time.Now().Add(-a.clock)
	done := st.awaited[a.number]
	if a.kind == committed {
		delete(st.awaited, a.number)
	}
	st.mu.Unlock()
	switch {
	case done == nil || a.kind == greeting:
		return false
	case a.kind == committed:
		done(a.charge, nil)
		return true
	}
	select {
	case st.verdicts <- a:
		return true
	default:
		return false
	}
}

// pending is a count that can be waited for.
type pending struct {
	count   atomic.Int64
	changed wake.Broadcast
}

func (p *pending) add(n int64) {
	p.count.Add(n)
	p.changed.Notify()
}

func (p *pending) awaitNone(ctx context.Context) {
	for changed := p.changed.Next(); p.count.Load() > 0 && ctx.Err() == nil; changed = p.changed.Next() {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
