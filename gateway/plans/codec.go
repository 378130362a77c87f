package plans

import (
	"encoding/binary"
	"math"

	"github.com/varvelog/varve/tiering/hot"
)

// encoder writes one message. Its numbers are zigzag varints.
type encoder struct {
	data []byte
	// objects has the number of each object that the message has named, from 1.
	objects map[string]int64
}

func newEncoder(buffer []byte, kind Kind) *encoder {
	return &encoder{data: append(buffer, byte(kind), 0, 0, 0, 0)}
}

func (e *encoder) put(numbers ...int64) {
	for _, n := range numbers {
		e.data = binary.AppendVarint(e.data, n)
	}
}

// flags returns the number that holds two flags.
func flags(first, second bool) (bits int64) {
	if first {
		bits |= 1
	}
	if second {
		bits |= 2
	}
	return bits
}

// object writes an object's number, or 0 for nil. Its key and size follow the first time.
func (e *encoder) object(o *hot.Object) {
	if o == nil {
		e.put(0)
		return
	}
	if number, named := e.objects[o.Key]; named {
		e.put(number)
		return
	}
	if e.objects == nil {
		e.objects = map[string]int64{}
	}
	number := int64(len(e.objects) + 1)
	e.objects[o.Key] = number
	e.put(number, o.Size, int64(len(o.Key)))
	e.data = append(e.data, o.Key...)
}

func (e *encoder) finish() []byte {
	binary.BigEndian.PutUint32(e.data[1:], uint32(len(e.data)-headerBytes))
	return e.data
}

// decoder reads the body of one message. After a field that is missing or out of range, damaged stays set.
type decoder struct {
	rest    []byte
	objects []*hot.Object
	damaged bool
}

func (d *decoder) next(lowest, highest int64) int64 {
	value, n := binary.Varint(d.rest)
	if d.damaged = d.damaged || n <= 0 || value < lowest || value > highest; d.damaged {
		return lowest
	}
	d.rest = d.rest[n:]
	return value
}

func (d *decoder) int32() int32 { return int32(d.next(math.MinInt32, math.MaxInt32)) }

// count reads the length of a list.
func (d *decoder) count() int64 { return d.next(0, int64(len(d.rest))) }

// offsetFrom reads an offset that is written as its distance from another.
func (d *decoder) offsetFrom(other int64) int64 {
	other = max(other, 0)
	return other + d.next(-other, math.MaxInt64-other)
}

func (d *decoder) flags() (first, second bool) {
	bits := d.next(0, 3)
	return bits&1 != 0, bits&2 != 0
}

func (d *decoder) bytes(n int64) (data []byte) {
	if d.damaged = d.damaged || n > int64(len(d.rest)); !d.damaged {
		data, d.rest = d.rest[:n:n], d.rest[n:]
	}
	return data
}

func (d *decoder) object() *hot.Object {
	number := int(d.next(0, int64(len(d.objects)+1)))
	if number == 0 {
		return nil
	}
	if number > len(d.objects) {
		size := d.next(0, maxObjectBytes)
		d.objects = append(d.objects, &hot.Object{Size: size, Key: string(d.bytes(d.next(1, maxKeyBytes)))})
	}
	return d.objects[number-1]
}

func (d *decoder) finish() error {
	if d.damaged || len(d.rest) > 0 {
		return ErrMalformed
	}
	return nil
}
