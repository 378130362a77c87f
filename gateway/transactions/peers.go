package transactions

import (
	"context"
	"encoding/json"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

const (
	// A leader sends its clock this often. A stream that is silent or blocked for streamTimeout is closed.
	clockInterval = time.Second
	streamTimeout = 3 * time.Second
	// redialPause follows the end of a stream. It also spaces the attempts to reach a broker.
	redialPause = 2 * time.Second
	// maxNoticesInHand bounds the notices of one stream that a leader works on at once.
	maxNoticesInHand = 1024
)

// Dialer opens an authenticated stream to another broker, which gives its end to ServeNotices.
type Dialer func(context.Context, *model.Broker) (net.Conn, error)

// sentNotice is what a coordinator writes to a stream.
type sentNotice struct {
	notice
	Number int64 `json:"number"`
	// Since is a reading of the leader's clock that the coordinator had received before its statement began.
	Since time.Duration `json:"since"`
}

// receipt is what a leader writes to a stream. With a Number of 0 it answers nothing, and only gives the clock.
type receipt struct {
	Number int64         `json:"number"`
	Done   bool          `json:"done"`
	Clock  time.Duration `json:"clock"`
}

// jsonWriter lets many goroutines write values to a stream.
type jsonWriter struct {
	mu     sync.Mutex
	socket net.Conn
}

// write closes the stream if it fails, which its reader then finds.
func (w *jsonWriter) write(value any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.socket.SetWriteDeadline(time.Now().Add(streamTimeout))
	if json.NewEncoder(w.socket).Encode(value) != nil {
		_ = w.socket.Close()
	}
}

// ServeNotices acts on the notices that another broker sends, until the stream breaks or ctx ends.
func (c *Coordinator) ServeNotices(ctx context.Context, socket net.Conn) {
	var workers errgroup.Group
	workers.SetLimit(maxNoticesInHand)
	defer func() { _ = workers.Wait() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = socket.Close() })

	opened, out := time.Now(), jsonWriter{socket: socket}
	workers.Go(func() error {
		for open := true; open; open = wake.Sleep(ctx, clockInterval) {
			out.write(receipt{Clock: time.Since(opened)})
		}
		return nil
	})
	for in := json.NewDecoder(socket); ; {
		var n sentNotice
		if in.Decode(&n) != nil {
			return
		}
		workers.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
			defer cancel()
			done := c.actOn(ctx, n.notice, opened.Add(n.Since))
			out.write(receipt{Number: n.Number, Done: done, Clock: time.Since(opened)})
			return nil
		})
	}
}

// peers has a coordinator's streams to other brokers. One is opened, in the background, when a notice first finds none.
type peers struct {
	dial    Dialer
	readers *tasks.Group

	mu sync.Mutex
	// streams has an entry from when a broker is dialled until it may be dialled again.
	streams map[model.SessionID]*noticeStream
}

// noticeStream is the coordinator's end of a stream. peers.mu protects all but the use of out.
type noticeStream struct {
	out jsonWriter
	// open is set from the leader's first receipt until the stream breaks. clock is from its latest.
	open  bool
	clock time.Duration
	// sent is the number of the last notice, and awaited has a channel for each one that has no receipt yet.
	sent    int64
	awaited map[int64]chan bool
}

// peerClock is a reading of a leader's clock, which has a meaning only on the stream that it came by.
type peerClock struct {
	stream  *noticeStream
	reading time.Duration
}

// clocks returns the latest reading from each open stream.
func (p *peers) clocks() map[model.SessionID]peerClock {
	p.mu.Lock()
	defer p.mu.Unlock()
	clocks := make(map[model.SessionID]peerClock, len(p.streams))
	for leader, s := range p.streams {
		if s.open {
			clocks[leader] = peerClock{stream: s, reading: s.clock}
		}
	}
	return clocks
}

// tell sends a notice, and reports whether the leader has acted on it. clocks must be from before the statement began.
func (p *peers) tell(ctx context.Context, leader *model.Broker, clocks map[model.SessionID]peerClock, n notice) bool {
	// A broker of the first release, which has no settings, takes no notices.
	if leader == nil || leader.Settings == nil {
		return false
	}
	clock := clocks[leader.Session]
	s, answer := clock.stream, make(chan bool, 1)
	p.mu.Lock()
	if s == nil || !s.open {
		p.connect(leader)
		p.mu.Unlock()
		return false
	}
	s.sent++
	number := s.sent
	s.awaited[number] = answer
	p.mu.Unlock()

	s.out.write(sentNotice{notice: n, Number: number, Since: clock.reading})
	select {
	case done := <-answer:
		return done
	case <-ctx.Done():
		return false
	}
}

// connect starts to open a stream, unless the broker has one or has just been tried. The caller holds p.mu.
func (p *peers) connect(leader *model.Broker) {
	if p.streams[leader.Session] != nil {
		return
	}
	s := &noticeStream{awaited: map[int64]chan bool{}}
	p.streams[leader.Session] = s
	p.readers.Go(func(ctx context.Context) {
		if socket, err := p.dial(ctx, leader); err == nil {
			s.out.socket = socket
			p.readReceipts(ctx, s)
		}
		wake.Sleep(ctx, redialPause)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.streams, leader.Session)
	})
}

// readReceipts returns once the stream has broken or ctx has ended. It then closes the stream, and fails its notices.
func (p *peers) readReceipts(ctx context.Context, s *noticeStream) {
	socket := s.out.socket
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	for in := json.NewDecoder(socket); ; {
		var r receipt
		_ = socket.SetReadDeadline(time.Now().Add(streamTimeout))
		if in.Decode(&r) != nil {
			break
		}
		p.mu.Lock()
		s.open, s.clock = true, r.Clock
		if answer := s.awaited[r.Number]; answer != nil {
			answer <- r.Done
			delete(s.awaited, r.Number)
		}
		p.mu.Unlock()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.open = false
	for _, answer := range s.awaited {
		answer <- false
	}
}
