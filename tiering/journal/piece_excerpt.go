package journal

import (
	"fmt"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/tiering/hot"
)

// Pointer is a piece of a journal object as a leader describes it to another broker.
type Pointer struct {
	Object *hot.Object
	// The batches take Size bytes of the object from Position on, and hold every offset from Base up to End.
	Position, Size int64
	Base, End      int64
	// Epoch and Checksum are as in hot.Origin.
	Epoch    int32
	Checksum uint32
}

// PointerAt returns the pointer that extents[i] is a part of, which must have an object. It also returns the index of
// the extent after that pointer's last.
func PointerAt(extents []hot.Extent, i int) (_ Pointer, after int) {
	for i > 0 && extents[i].Origin.Continues {
		i--
	}
	o := extents[i].Origin
	p := Pointer{
		Object: o.Object, Position: int64(o.Position), Base: extents[i].Base, Epoch: o.Epoch, Checksum: o.Checksum,
	}
	for after = i; after == i || after < len(extents) && extents[after].Origin.Continues; after++ {
		p.Size, p.End = p.Size+extents[after].Size, extents[after].End
	}
	return p, after
}

// Excerpt copies the batches that hold offsets from base to end out of data, which is the pointer's bytes and is not
// changed. It takes as many as fit in maxBytes, but at least one, and gives them their offsets and leader epoch. It
// checks the headers of all the pointer's batches, and the CRCs of those that it takes. The copy comes from bufpool.
func (p Pointer) Excerpt(data []byte, base, end, maxBytes int64) (excerpt []byte, next int64, err error) {
	var checksum uint32
	var taken span
	first, offset, full := p.Base, p.Base, false
	for position := int64(0); position < int64(len(data)); {
		batch, _, err := record.Next(data[position:])
		if err != nil {
			return nil, 0, fmt.Errorf("byte %d: %w", p.Position+position, err)
		}
		checksum = batch.ExtendChecksumOfCRCs(checksum)
		position += batch.Size()
		after := offset + int64(batch.Outline().Offsets)
		if after <= base {
			taken, first = span{position, position}, after
		} else if full = full || offset >= end || taken.size() > 0 && position-taken.start > maxBytes; !full {
			taken.end, next = position, after
		}
		offset = after
	}
	if checksum != p.Checksum || offset != p.End || taken.size() == 0 {
		return nil, 0, fmt.Errorf("%w: other batches have offsets %d to %d", record.ErrCorrupt, p.Base, p.End)
	}
	excerpt, offset = bufpool.Get(int(taken.size())), first
	copy(excerpt, data[taken.start:])
	for batch := range record.Batches(excerpt) {
		batch.Assign(offset, p.Epoch)
		offset = batch.EndOffset()
	}
	if err := record.VerifyRun(excerpt, first, next, true); err != nil {
		bufpool.Put(excerpt)
		return nil, 0, err
	}
	return excerpt, next, nil
}
