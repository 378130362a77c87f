// Package wire reads and writes Kafka's frames. It holds the parts of the codec
// that kmsg leaves to us, and the two messages that carry records, which are
// coded by hand to bound memory and to avoid copies.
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

// firstRead is all that a length field alone can make us allocate.
const firstRead = 16 << 10

// FrameMemory returns what a frame of that size occupies. Bulk requests vary in
// length, so they are rounded up to reuse each other's buffers.
func FrameMemory(size int) int {
	if size <= 2<<20 || size > 8<<20 {
		return size
	}
	return 1 << bits.Len(uint(size-1))
}

// ReadFrame reads size bytes into a slice from the buffer pool. The slice grows
// only as bytes arrive, and grow is asked before each step.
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

// EncodeResponse returns the whole frame of a response, or nil if it holds a
// string that is too long for the protocol.
func EncodeResponse(correlationID int32, resp kmsg.Response) []byte {
	// A client reads the ApiVersions header before it knows what we speak.
	tagged := resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16()
	frame := resp.AppendTo(responseHeader(correlationID, tagged))
	if frame == nil {
		return nil
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

func responseHeader(correlationID int32, tagged bool) []byte {
	header := kbin.AppendInt32(make([]byte, 4, 256), correlationID)
	if tagged {
		header = append(header, 0)
	}
	return header
}
