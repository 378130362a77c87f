package record

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Header is one header of a record. A nil Value is null.
type Header struct {
	Key   string
	Value []byte
}

// Record is one record of a batch. A nil Key or Value is null, which differs from empty.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	headers           []byte
}

// Headers decodes the record's headers. Their values last as long as Key and Value do.
func (r Record) Headers() []Header {
	var headers []Header
	for name, value := range r.EachHeader {
		headers = append(headers, Header{Key: string(name), Value: value})
	}
	return headers
}

// HeaderBytes returns the size of the record's headers as they are encoded.
func (r Record) HeaderBytes() int { return len(r.headers) }

// EachHeader yields the headers without allocating, for a reader that wants only the first few of what may be millions.
// A nil value is null.
func (r Record) EachHeader(yield func(name, value []byte) bool) {
	s, end := scanner{window: r.headers, ended: true}, int64(len(r.headers))
	for left := s.varint(); left > 0 && yield(s.nullableBytes(end), s.nullableBytes(end)); {
		left--
	}
}

// Each calls fn with the records in order, until it returns false. A record's slices are valid only during the call.
// Each does not check the CRC. Batches that take much memory to decompress are read one at a time, so fn must not read
// another batch.
func (b Batch) Each(fn func(Record) bool) error {
	return b.walk(func(r Record, _ []byte) bool { return fn(r) })
}

// Filter returns the batch with only the records that keep accepts, each asked once: b itself if that is all of them,
// and nil if none. The result covers the same offsets and sequence numbers, in the same codec.
func (b Batch) Filter(keep func(Record) bool) (Batch, error) {
	var (
		kept         []byte
		count        int32
		maxTimestamp int64 = noTimestamp
	)
	err := b.walk(func(r Record, body []byte) bool {
		if keep(r) {
			kept = append(binary.AppendVarint(kept, int64(len(body))), body...)
			count++
			maxTimestamp = max(maxTimestamp, r.Timestamp)
		}
		return true
	})
	if err != nil || count == 0 {
		return nil, err
	}
	if count == b.Count() {
		return b, nil
	}
	filtered, err := appendCompressed(b[:HeaderSize:HeaderSize], b.Codec(), kept)
	if err != nil {
		return nil, err
	}
	be.PutUint32(filtered[countAt:], uint32(count))
	be.PutUint64(filtered[maxTimestampAt:], uint64(maxTimestamp))
	return Batch(filtered).seal(), nil
}

// walk gives fn each record with its encoding, less the length prefix.
func (b Batch) walk(fn func(r Record, body []byte) bool) error {
	var s scanner
	if err := s.open(b, math.MaxInt32); err != nil {
		return fmt.Errorf("batch at offset %d: %w", b.BaseOffset(), err)
	}
	defer s.close()

	var raw rawRecord
	baseOffset, baseTimestamp, stamped := b.BaseOffset(), b.int64At(baseTimestampAt), b.IsLogAppendTime()
	for range b.Count() {
		if !s.read(&raw) {
			break
		}
		r := Record{
			Offset: baseOffset + raw.offsetDelta, Timestamp: baseTimestamp + raw.timestampDelta,
			Key: raw.key, Value: raw.value, headers: raw.headers,
		}
		if stamped {
			r.Timestamp = b.MaxTimestamp()
		}
		if !fn(r, raw.body) {
			return nil
		}
	}
	if err := s.finish(); err != nil {
		return fmt.Errorf("batch at offset %d: %w", baseOffset, err)
	}
	return nil
}
