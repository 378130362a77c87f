package record

import (
	"cmp"
	"fmt"
	"math"
)

// smallestLegacySize is the size of an empty format v0 message. Kafka calls anything shorter corrupt.
const smallestLegacySize = lengthEnd + 14

// Rules are what a topic demands of a produced batch.
type Rules struct {
	// MaxBytes limits the whole batch as sent.
	MaxBytes int
	// MaxDecompressedBytes limits the records of a compressed batch. Zero means the format's 2 GiB.
	MaxDecompressedBytes int
	// RequireKey refuses null keys, as a compacted topic does.
	RequireKey bool
	// LogAppendTime stamps the batch with Now in place of the producer's times.
	LogAppendTime bool
	// Now is the broker's time in epoch milliseconds.
	Now int64
	// MaxBeforeMs and MaxAfterMs limit how far a record's time may lie from Now. math.MaxInt64 means no limit.
	MaxBeforeMs, MaxAfterMs int64
}

// maxCulprits bounds the records that one RuleError names.
const maxCulprits = 100

// RuleError is the refusal of a well-formed batch, some of whose records break the topic's rules.
type RuleError struct {
	error
	// Culprits are the positions in the batch of the first such records.
	Culprits []int32
}

func (e *RuleError) Unwrap() error { return e.error }

// Validate checks that data is one batch that a client may produce, and returns a view of it. It corrects the header's
// max timestamp, timestamp type and CRC in place, and never changes a record. Faults are looked for in Kafka's order,
// so a batch with several gets Kafka's answer.
func Validate(data []byte, rules Rules) (Batch, error) {
	b, err := onlyBatch(data)
	if err != nil {
		return nil, err
	}
	if err := b.validateHeader(rules); err != nil {
		return nil, err
	}
	maxTimestamp, err := b.validateRecords(rules)
	if err != nil {
		return nil, err
	}
	attributes := b.attributes() &^ logAppendTimeFlag
	if rules.LogAppendTime {
		attributes, maxTimestamp = attributes|logAppendTimeFlag, rules.Now
	}
	if attributes != b.attributes() || maxTimestamp != b.MaxTimestamp() {
		be.PutUint16(b[attributesAt:], attributes)
		be.PutUint64(b[maxTimestampAt:], uint64(maxTimestamp))
		b.seal()
	}
	return b, nil
}

func onlyBatch(data []byte) (Batch, error) {
	if len(data) < lengthEnd {
		return nil, fmt.Errorf("%w: no batch in %d bytes", ErrNotOneBatch, len(data))
	}
	size := declaredSize(data)
	switch {
	case size < smallestLegacySize:
		return nil, fmt.Errorf("%w: declares %d bytes", ErrCorrupt, size)
	case len(data) > magicAt && data[magicAt] > magic:
		return nil, fmt.Errorf("%w: magic byte is %d", ErrCorrupt, data[magicAt])
	case size > int64(len(data)):
		return nil, fmt.Errorf("%w: declares %d bytes but has %d", ErrNotOneBatch, size, len(data))
	case data[magicAt] != magic:
		return nil, fmt.Errorf("%w: record format v%d, and only v2 is stored", ErrNotOneBatch, data[magicAt])
	case size < HeaderSize:
		return nil, fmt.Errorf("%w: %d bytes are too few for a header", ErrCorrupt, size)
	case size < int64(len(data)):
		return nil, fmt.Errorf("%w: a partition takes exactly one batch a request", ErrNotOneBatch)
	}
	return Batch(data[:size:size]), nil
}

func (b Batch) validateHeader(rules Rules) error {
	if b.BaseOffset() != 0 {
		return fmt.Errorf("%w: base offset is %d, not 0", ErrInvalid, b.BaseOffset())
	}
	if len(b) > rules.MaxBytes {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, len(b), rules.MaxBytes)
	}
	if err := b.Verify(); err != nil {
		return err
	}
	switch {
	case b.Count() <= 0 || int64(b.Count()) != b.EndOffset():
		return fmt.Errorf("%w: %d records for %d offsets", ErrInvalid, b.Count(), b.EndOffset())
	case b.IsControl():
		return fmt.Errorf("%w: clients may not write control records", ErrInvalid)
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return fmt.Errorf("%w: producer %d sent sequence %d", ErrInvalid, b.ProducerID(), b.BaseSequence())
	case b.ProducerID() < 0 && b.IsTransactional():
		return fmt.Errorf("%w: transactional without a producer id", ErrInvalid)
	case b.IsLogAppendTime() && rules.LogAppendTime:
		return fmt.Errorf("%w: clients may not set the log-append time", ErrTimestamp)
	}
	return nil
}

// validateRecords returns the largest timestamp. As in Kafka, a malformed record outranks a bad timestamp, which
// outranks a missing key.
func (b Batch) validateRecords(rules Rules) (maxTimestamp int64, err error) {
	limit := rules.MaxDecompressedBytes
	if limit <= 0 {
		limit = math.MaxInt32
	}
	var s scanner
	if err := s.open(b, limit); err != nil {
		return 0, err
	}
	defer s.close()

	var (
		r                rawRecord
		timeErr, keyErr  error
		culprits         []int32
		baseTimestamp    = b.int64At(baseTimestampAt)
		earliest, latest = rules.window()
	)
	maxTimestamp = noTimestamp
	for i := range int64(b.Count()) {
		if !s.skim(&r) {
			return 0, fmt.Errorf("record %d: %w", i, s.err)
		}
		if r.offsetDelta != i {
			return 0, fmt.Errorf("%w: record %d has offset delta %d", ErrInvalid, i, r.offsetDelta)
		}
		timestamp := baseTimestamp + r.timestampDelta
		maxTimestamp = max(maxTimestamp, timestamp)
		switch {
		case rules.RequireKey && r.key == nil:
			if keyErr == nil {
				keyErr = fmt.Errorf("%w: record %d has no key, which a compacted topic needs", ErrInvalid, i)
			}
		case (timestamp < earliest || timestamp > latest) && timestamp != noTimestamp:
			if timeErr == nil {
				timeErr = fmt.Errorf("%w: record %d has %d, outside [%d, %d]",
					ErrTimestamp, i, timestamp, earliest, latest)
			}
		default:
			continue
		}
		if len(culprits) < maxCulprits {
			culprits = append(culprits, int32(i))
		}
	}
	if err := s.finish(); err != nil {
		return 0, err
	}
	if len(culprits) > 0 {
		return 0, &RuleError{cmp.Or(timeErr, keyErr), culprits}
	}
	return maxTimestamp, nil
}

// window returns the earliest and latest timestamps allowed.
func (r Rules) window() (earliest, latest int64) {
	earliest, latest = math.MinInt64, math.MaxInt64
	if r.LogAppendTime {
		return earliest, latest
	}
	if r.MaxBeforeMs != math.MaxInt64 {
		earliest = r.Now - r.MaxBeforeMs
	}
	if r.MaxAfterMs < math.MaxInt64-r.Now {
		latest = r.Now + r.MaxAfterMs
	}
	return earliest, latest
}
