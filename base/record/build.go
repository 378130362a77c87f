package record

import (
	"encoding/binary"
	"fmt"
)

// Entry is a record that has no offset yet. A nil Key or Value is null.
type Entry struct {
	Key, Value []byte
	Timestamp  int64
	Headers    []Header
}

// Producer is who wrote a batch, and where the batch lies in that writer's sequence.
type Producer struct {
	ID            int64
	Epoch         int16
	Sequence      int32
	Transactional bool
}

// Anonymous returns the Producer of a batch that is not idempotent.
func Anonymous() Producer { return Producer{ID: -1, Epoch: -1, Sequence: -1} }

// Build encodes entries as a batch at offset 0, as a client sends it.
func Build(codec Codec, producer Producer, entries ...Entry) (Batch, error) {
	if len(entries) == 0 {
		return nil, fmt.Errorf("%w: no records", ErrInvalid)
	}
	b, err := appendCompressed(newHeader(codec, producer, entries), codec, appendRecords(nil, entries))
	if err != nil {
		return nil, err
	}
	return Batch(b).seal(), nil
}

// A marker's key is a version and a type. Its value is a version and a coordinator epoch, which stays 0 because no
// broker owns a transaction.
const (
	markerKeySize   = 4
	markerValueSize = 6
	abortMarker     = 0
	commitMarker    = 1
)

// Marker returns the control batch that ends a producer's transaction in one partition.
func Marker(producerID int64, epoch int16, commit bool, timestampMs int64) Batch {
	entries := []Entry{{Key: make([]byte, markerKeySize), Value: make([]byte, markerValueSize), Timestamp: timestampMs}}
	if commit {
		be.PutUint16(entries[0].Key[2:], commitMarker)
	}
	b := newHeader(None, Producer{ID: producerID, Epoch: epoch, Sequence: -1, Transactional: true}, entries)
	be.PutUint16(b[attributesAt:], b.attributes()|controlFlag)
	return Batch(appendRecords(b, entries)).seal()
}

// MarkerCommits reports whether a transaction marker commits or aborts. Any other batch is ErrInvalid.
func (b Batch) MarkerCommits() (bool, error) {
	kind := -1
	if b.IsControl() {
		err := b.Each(func(r Record) bool {
			if len(r.Key) >= markerKeySize {
				kind = int(be.Uint16(r.Key[2:]))
			}
			return false
		})
		if err != nil {
			return false, err
		}
	}
	if kind != abortMarker && kind != commitMarker {
		return false, fmt.Errorf("%w: offset %d is not a transaction marker", ErrInvalid, b.BaseOffset())
	}
	return kind == commitMarker, nil
}

func newHeader(codec Codec, producer Producer, entries []Entry) Batch {
	attributes := uint16(codec)
	if producer.Transactional {
		attributes |= transactionalFlag
	}
	maxTimestamp := int64(noTimestamp)
	for _, e := range entries {
		maxTimestamp = max(maxTimestamp, e.Timestamp)
	}
	b := make(Batch, HeaderSize)
	b.Assign(0, -1)
	b[magicAt] = magic
	be.PutUint16(b[attributesAt:], attributes)
	be.PutUint32(b[lastOffsetDeltaAt:], uint32(len(entries)-1))
	be.PutUint64(b[baseTimestampAt:], uint64(entries[0].Timestamp))
	be.PutUint64(b[maxTimestampAt:], uint64(maxTimestamp))
	be.PutUint64(b[producerIDAt:], uint64(producer.ID))
	be.PutUint16(b[producerEpochAt:], uint16(producer.Epoch))
	be.PutUint32(b[baseSequenceAt:], uint32(producer.Sequence))
	be.PutUint32(b[countAt:], uint32(len(entries)))
	return b
}

func appendRecords(dst []byte, entries []Entry) []byte {
	var body []byte
	for i, e := range entries {
		body = append(body[:0], 0) // Attributes.
		body = binary.AppendVarint(body, e.Timestamp-entries[0].Timestamp)
		body = binary.AppendVarint(body, int64(i))
		body = appendNullable(appendNullable(body, e.Key), e.Value)
		body = binary.AppendVarint(body, int64(len(e.Headers)))
		for _, h := range e.Headers {
			body = append(binary.AppendVarint(body, int64(len(h.Key))), h.Key...)
			body = appendNullable(body, h.Value)
		}
		dst = appendNullable(dst, body)
	}
	return dst
}

func appendNullable(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}
