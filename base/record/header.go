package record

import "hash/crc32"

// Outline is what a log needs to know of a data batch whose bytes are elsewhere.
type Outline struct {
	Producer
	// Size counts the bytes of the whole batch, and Offsets the offsets that it covers.
	Size, Offsets int32
	MaxTimestamp  int64
}

// Outline returns the outline of a batch, or of its header.
func (b Batch) Outline() Outline {
	return Outline{
		Producer:     Producer{b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), b.IsTransactional()},
		Size:         int32(b.Size()),
		Offsets:      b.lastOffsetDelta() + 1,
		MaxTimestamp: b.MaxTimestamp(),
	}
}

// Header returns the header of a batch with that outline, at offset 0. It has no records and no valid CRC, so only the
// fields of the outline may be read from it.
func (o Outline) Header() Batch {
	b := newHeader(None, o.Producer, []Entry{{}})
	be.PutUint32(b[lengthAt:], uint32(o.Size-lengthEnd))
	be.PutUint32(b[lastOffsetDeltaAt:], uint32(o.Offsets-1))
	be.PutUint64(b[maxTimestampAt:], uint64(o.MaxTimestamp))
	return b
}

// HeaderWithCRC is Header for a batch that a client has produced, which has a record at each offset. Its count and its
// CRC may be read too.
func (o Outline) HeaderWithCRC(crc uint32) Batch {
	b := o.Header()
	be.PutUint32(b[countAt:], uint32(o.Offsets))
	be.PutUint32(b[crcAt:], crc)
	return b
}

// CRC returns the CRC that the header declares.
func (b Batch) CRC() uint32 { return be.Uint32(b[crcAt:]) }

// Size returns the bytes of the whole batch, as its header declares them.
func (b Batch) Size() int64 { return declaredSize(b) }

// ChecksumOfCRCs returns the CRC-32C of the batches' own CRCs, in order. It tells these batches from any others of the
// same sizes, wherever in a log they are placed.
func ChecksumOfCRCs(batches []Batch) (checksum uint32) {
	for _, b := range batches {
		checksum = crc32.Update(checksum, castagnoli, b[crcAt:attributesAt])
	}
	return checksum
}
