package record

import (
	"errors"
	"math"
	"slices"
	"testing"
)

func TestValidateImported(t *testing.T) {
	edited := func(offset int64, edit func(Batch)) Batch {
		b, err := Build(None, Anonymous(), Entry{Value: []byte("a")}, Entry{Value: []byte("b")})
		if err != nil {
			t.Fatal(err)
		}
		b.Assign(offset, int32(offset%100))
		edit(b)
		return b.seal()
	}
	at := func(offset int64) Batch { return edited(offset, func(Batch) {}) }
	with32 := func(field int, value int32) Batch {
		return edited(10, func(b Batch) { be.PutUint32(b[field:], uint32(value)) })
	}
	withAttributes := func(attributes uint16) Batch {
		return edited(10, func(b Batch) { be.PutUint16(b[attributesAt:], attributes) })
	}
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"nothing":               {nil, nil},
		"gaps":                  {slices.Concat(at(11), Empty(15), at(18)), nil},
		"below the base":        {at(9), ErrInvalid},
		"beyond the end":        {at(19), ErrInvalid},
		"at the highest offset": {at(math.MaxInt64), ErrInvalid},
		"overlapping":           {slices.Concat(at(10), at(11)), ErrInvalid},
		"cut short":             {slices.Concat(at(10), at(12)[:HeaderSize+1]), ErrCorrupt},
		"a wrong CRC":           {append(at(10)[:len(at(10))-1], 1), ErrCorrupt},
		"an older format":       {edited(10, func(b Batch) { b[magicAt] = 1 })[:magicAt+1], ErrInvalid},
		"no offsets":            {with32(lastOffsetDeltaAt, -1), ErrInvalid},
		"too many records":      {with32(countAt, 3), ErrInvalid},
		"an unknown codec":      {withAttributes(7), ErrCodec},
		"a long control batch":  {withAttributes(controlFlag), ErrInvalid},
		"nobody's transaction":  {withAttributes(transactionalFlag), ErrInvalid},
	} {
		if _, err := ValidateImported(c.data, 10, 20); !errors.Is(err, c.want) {
			t.Errorf("%s: the error is %v, want %v", name, err, c.want)
		}
	}
	if epoch, _ := ValidateImported(slices.Concat(at(11), Empty(15)), 10, 20); epoch != 11 {
		t.Errorf("the highest leader epoch is %d, want 11", epoch)
	}
	for _, span := range [][2]int64{{-1, 0}, {5, 4}, {0, math.MaxInt64}} {
		if _, err := ValidateImported(nil, span[0], span[1]); !errors.Is(err, ErrInvalid) {
			t.Errorf("the offsets %v: the error is %v", span, err)
		}
	}
}
