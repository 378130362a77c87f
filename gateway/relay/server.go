package relay

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/mempool"
)

const (
	// maxUncommitted is how many messages of a stream may wait for their commits. The next one then waits too.
	maxUncommitted = 64
	lingerTimeout  = 500 * time.Millisecond
)

// Append gives the batches of a message their offsets, in order, and starts their commit. It keeps no reference to
// them. ctx ends with the session, and attended also when the client has left.
type Append func(ctx, attended context.Context, batches []Batch) []Verdict

// Server is the leader's end of the streams.
type Server struct {
	Append Append
	// Frames bounds the messages that have been read and have no verdict yet.
	Frames mempool.Pair
	// Draining ends when the broker begins to shut down. The streams then answer what they have read, and close.
	Draining context.Context
}

// served is a stream that is being served.
type served struct {
	*Server
	socket net.Conn
	in     *bufio.Reader
	owner  mempool.Owner
	// origin is when the stream's clock read zero.
	origin  time.Time
	writing sync.Mutex
}

// Serve serves a stream until the other broker ends it or ctx ends, and closes it.
func (s *Server) Serve(ctx context.Context, socket net.Conn) {
	defer memory.CountConnection()()
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	defer context.AfterFunc(s.Draining, func() { _ = socket.SetReadDeadline(time.Now()) })()
	st := &served{Server: s, socket: socket, in: bufio.NewReaderSize(socket, readBufferBytes), origin: time.Now()}
	st.owner.Evict = func(*limit.Error) { _ = socket.Close() }
	st.write(answer{kind: greeting, number: version})

	attended, hangUp := context.WithCancel(ctx)
	defer hangUp()
	// A message is served apart from this loop, which must notice the end of the stream meanwhile.
	var messages errgroup.Group
	messages.SetLimit(maxUncommitted)
	for number := int64(1); ; number++ {
		batches, release, err := st.readMessage(ctx)
		if err != nil {
			break
		}
		messages.Go(func() error {
			st.serveMessage(ctx, attended, number, batches, release)
			return nil
		})
	}
	draining := s.Draining.Err() != nil
	if !draining {
		hangUp()
	}
	_ = messages.Wait()
	if draining {
		st.write(answer{kind: farewell})
		// To close a socket that has unread input would reset it, and might lose the last answers.
		_ = socket.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, socket)
	}
}

// readMessage returns the next message's batches, which may be used until release is called.
func (st *served) readMessage(ctx context.Context) (_ []Batch, release func(), _ error) {
	size, err := readSize(st.in, maxMessageBytes)
	var reservation *mempool.Reservation
	if err == nil && size > mempool.AllowanceBytes {
		reservation, err = st.Frames.For(int64(size)).Reserve(ctx, &st.owner, int64(size))
	}
	if err != nil {
		return nil, nil, err
	}
	frame := bufpool.Get(size)
	release = func() {
		bufpool.Put(frame)
		reservation.Release()
	}
	st.owner.Reading.Restart()
	defer st.owner.Reading.Stop()
	var batches []Batch
	if _, err = io.ReadFull(st.owner.Reading.Reader(st.in, size), frame); err == nil {
		batches, err = decodeMessage(frame, st.origin)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return batches, release, nil
}

func (st *served) serveMessage(ctx, attended context.Context, number int64, batches []Batch, release func()) {
	var charge atomic.Int64
	for i := range batches {
		batches[i].CommitCharge = &charge
	}
	verdicts := st.Append(ctx, attended, batches)
	for i, b := range batches {
		verdicts[i].MaxTimestamp -= b.Batch.MaxTimestamp()
	}
	release()
	st.write(answer{kind: sequenced, number: number, verdicts: verdicts})
	for _, v := range verdicts {
		if v.Flush != nil && v.Flush.Wait(ctx) != nil {
			// The session has ended, and nobody knows whether the flush has committed.
			_ = st.socket.Close()
			return
		}
	}
	st.write(answer{kind: committed, number: number, charge: charge.Load()})
}

func (st *served) write(a answer) {
	st.writing.Lock()
	defer st.writing.Unlock()
	a.clock = time.Since(st.origin)
	_ = st.socket.SetWriteDeadline(time.Now().Add(api.WriteTimeout))
	if _, err := st.socket.Write(a.encode()); err != nil {
		_ = st.socket.Close()
	}
}
