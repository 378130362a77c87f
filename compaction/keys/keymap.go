package keys

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"math"

	"github.com/varvelog/varve/base/memory"
)

const (
	keyShards = 256
	slotBytes = 20
	minSlots  = 16
	saltBytes = 8
)

// digest stands for a key, so that every key takes the same memory. It is 128 bits of the key's SHA-256, with a random
// salt so that nobody can choose keys that collide.
type digest [4]uint32

type slot struct {
	digest digest
	// after is the offset after the key's last record, less the map's base. It is 0 in an empty slot.
	after uint32
}

// keyMap holds the last offset of each key, within a memory budget. It is a hash table with linear probing, in shards
// that grow one at a time, so that growing never needs much more memory than the keys do.
type keyMap struct {
	shards   [keyShards]keyShard
	maxSlots int
	// base is the first offset that was put, or -1.
	base   int64
	salted []byte
	// bytes is the memory of the slots, for which the heap's limit has been raised.
	bytes int64
}

type keyShard struct {
	slots []slot
	used  int
}

func newKeyMap(budget int64) *keyMap {
	m := &keyMap{maxSlots: max(int(budget/keyShards/slotBytes), 2), base: -1, salted: make([]byte, saltBytes, 256)}
	_, _ = rand.Read(m.salted) // It never fails.
	return m
}

// release takes the map's memory off the heap's limit, once the map is no longer used.
func (m *keyMap) release() { memory.CountBytes(-m.bytes) }

func (m *keyMap) digestOf(key []byte) (*keyShard, digest) {
	m.salted = append(m.salted[:saltBytes], key...)
	sum := sha256.Sum256(m.salted)
	var d digest
	for i := range d {
		d[i] = binary.LittleEndian.Uint32(sum[4*i:])
	}
	return &m.shards[sum[len(sum)-1]], d
}

// find returns the digest's slot, or the empty one where it belongs.
func (s *keyShard) find(d digest) *slot {
	for i := int(uint64(d[0]) * uint64(len(s.slots)) >> 32); ; i++ {
		if i == len(s.slots) {
			i = 0
		}
		if at := &s.slots[i]; at.after == 0 || at.digest == d {
			return at
		}
	}
}

func (s *keyShard) grow(slots int) {
	old := s.slots
	s.slots = make([]slot, slots)
	for _, at := range old {
		if at.after != 0 {
			*s.find(at.digest) = at
		}
	}
}

// put records an offset of a key. Offsets must rise from call to call. It reports false if the map is full, which never
// happens to the first key.
func (m *keyMap) put(key []byte, offset int64) bool {
	if m.base < 0 {
		m.base = offset
	}
	if offset-m.base >= math.MaxUint32 {
		return false
	}
	s, d := m.digestOf(key)
	if s.used >= len(s.slots)*3/4 && len(s.slots) < m.maxSlots {
		slots := min(max(2*len(s.slots), minSlots), m.maxSlots)
		more := int64(slots-len(s.slots)) * slotBytes
		memory.CountBytes(more)
		m.bytes += more
		s.grow(slots)
	}
	at := s.find(d)
	if at.after == 0 {
		if s.used >= len(s.slots)*7/8 {
			return false
		}
		s.used++
	}
	*at = slot{d, uint32(offset-m.base) + 1}
	return true
}

// superseded reports whether the key has a record above offset.
func (m *keyMap) superseded(key []byte, offset int64) bool {
	if m.base < 0 {
		return false
	}
	s, d := m.digestOf(key)
	if s.used == 0 {
		return false
	}
	at := s.find(d)
	return at.after != 0 && m.base+int64(at.after)-1 > offset
}
