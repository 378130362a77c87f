package bench

import (
	"errors"
	"testing"
)

func stamped(s stamp) []byte {
	value := append([]byte("some bytes of noise"), make([]byte, stampBytes)...)
	s.put(value, noiseChecksum(value))
	return value
}

func TestVerifierFollowsASequence(t *testing.T) {
	const ours, theirs = 1, 2
	for name, test := range map[string]struct {
		producer     uint64
		whole        bool
		sequences    []int64
		acknowledged int64
		want         error
	}{
		"all there":                    {ours, false, []int64{0, 1, 2}, 3, nil},
		"first lost":                   {ours, false, []int64{1, 2}, 3, errLost},
		"middle lost":                  {ours, false, []int64{0, 2}, 3, errLost},
		"last lost":                    {ours, false, []int64{0, 1}, 3, errLost},
		"all lost":                     {ours, false, nil, 3, errLost},
		"repeated":                     {ours, false, []int64{0, 1, 1, 2}, 3, errRepeated},
		"swapped":                      {ours, false, []int64{0, 2, 1}, 3, errLost},
		"an older run, partly expired": {theirs, false, []int64{7, 8}, 0, nil},
		"an older run, first lost":     {theirs, true, []int64{7, 8}, 0, errLost},
	} {
		v := verifier{whole: test.whole, ours: map[uint64]bool{ours: true}}
		var got error
		for offset, sequence := range test.sequences {
			value := stamped(stamp{producer: test.producer, sequence: sequence})
			if _, _, got = v.check(int64(offset), value); got != nil {
				break
			}
		}
		if got == nil {
			got = v.finish(test.producer, test.acknowledged)
		}
		if !errors.Is(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestVerifierNoticesEveryFlippedBit(t *testing.T) {
	for bit := range 8 * len(stamped(stamp{})) {
		value := stamped(stamp{producer: 1})
		value[bit/8] ^= 1 << (bit % 8)
		v := verifier{whole: true}
		// A record whose magic is damaged passes as a stranger's, and is then missed.
		if _, _, err := v.check(0, value); !errors.Is(err, errCorrupt) && (err != nil || v.finish(1, 1) == nil) {
			t.Errorf("with bit %d flipped: got %v", bit, err)
		}
	}
}

func TestVerifierNoticesTheWrongPartition(t *testing.T) {
	v := verifier{partition: 3}
	if _, _, err := v.check(0, stamped(stamp{partition: 4})); !errors.Is(err, errCorrupt) {
		t.Errorf("got %v, want %v", err, errCorrupt)
	}
}
