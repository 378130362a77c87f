package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// rawRecord is a record as it is encoded, relative to its batch.
type rawRecord struct {
	timestampDelta, offsetDelta int64
	key, value                  []byte
	headers                     []byte // the count, then the headers; set by read alone
	body                        []byte // everything after the length; set by read alone
}

// scanner walks the records of one batch. Uncompressed records are read where they lie, and compressed ones through a
// window that slides along the decompressor's output. It keeps its first error, so that a record is checked once, after
// all its fields.
type scanner struct {
	window []byte
	pos    int       // the next unread byte of window
	passed int64     // bytes that have slid out of window
	limit  int64     // the most bytes that the records may take
	source *inflater // nil if the batch is not compressed
	ended  bool      // window holds all that is left
	err    error
}

func (s *scanner) open(b Batch, maxDecompressedBytes int) error {
	if b.Codec() == None {
		*s = scanner{window: b[HeaderSize:], limit: math.MaxInt64, ended: true}
		return nil
	}
	source, err := openInflater(b.Codec(), b[HeaderSize:], maxDecompressedBytes)
	if err != nil {
		return err
	}
	*s = scanner{window: source.window[:0], limit: int64(maxDecompressedBytes), source: source}
	return nil
}

func (s *scanner) close() {
	if s.source != nil {
		s.source.release()
	}
}

// skim checks the next record without holding it in memory. Of r's key and value, only whether they are nil has
// meaning.
func (s *scanner) skim(r *rawRecord) bool {
	length := s.recordLength()
	s.fields(r, length)
	return s.err == nil
}

// read decodes the next record. Its slices last until the next call.
func (s *scanner) read(r *rawRecord) bool {
	length := s.recordLength()
	if s.err != nil || !s.fill(length) {
		s.fail("ends inside a record")
		return false
	}
	r.body = s.window[s.pos : s.pos+length]
	s.pos += length
	inner := scanner{window: r.body, ended: true}
	r.headers = r.body[inner.fields(r, length):]
	s.err = inner.err
	return s.err == nil
}

// finish checks that nothing follows the last record. Reading to the end also makes the decompressor check its own
// trailer.
func (s *scanner) finish() error {
	if s.fill(1) {
		s.fail("has bytes after its last record")
	}
	return s.err
}

func (s *scanner) recordLength() int {
	length := s.varint()
	if length < 0 {
		s.fail("has a record of negative length")
	} else if s.err == nil && int64(length) > s.limit-s.offset() {
		s.err = errDecompressedSize(s.limit)
	}
	return length
}

// fields walks a record of the given length and returns where its headers begin.
func (s *scanner) fields(r *rawRecord, length int) (headersAt int64) {
	if s.err != nil {
		return 0
	}
	end := s.offset() + int64(length)
	s.take(1) // Attributes, of which none is defined.
	r.timestampDelta = s.varlong()
	r.offsetDelta = int64(s.varint())
	r.key = s.nullableBytes(end)
	r.value = s.nullableBytes(end)
	headersAt = s.offset()
	count := s.varint()
	if count < 0 {
		s.fail("has a negative header count")
	}
	for ; count > 0 && s.err == nil; count-- {
		if s.nullableBytes(end) == nil {
			s.fail("has a header with a null key")
		}
		s.nullableBytes(end)
	}
	if s.offset() != end {
		s.fail("has a record whose fields do not add up to its length")
	}
	return headersAt
}

func (s *scanner) offset() int64 { return s.passed + int64(s.pos) }

func (s *scanner) fail(fault string) {
	if s.err == nil {
		s.err = fmt.Errorf("%w: %s", ErrInvalid, fault)
	}
}

// nullableBytes reads a length-prefixed field that must stop at or before end.
func (s *scanner) nullableBytes(end int64) []byte {
	length := s.varint()
	if int64(max(length, 0)) > end-s.offset() || length < -1 {
		s.fail("has a field that does not fit its record")
		return nil
	}
	if length == -1 {
		return nil
	}
	return s.take(length)
}

// take skips n bytes, and returns them if the window held them all. It never returns nil.
func (s *scanner) take(n int) []byte {
	if end := s.pos + n; end <= len(s.window) {
		taken := s.window[s.pos:end:end]
		s.pos = end
		return taken
	}
	for n > 0 {
		if !s.fill(1) {
			s.fail("ends inside a record")
			break
		}
		step := min(n, len(s.window)-s.pos)
		s.pos += step
		n -= step
	}
	return []byte{}
}

// varint reads a zigzag integer of 32 bits, which Kafka's clients allow five bytes.
func (s *scanner) varint() int {
	if s.pos < len(s.window) {
		if b := s.window[s.pos]; b < 0x80 {
			s.pos++
			return int(b>>1) ^ -int(b&1)
		}
	}
	start := s.offset()
	v := s.varlong()
	if v != int64(int32(v)) || s.offset()-start > binary.MaxVarintLen32 {
		s.fail("has an integer beyond 32 bits")
		return 0
	}
	return int(v)
}

func (s *scanner) varlong() int64 {
	if len(s.window)-s.pos < binary.MaxVarintLen64 {
		s.fill(binary.MaxVarintLen64)
	}
	v, n := binary.Varint(s.window[s.pos:])
	if n <= 0 {
		s.fail("has a cut or overlong integer")
		return 0
	}
	s.pos += n
	return v
}

// fill tries to bring n unread bytes into the window. The window grows only as real bytes arrive, never because a
// length field says so.
func (s *scanner) fill(n int) bool {
	for len(s.window)-s.pos < n {
		if s.ended || s.err != nil {
			return false
		}
		if s.pos > 0 {
			s.window = s.window[:copy(s.window, s.window[s.pos:])]
			s.passed += int64(s.pos)
			s.pos = 0
		}
		if len(s.window) == cap(s.window) {
			s.window = append(make([]byte, 0, min(2*len(s.window), n)), s.window...)
		}
		got, err := s.source.Read(s.window[len(s.window):cap(s.window)])
		s.window = s.window[:len(s.window)+got]
		switch {
		case s.passed+int64(len(s.window)) > s.limit:
			s.err = errDecompressedSize(s.limit)
		case errors.Is(err, io.EOF):
			s.ended = true
		case err != nil:
			s.err = decompressionError(err)
		}
	}
	return true
}
