package bench

import (
	"encoding/binary"
	"hash/crc32"
)

// A value is random bytes and then a stamp, so that any later run can check it. The stamp is, in little-endian order:
//
//	producer 8 | sequence 8 | due 8 | partition 4 | magic 4 | CRC-32C of all before it 4
//
// The checksum of the random bytes is computed once, and only extended for each record.
const (
	stampBytes = 36
	magic      = 0xb3_76_72_76
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// stamp says where a record belongs.
type stamp struct {
	producer uint64 // random, so that runs can share a topic
	sequence int64  // from 0, for each producer and partition
	due      int64  // nanoseconds after the start of its run
	// partition is in the stamp because a record in the wrong partition could still be in sequence.
	partition int32
}

func noiseChecksum(value []byte) uint32 {
	return crc32.Checksum(value[:len(value)-stampBytes], castagnoli)
}

// put writes the stamp at the end of value, whose noiseChecksum is given.
func (s stamp) put(value []byte, noise uint32) {
	tail := value[len(value)-stampBytes:]
	binary.LittleEndian.PutUint64(tail, s.producer)
	binary.LittleEndian.PutUint64(tail[8:], uint64(s.sequence))
	binary.LittleEndian.PutUint64(tail[16:], uint64(s.due))
	binary.LittleEndian.PutUint32(tail[24:], uint32(s.partition))
	binary.LittleEndian.PutUint32(tail[28:], magic)
	binary.LittleEndian.PutUint32(tail[32:], crc32.Update(noise, castagnoli, tail[:32]))
}

// readStamp reports whether value has a stamp, and whether its checksum holds.
func readStamp(value []byte) (s stamp, stamped, intact bool) {
	if len(value) < stampBytes {
		return s, false, false
	}
	tail := value[len(value)-stampBytes:]
	if binary.LittleEndian.Uint32(tail[28:]) != magic {
		return s, false, false
	}
	return stamp{
		producer:  binary.LittleEndian.Uint64(tail),
		sequence:  int64(binary.LittleEndian.Uint64(tail[8:])),
		due:       int64(binary.LittleEndian.Uint64(tail[16:])),
		partition: int32(binary.LittleEndian.Uint32(tail[24:])),
	}, true, binary.LittleEndian.Uint32(tail[32:]) == crc32.Checksum(value[:len(value)-4], castagnoli)
}
