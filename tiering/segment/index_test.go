package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"

	"github.com/varvelog/varve/metadata/model"
)

func exampleIndex() *Index {
	x := NewIndex(
		Header{Topic: model.TopicID{1}, Partition: 2, LeaderEpoch: 3, Base: 1 << 40, Position: 100, WrittenAt: 4},
	)
	for i, size := range []int64{BlockBytes / 2, BlockBytes / 2, 1, 3 * BlockBytes} {
		x.Extend(x.End+10, size, int64(50-i))
	}
	x.Aborts, x.Open = []model.Abort{{ProducerID: 5, FirstOffset: 6, MarkerOffset: 7}}, []OpenTransaction{{8, 9, 10}}
	return x
}

func TestIndexesFollowOneAnotherInAnObject(t *testing.T) {
	want := exampleIndex()
	if len(want.Blocks) != 3 || want.MaxTimestamp() != 50 {
		t.Fatalf("the blocks are %+v", want.Blocks)
	}
	got, rest, err := DecodeIndex(want.AppendTo(want.AppendTo(nil)))
	if err != nil || !reflect.DeepEqual(got, want) || !bytes.Equal(rest, want.AppendTo(nil)) {
		t.Errorf("DecodeIndex = %+v, %d bytes more, %v", got, len(rest), err)
	}
}

func TestAnyDamageToAnIndexIsNoticed(t *testing.T) {
	encoded := exampleIndex().AppendTo(nil)
	for i := range encoded {
		flipped := slices.Clone(encoded)
		flipped[i] ^= 0x80
		for _, damaged := range [][]byte{flipped, encoded[:i]} {
			if _, _, err := DecodeIndex(damaged); !errors.Is(err, ErrBadIndex) || errors.Is(err, ErrNewerIndex) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
}

func FuzzDecodeIndex(f *testing.F) {
	encoded := exampleIndex().AppendTo(nil)
	f.Add(encoded[:len(encoded)-checksumSize])
	f.Fuzz(func(t *testing.T, body []byte) {
		object := binary.BigEndian.AppendUint32(slices.Clone(body), crc32.Checksum(body, Castagnoli))
		if x, rest, err := DecodeIndex(object); err == nil && !bytes.Equal(append(x.AppendTo(nil), rest...), object) {
			t.Fatalf("%+v encodes to other bytes", x)
		}
	})
}
