package keys

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"unsafe"

	"github.com/varvelog/varve/base/testkit/seeds"
)

func TestKeyMapAgreesWithAMapUntilItsBudgetIsSpent(t *testing.T) { seeds.Run(t, 1, fillKeyMap) }

func fillKeyMap(t *testing.T, seed uint64) {
	const budget = 1 << 20
	m, last, random := newKeyMap(budget), map[string]int64{}, rand.New(rand.NewPCG(seed+1, 2))
	for offset := int64(1 << 40); ; offset++ {
		key := strconv.Itoa(random.IntN(100_000))
		if !m.put([]byte(key), offset) {
			break
		}
		last[key] = offset
	}
	var size uintptr
	for _, shard := range m.shards {
		size += uintptr(len(shard.slots)) * unsafe.Sizeof(slot{})
	}
	if size > budget || len(last) < budget/slotBytes/2 {
		t.Errorf("%d keys took %d bytes of %d", len(last), size, budget)
	}
	for i := range 100_000 {
		key := strconv.Itoa(i)
		offset, known := last[key]
		if m.superseded([]byte(key), offset-1) != known || m.superseded([]byte(key), offset) {
			t.Fatalf("key %s is not at offset %d", key, offset)
		}
	}
}

func TestKeyMapComparesEveryBitOfADigest(t *testing.T) {
	shard := keyShard{slots: make([]slot, minSlots)}
	*shard.find(digest{}) = slot{after: 1}
	for bit := range 128 {
		var other digest
		if other[bit/32] = 1 << (bit % 32); shard.find(other).after != 0 {
			t.Errorf("digests that differ in bit %d share a slot", bit)
		}
	}
}

func TestKeyMapEndsBeforeItsOffsetsWrap(t *testing.T) {
	m := newKeyMap(1 << 20)
	if !m.put([]byte("a"), 5) || !m.put([]byte("a"), 4+math.MaxUint32) || m.put([]byte("a"), 5+math.MaxUint32) {
		t.Error("the map does not end at 2^32-1 offsets")
	}
}
