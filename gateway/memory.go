package gateway

import (
	"context"
	"io"
	"net"
	"runtime"
	"sync"

	"github.com/varvelog/varve/gateway/limit"
)

// A request passes through the rooms in the order of their fields below, and may
// hold one while it waits for a later one, but never for an earlier one.

const (
	// allowanceBytes is what a connection may hold of each kind without asking.
	allowanceBytes = 16 << 10
	// smallBytes is the most that counts as small.
	smallBytes = 256 << 10
	// elementBytes is about what an element takes once it is decoded and answered.
	elementBytes = 256
	// requestBytes is about what a request takes besides its elements.
	requestBytes = 1 << 10
	// strideBytes is the least that a client must move in each limit.Grace, to
	// keep room that others are waiting for.
	strideBytes = 256 << 10
)

// rooms bound the memory of all connections together.
type rooms struct {
	// frames are requests being read, and requests those that await their answers.
	frames, requests lanes
	inflation        *limit.Room
	responses        lanes
}

func newRooms() rooms {
	return rooms{
		frames:    newLanes("frame-memory", 32<<20, 128<<20),
		requests:  newLanes("request-memory", 16<<20, 64<<20),
		inflation: limit.NewRoom("decompression-memory", int64(max(4, runtime.GOMAXPROCS(0)))*17<<20),
		responses: newLanes("response-memory", 32<<20, 64<<20),
	}
}

// lanes keep what is small from waiting behind what is large.
type lanes struct{ small, large *limit.Room }

func newLanes(name string, small, large int64) lanes {
	return lanes{limit.NewRoom(name, small), limit.NewRoom(name, large)}
}

func (l lanes) of(bytes int64) *limit.Room {
	if bytes <= smallBytes {
		return l.small
	}
	return l.large
}

// backlog is what a connection's unanswered requests hold, oldest first.
type backlog struct {
	mu      sync.Mutex
	charges []charge
	// allowed is the part that is within the connection's allowance.
	allowed int64
}

type charge struct {
	allowed int64
	hold    *limit.Hold
}

// add waits until there is room for one more request. Only the reader calls it.
func (b *backlog) add(ctx context.Context, room lanes, tenant *limit.Tenant, bytes int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.allowed+bytes <= allowanceBytes {
		b.allowed += bytes
		b.charges = append(b.charges, charge{allowed: bytes})
		return nil
	}
	b.mu.Unlock()
	hold, err := room.of(bytes).Take(ctx, tenant, bytes)
	b.mu.Lock()
	b.charges = append(b.charges, charge{hold: hold})
	return err
}

// settle releases the oldest request's part.
func (b *backlog) settle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed -= b.charges[0].allowed
	b.charges[0].hold.Release()
	b.charges = b.charges[1:]
}

// abandon is for when the connection's goroutines have ended.
func (b *backlog) abandon() {
	for len(b.charges) > 0 {
		b.settle()
	}
}

// strideOf keeps even the largest message from holding needed room for long.
func strideOf(size int) int { return max(strideBytes, size/16) }

// pacedReader restarts a clock with each stride.
type pacedReader struct {
	from         io.Reader
	clock        *limit.Clock
	stride, read int
}

func (r *pacedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if r.read += n; r.read >= r.stride {
		r.read = 0
		r.clock.Restart()
	}
	return n, err
}

// writePaced writes size bytes, and restarts a clock with each stride.
func writePaced(to net.Conn, buffers net.Buffers, size int, clock *limit.Clock) error {
	stride := strideOf(size)
	for ; size > stride; size -= stride {
		var piece net.Buffers
		for left := stride; left > 0; {
			n := min(left, len(buffers[0]))
			piece, left = append(piece, buffers[0][:n]), left-n
			if buffers[0] = buffers[0][n:]; len(buffers[0]) == 0 {
				buffers = buffers[1:]
			}
		}
		if _, err := piece.WriteTo(to); err != nil {
			return err
		}
		clock.Restart()
	}
	_, err := buffers.WriteTo(to)
	return err
}
