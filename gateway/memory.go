package gateway

import (
	"io"
	"net"
	"runtime"
	"time"

	"github.com/varvelog/varve/gateway/limit"
)

// A request passes through the rooms in the order of their fields below, and may
// hold one while it waits for a later one, but never for an earlier one.
//
// Some requests wait for as long as their clients ask, or other clients take: a
// Fetch for records, a JoinGroup or a SyncGroup for the other members, a throttled
// answer for its quota, and a forwarded request for any of these. Such a wait is no
// stall, and never costs a client its connection. In return the request first lets
// go of what it can, and leaves every room that others wait for.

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
	// frames are requests being read.
	frames lanes
	// waiting is what requests keep during a long wait. Nobody waits for this room:
	// a request that does not fit in it is answered early.
	waiting lanes
	// requests are those that are being served. Small fetches have a room of their
	// own, so that no producer queues behind the consumers that it has woken.
	requests, fetches lanes
	inflation         *limit.Room
	responses         lanes
}

func newRooms() rooms {
	requests := newLanes("request-memory", 16<<20, 64<<20)
	return rooms{
		frames:    newLanes("frame-memory", 32<<20, 128<<20),
		waiting:   newLanes("request-memory", 64<<20, 16<<20),
		requests:  requests,
		fetches:   lanes{limit.NewRoom("request-memory", 16<<20), requests.large},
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

// writePaced writes size bytes. It runs a clock meanwhile, which times how much
// longer than excused each stride takes.
func writePaced(to net.Conn, buffers net.Buffers, size int, clock *limit.Clock, excused time.Duration) error {
	clock.RestartAfter(excused)
	defer clock.Stop()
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
		clock.RestartAfter(excused)
	}
	_, err := buffers.WriteTo(to)
	return err
}
