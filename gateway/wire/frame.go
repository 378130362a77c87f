// Package wire reads and writes Kafka's frames. It has the parts of the codec that kmsg leaves out. It also decodes
// Produce requests and encodes Fetch responses by hand, to bound memory and to avoid copying records.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/bufpool"
)

// ErrMalformed means that bytes are not the request that they claim to be.
var ErrMalformed = errors.New("malformed request")

// ErrRefused means that a connection is closed because of what its client did. Like ErrMalformed, it is logged.
var ErrRefused = errors.New("refused")

// PrefixSize is the length of a request's Prefix on the wire.
const PrefixSize = 12

// Prefix is the start of a request, which is the same in every version.
type Prefix struct {
	// Size counts the frame after its length field.
	Size          int32
	Key, Version  int16
	CorrelationID int32
}

// ParsePrefix reads the first PrefixSize bytes of a frame.
func ParsePrefix(b []byte) Prefix {
	r := kbin.Reader{Src: b}
	return Prefix{Size: r.Int32(), Key: r.Int16(), Version: r.Int16(), CorrelationID: r.Int32()}
}

// firstRead is the most that is allocated for a frame before any of its body has arrived.
const firstRead = 16 << 10

// FrameMemory returns how much memory a frame of that size takes. Large requests vary in length, so their sizes are
// rounded up, which lets them reuse each other's buffers.
func FrameMemory(size int) int {
	if size <= 2<<20 || size > 8<<20 {
		return size
	}
	return 1 << bits.Len(uint(size-1))
}

// ReadFrame reads size bytes into a slice from the buffer pool. The slice grows only as bytes arrive. Before each step
// it calls grow, which may wait for memory or refuse.
func ReadFrame(r io.Reader, size int, grow func(bytes int) error) ([]byte, error) {
	frame, filled := bufpool.Get(min(size, firstRead)), 0
	for {
		_, err := io.ReadFull(r, frame[filled:])
		if filled = len(frame); err == nil && filled == size {
			return frame, nil
		}
		next := min(size, 16*filled)
		if err == nil {
			err = grow(next)
		}
		if err != nil {
			bufpool.Put(frame)
			return nil, err
		}
		larger := bufpool.Get(FrameMemory(next))[:next]
		copy(larger, frame)
		bufpool.Put(frame)
		frame = larger
	}
}

// SplitRequest returns the client id and the body of a whole frame.
func SplitRequest(frame []byte, flexible bool) (clientID string, body []byte, err error) {
	r := kbin.Reader{Src: frame[PrefixSize:]}
	if id := r.NullableString(); id != nil {
		clientID = *id
	}
	if flexible {
		skipTags(&r)
	}
	if !r.Ok() {
		return "", nil, fmt.Errorf("%w: its header is cut short", ErrMalformed)
	}
	return clientID, r.Src, nil
}

func skipTags(r *kbin.Reader) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
	}
}

// EncodeResponse returns the whole frame of a response, or nil if it holds a string that is too long for the protocol.
func EncodeResponse(correlationID int32, resp kmsg.Response) []byte {
	// The header of ApiVersions has no tags, because a client reads it before it knows which versions the broker has.
	tagged := resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16()
	frame := resp.AppendTo(responseHeader(correlationID, tagged))
	if frame == nil {
		return nil
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

// ReadResponse reads the response to req, which must be of a flexible version.
func ReadResponse(r io.Reader, req kmsg.Request, maxBytes int32) (kmsg.Response, error) {
	const headerBytes = 5 // The header is the correlation id and an empty list of tags.
	var size int32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size < headerBytes || size > maxBytes {
		return nil, fmt.Errorf("its answer has %d bytes", size)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	return resp, resp.ReadFrom(frame[headerBytes:])
}

func responseHeader(correlationID int32, tagged bool) []byte {
	header := kbin.AppendInt32(make([]byte, 4, 256), correlationID)
	if tagged {
		header = append(header, 0)
	}
	return header
}
