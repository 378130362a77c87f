package plans

import (
	"bufio"
	"cmp"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/cold"
)

const (
	// transferTimeout bounds the writing of a request, and the reading of an answer that has begun to arrive.
	transferTimeout = 8 * time.Second
	// ReadBufferBytes is small because every consumer has a stream. Larger messages are read straight into place.
	ReadBufferBytes = 2 << 10
)

// Streams are the streams to leaders that belong to one client connection. The zero value has none. It is not safe for
// concurrent use, and its owner must call Close.
type Streams struct {
	open map[model.SessionID]*Stream
	// changed is notified when an answer arrives or a stream breaks.
	changed wake.Signal
	readers sync.WaitGroup
}

// Changed returns what is notified whenever Stream.Ended may have become true.
func (s *Streams) Changed() <-chan struct{} { return s.changed }

// To returns the open stream to a leader, or nil.
func (s *Streams) To(leader model.SessionID) *Stream {
	s.CloseUnless(func(model.SessionID) bool { return true })
	return s.open[leader]
}

// Add takes over a socket to a leader that has no open stream. readAhead is given what the leader says will be wanted.
func (s *Streams) Add(leader model.SessionID, socket net.Conn, readAhead func(cold.Demand)) *Stream {
	if s.open == nil {
		s.open, s.changed = map[model.SessionID]*Stream{}, wake.NewSignal()
	}
	st := &Stream{
		socket: socket, in: bufio.NewReaderSize(socket, ReadBufferBytes),
		taken: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	st.Close = sync.OnceFunc(func() { close(st.closed); _ = socket.Close() })
	st.arrived.Store(noAnswer)
	s.open[leader] = st
	s.readers.Go(func() {
		defer memory.CountConnection()()
		defer s.changed.Notify()
		defer st.Close()
		st.readLoop(s.changed, readAhead)
	})
	return st
}

// CloseUnless closes the streams to the leaders that are not to be kept, and forgets all that are closed.
func (s *Streams) CloseUnless(keep func(leader model.SessionID) bool) {
	for leader, st := range s.open {
		if st.isClosed() || !keep(leader) {
			st.Close()
			delete(s.open, leader)
		}
	}
}

// Close closes all the streams, and waits for their goroutines.
func (s *Streams) Close() {
	s.CloseUnless(func(model.SessionID) bool { return false })
	s.readers.Wait()
}

const noAnswer = -1

// Stream is a connection to one leader. It has one request at a time: each Ask must be followed by Take or Close. After
// any failure it is closed, and Take says so.
type Stream struct {
	// Close may be called more than once.
	Close  func()
	socket net.Conn
	in     *bufio.Reader
	// arrived is the size of the answer whose header has been read, or noAnswer. The stream's goroutine reads no more
	// until taken is signalled.
	arrived       atomic.Int64
	taken, closed chan struct{}
}

func (st *Stream) readLoop(changed wake.Signal, readAhead func(cold.Demand)) {
	for {
		kind, size, err := ReadHeader(st.in)
		switch {
		case err == nil && kind == KindAnswer:
			st.arrived.Store(size)
			changed.Notify()
			select {
			case <-st.taken:
			case <-st.closed:
				return
			}
		case err != nil || kind != KindAhead || st.readAhead(size, readAhead) != nil:
			return
		}
	}
}

func (st *Stream) readAhead(size int64, readAhead func(cold.Demand)) error {
	body := make([]byte, size)
	_, readErr := io.ReadFull(st.in, body)
	demands, err := DecodeAhead(body)
	if err = cmp.Or(readErr, err); err == nil {
		for _, d := range demands {
			readAhead(d)
		}
	}
	return err
}

func (st *Stream) isClosed() bool {
	select {
	case <-st.closed:
		return true
	default:
		return false
	}
}

// Ask sends a request.
func (st *Stream) Ask(req *Request) { st.send(req.Encode()) }

// Hurry has the leader stop waiting, and answer the request with what there is.
func (st *Stream) Hurry() { st.send(newEncoder(nil, KindHurry).finish()) }

func (st *Stream) send(message []byte) {
	_ = st.socket.SetWriteDeadline(time.Now().Add(transferTimeout))
	if _, err := st.socket.Write(message); err != nil {
		st.Close()
	}
}

// Ended reports whether the answer has begun to arrive, or never will.
func (st *Stream) Ended() bool { return st.arrived.Load() != noAnswer || st.isClosed() }

// AnswerBytes returns the size of the answer that Take would read.
func (st *Stream) AnswerBytes() int64 { return max(0, st.arrived.Load()) }

// Take reads the answer to req. If that has not begun to arrive, it gives up on the stream.
func (st *Stream) Take(req *Request) (answer *Answer, err error) {
	size := st.arrived.Swap(noAnswer)
	if size == noAnswer {
		st.Close()
		return nil, net.ErrClosed
	}
	body := make([]byte, size)
	_ = st.socket.SetReadDeadline(time.Now().Add(transferTimeout))
	if _, err = io.ReadFull(st.in, body); err == nil {
		answer, err = DecodeAnswer(body, req)
	}
	if err != nil {
		st.Close()
		return nil, err
	}
	_ = st.socket.SetReadDeadline(time.Time{})
	st.taken <- struct{}{}
	return answer, nil
}
