package importer

import (
	"encoding/binary"
	"hash/maphash"

	"github.com/varvelog/varve/base/record"
)

// seed makes hashes comparable within one process, and keeps anyone from preparing records whose hashes collide.
var seed = maphash.MakeSeed()

// digest stands for a record. Two batches cannot be read at the same time, so they are compared by their digests.
type digest struct {
	offset int64
	// all is a hash of the timestamp, key, value and headers, and key one of the key alone.
	all, key          uint64
	hasKey, tombstone bool
}

// digestsOf returns the digests of a batch's records. The batch may be nil.
func digestsOf(batch record.Batch) (digests []digest, err error) {
	if batch == nil || batch.Count() == 0 {
		return nil, nil
	}
	if err := batch.Verify(); err != nil {
		return nil, err
	}
	var h maphash.Hash
	h.SetSeed(seed)
	var scratch [8]byte
	number := func(n int64) { _, _ = h.Write(binary.BigEndian.AppendUint64(scratch[:0], uint64(n))) }
	field := func(b []byte) {
		if b == nil {
			number(-1)
			return
		}
		number(int64(len(b)))
		_, _ = h.Write(b)
	}
	err = batch.Each(func(r record.Record) bool {
		h.Reset()
		number(r.Timestamp)
		field(r.Key)
		field(r.Value)
		for name, value := range r.EachHeader {
			field(name)
			field(value)
		}
		digests = append(digests, digest{
			offset: r.Offset, all: h.Sum64(), key: maphash.Bytes(seed, r.Key),
			hasKey: r.Key != nil, tombstone: r.Value == nil,
		})
		return true
	})
	return digests, err
}

// batchDifference is how two batches at the same place differ.
type batchDifference struct {
	// changed is the first offset at which both have a record, and not the same one, or -1.
	changed int64
	// ours has the digests of all of our batch.
	ours                 []digest
	onlyTheirs, onlyOurs []digest
}

// compareBatches compares two batches, of which either may be nil. Compaction takes records out of a batch, and keeps
// its offsets and its producer.
func compareBatches(theirs, ours record.Batch) (d batchDifference, err error) {
	left, err := digestsOf(theirs)
	if err != nil {
		return d, atSource(err)
	}
	right, err := digestsOf(ours)
	if err != nil {
		return d, atVarve(err)
	}
	d = batchDifference{changed: -1, ours: right}
	if len(left) > 0 && len(right) > 0 && !sameOrigin(theirs, ours) {
		d.changed = max(theirs.BaseOffset(), ours.BaseOffset())
		return d, nil
	}
	for len(left) > 0 || len(right) > 0 {
		switch {
		case len(right) == 0 || len(left) > 0 && left[0].offset < right[0].offset:
			d.onlyTheirs, left = append(d.onlyTheirs, left[0]), left[1:]
		case len(left) == 0 || right[0].offset < left[0].offset:
			d.onlyOurs, right = append(d.onlyOurs, right[0]), right[1:]
		case left[0] != right[0]:
			d.changed = left[0].offset
			return d, nil
		default:
			left, right = left[1:], right[1:]
		}
	}
	return d, nil
}

func sameOrigin(a, b record.Batch) bool {
	return a.BaseOffset() == b.BaseOffset() && a.EndOffset() == b.EndOffset() && a.ProducerID() == b.ProducerID() &&
		a.IsTransactional() == b.IsTransactional() && a.IsControl() == b.IsControl()
}
