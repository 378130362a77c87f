// Package recordtest builds record batches for tests.
package recordtest

import (
	"time"

	"github.com/varvelog/varve/base/record"
)

// Spec describes a batch's header. The producer fields are written as -1 unless Idempotent or Transactional is set.
type Spec struct {
	Codec                     record.Codec
	ProducerID                int64
	Epoch                     int16
	Sequence                  int32
	Idempotent, Transactional bool
}

// Item is one record. A nil Key or Value is null.
type Item struct {
	Key, Value []byte
	Timestamp  int64
	Headers    []record.Header
}

// Build returns a batch at offset 0, as a client sends it. It panics without items.
func Build(spec Spec, items ...Item) record.Batch {
	producer := record.Anonymous()
	if spec.Idempotent || spec.Transactional {
		producer = record.Producer{
			ID: spec.ProducerID, Epoch: spec.Epoch, Sequence: spec.Sequence, Transactional: spec.Transactional,
		}
	}
	entries := make([]record.Entry, len(items))
	for i, item := range items {
		entries[i] = record.Entry(item)
	}
	b, err := record.Build(spec.Codec, producer, entries...)
	if err != nil {
		panic(err)
	}
	return b
}

// Values returns an uncompressed batch of records without keys, timed now.
func Values(values ...string) record.Batch {
	now := time.Now().UnixMilli() //nolint:forbidigo // A broker judges these records by the real clock.
	items := make([]Item, len(values))
	for i, value := range values {
		items[i] = Item{Value: []byte(value), Timestamp: now}
	}
	return Build(Spec{}, items...)
}
