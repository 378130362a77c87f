package record

import (
	"fmt"
	"math"
)

// maxImportedOffset leaves a log that begins there more offsets than it can ever use.
const maxImportedOffset = math.MaxInt64 / 2

// ValidateImported checks that data is whole batches of another cluster's log, in order, whose offsets lie from base up
// to end. It returns their highest leader epoch, or -1. Unlike Validate, it reads no records and changes nothing:
// whatever rules the batches had to meet, that cluster has applied.
func ValidateImported(data []byte, base, end int64) (leaderEpoch int32, err error) {
	if base < 0 || end < base || end > maxImportedOffset {
		return 0, fmt.Errorf("%w: no log has the offsets from %d up to %d", ErrInvalid, base, end)
	}
	for leaderEpoch = -1; len(data) > 0; {
		if len(data) > magicAt && data[magicAt] < magic {
			return 0, fmt.Errorf("%w: offset %d has record format v%d, and only v2 is stored",
				ErrInvalid, Batch(data).BaseOffset(), data[magicAt])
		}
		var b Batch
		if b, data, err = Next(data); err != nil {
			return 0, err
		}
		if err := b.validateImported(base, end); err != nil {
			return 0, fmt.Errorf("the batch at offset %d: %w", b.BaseOffset(), err)
		}
		base, leaderEpoch = b.EndOffset(), max(leaderEpoch, b.LeaderEpoch())
	}
	return leaderEpoch, nil
}

func (b Batch) validateImported(base, end int64) error {
	if err := b.Verify(); err != nil {
		return err
	}
	switch offsets := int64(b.lastOffsetDelta()) + 1; {
	case offsets < 1 || offsets > math.MaxInt32 || b.Count() < 0 || int64(b.Count()) > offsets:
		return fmt.Errorf("%w: %d records for %d offsets", ErrInvalid, b.Count(), offsets)
	case b.BaseOffset() < base || b.BaseOffset() > end-offsets:
		return fmt.Errorf("%w: it does not lie within the offsets from %d up to %d", ErrInvalid, base, end)
	case b.Codec() > Zstd:
		return fmt.Errorf("%w: %d", ErrCodec, b.Codec())
	case b.IsControl() && (offsets > 1 || b.Codec() != None):
		return fmt.Errorf("%w: a control batch is one record, not compressed", ErrInvalid)
	case b.IsTransactional() && b.ProducerID() < 0:
		return fmt.Errorf("%w: transactional without a producer id", ErrInvalid)
	}
	return nil
}

// Empty returns a batch that covers one offset and holds no record, as Kafka's compaction leaves some. It has no leader
// epoch and no timestamp.
func Empty(offset int64) Batch {
	b := newHeader(None, Anonymous(), []Entry{{Timestamp: noTimestamp}})
	be.PutUint32(b[countAt:], 0)
	b.Assign(offset, -1)
	return b.seal()
}

// IsMarker reports whether the batch commits or aborts a transaction. Every control batch that Varve writes does, but
// Kafka's compaction may leave one with no record.
func (b Batch) IsMarker() bool {
	if !b.IsControl() || b.ProducerID() < 0 {
		return false
	}
	_, err := b.MarkerCommits()
	return err == nil
}

// Marker is Header for a transaction marker. The result can also say whether it commits. Its length field has the
// outline's size, which may not be its own: Kafka's compaction makes a marker longer.
func (o Outline) Marker(commit bool) Batch {
	b := Marker(o.ID, o.Epoch, commit, o.MaxTimestamp)
	be.PutUint32(b[lengthAt:], uint32(o.Size-lengthEnd))
	return b
}
