// Package record reads, checks and writes Kafka's v2 record batches, which Varve
// stores byte for byte.
//
// A batch is a big-endian header followed by its records, compressed as a whole:
//
//	 0 base offset      int64   outside the CRC
//	 8 length           int32   of everything after this field
//	12 leader epoch     int32   outside the CRC
//	16 magic            int8    2
//	17 CRC-32C          uint32  of everything after this field
//	21 attributes       int16   codec (3 bits), log-append time, transactional, control
//	23 last offset delta int32
//	27 base timestamp   int64
//	35 max timestamp    int64
//	43 producer id      int64
//	51 producer epoch   int16
//	53 base sequence    int32
//	57 record count     int32
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"math"
)

// HeaderSize is the number of bytes before a batch's first record.
const HeaderSize = 61

const (
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57

	lengthEnd   = lengthAt + 4
	magic       = 2
	noTimestamp = -1

	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
)

// Every error of this package wraps one of these.
var (
	// ErrCorrupt means that bytes were damaged in transit or at rest.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrTooLarge means that a batch is over a size limit, as sent or decompressed.
	ErrTooLarge = errors.New("record batch too large")
	// ErrInvalid means that a batch arrived as it was written, and was written wrongly.
	ErrInvalid = errors.New("invalid record batch")
	// ErrNotOneBatch is the ErrInvalid of produced bytes that are not exactly one v2 batch.
	ErrNotOneBatch = fmt.Errorf("%w", ErrInvalid)
	// ErrTimestamp means that a timestamp is not one that the topic takes.
	ErrTimestamp = errors.New("invalid record timestamp")
	// ErrCodec means that a batch names a codec that Kafka does not define.
	ErrCodec = errors.New("unknown compression codec")
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Batch is a view of exactly one whole batch. It shares its bytes with its source.
type Batch []byte

// BaseOffset returns the first offset that the batch covers.
func (b Batch) BaseOffset() int64 { return b.int64At(0) }

// EndOffset returns the offset after the last one that the batch covers.
func (b Batch) EndOffset() int64 { return b.BaseOffset() + int64(b.lastOffsetDelta()) + 1 }

// LeaderEpoch returns the epoch of the leader that appended the batch.
func (b Batch) LeaderEpoch() int32 { return b.int32At(leaderEpochAt) }

// Codec returns how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// IsTransactional reports whether the batch belongs to a transaction.
func (b Batch) IsTransactional() bool { return b.attributes()&transactionalFlag != 0 }

// IsControl reports whether the batch holds a marker instead of data.
func (b Batch) IsControl() bool { return b.attributes()&controlFlag != 0 }

// IsLogAppendTime reports whether MaxTimestamp is the time of every record.
func (b Batch) IsLogAppendTime() bool { return b.attributes()&logAppendTimeFlag != 0 }

// FirstTimestamp returns the time that the header gives for the first record, or -1. If records have been removed from
// the batch, it may be that of one which is gone.
func (b Batch) FirstTimestamp() int64 {
	if b.IsLogAppendTime() {
		return b.MaxTimestamp()
	}
	return b.int64At(baseTimestampAt)
}

// MaxTimestamp returns the latest record time in epoch milliseconds, or -1.
func (b Batch) MaxTimestamp() int64 { return b.int64At(maxTimestampAt) }

// ProducerID returns the id of an idempotent producer, or -1.
func (b Batch) ProducerID() int64 { return b.int64At(producerIDAt) }

// ProducerEpoch returns the epoch of an idempotent producer, or -1.
func (b Batch) ProducerEpoch() int16 { return int16(be.Uint16(b[producerEpochAt:])) }

// BaseSequence returns the sequence number of the first record, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(baseSequenceAt) }

// LastSequence returns the sequence number of the last record, or -1. After 2^31-1 comes 0.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return (b.BaseSequence() + b.lastOffsetDelta()) & math.MaxInt32
}

// Count returns the number of records, which compaction can leave below the number of offsets.
func (b Batch) Count() int32 { return b.int32At(countAt) }

// Assign places the batch in a log. Both fields lie outside the CRC.
func (b Batch) Assign(baseOffset int64, leaderEpoch int32) {
	be.PutUint64(b, uint64(baseOffset))
	be.PutUint32(b[leaderEpochAt:], uint32(leaderEpoch))
}

// Verify checks the magic byte and the CRC.
func (b Batch) Verify() error {
	if len(b) < HeaderSize {
		return fmt.Errorf("%w: %d bytes are too few for a header", ErrCorrupt, len(b))
	}
	if b[magicAt] != magic {
		return fmt.Errorf("%w: magic byte is %d, not %d", ErrCorrupt, b[magicAt], magic)
	}
	if stored, actual := be.Uint32(b[crcAt:]), b.checksum(); stored != actual {
		return fmt.Errorf("%w: header has CRC %08x, contents have %08x", ErrCorrupt, stored, actual)
	}
	return nil
}

// Next splits the first batch off data by its length field. It does not check the CRC.
func Next(data []byte) (b Batch, rest []byte, err error) {
	if len(data) < HeaderSize {
		return nil, data, fmt.Errorf("%w: %d bytes are too few for a header", ErrCorrupt, len(data))
	}
	size := declaredSize(data)
	if size < HeaderSize || size > int64(len(data)) {
		return nil, data, fmt.Errorf("%w: declares %d bytes where %d remain", ErrCorrupt, size, len(data))
	}
	if data[magicAt] != magic {
		return nil, data, fmt.Errorf("%w: magic byte is %d, not %d", ErrCorrupt, data[magicAt], magic)
	}
	return Batch(data[:size:size]), data[size:], nil
}

// Batches yields the batches of data, which must have passed VerifyRun.
func Batches(data []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for b, rest, err := Next(data); err == nil && yield(b); {
			b, rest, err = Next(rest)
		}
	}
}

// VerifyRun checks that data is whole batches with good CRCs, whose offsets ascend within [base, end). If dense, they
// must cover that range without a hole.
func VerifyRun(data []byte, base, end int64, dense bool) error {
	next := base
	for rest := data; len(rest) > 0; {
		position := len(data) - len(rest)
		b, after, err := Next(rest)
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return fmt.Errorf("byte %d, expecting offset %d: %w", position, next, err)
		}
		from, to := b.BaseOffset(), b.EndOffset()
		if from < next || to <= from || to > end || (dense && from != next) {
			return fmt.Errorf("byte %d: %w: holds offsets [%d, %d) where [%d, %d) remain",
				position, ErrCorrupt, from, to, next, end)
		}
		next, rest = to, after
	}
	if dense && next != end {
		return fmt.Errorf("%w: batches end at offset %d, not %d", ErrCorrupt, next, end)
	}
	return nil
}

func declaredSize(data []byte) int64 { return lengthEnd + int64(Batch(data).int32At(lengthAt)) }

func (b Batch) int32At(at int) int32   { return int32(be.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64   { return int64(be.Uint64(b[at:])) }
func (b Batch) attributes() uint16     { return be.Uint16(b[attributesAt:]) }
func (b Batch) lastOffsetDelta() int32 { return b.int32At(lastOffsetDeltaAt) }
func (b Batch) checksum() uint32       { return crc32.Checksum(b[attributesAt:], castagnoli) }

// seal writes the length and the CRC, which depend on everything else.
func (b Batch) seal() Batch {
	be.PutUint32(b[lengthAt:], uint32(len(b)-lengthEnd))
	be.PutUint32(b[crcAt:], b.checksum())
	return b
}
