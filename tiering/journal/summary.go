package journal

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
)

// A summary describes one range of a journal row, as a list of pointers. docs/format/journal.md has its layout.

// inlineSource is the source of a pointer into the row's own data. Source n is the row's nth object, counting from 1.
const inlineSource = 0

// pointer says where the bytes of some batches are. The batches are adjacent both there and in the log, and have one
// leader epoch. There may be a gap in the offsets before a pointer, or after a range's last one.
type pointer struct {
	source   int
	position int64
	// checksum is record.ChecksumOfCRCs of the batches.
	checksum uint32
	// batches have their offsets. Those that come from decodeSummary are only headers, unless they are markers.
	batches []record.Batch
	// object is the one that source stands for, or nil. decodeSummary does not set it.
	object *hot.Object
	// portion is set in a flush if the batches are only headers, and says where to fetch them.
	portion *Portion
}

// These are the kinds of batch in a summary.
const (
	plainBatch = iota
	idempotentBatch
	transactionalBatch
	abortMarker
	commitMarker
)

var errBadSummary = errors.New("its summary is damaged")

// encodeSummary returns the summary of a range that begins at base.
func encodeSummary(base int64, pointers []pointer) []byte {
	var data []byte
	put := func(numbers ...int64) {
		for _, n := range numbers {
			data = binary.AppendVarint(data, n)
		}
	}
	var timestamp int64
	for _, p := range pointers {
		first := p.batches[0]
		put(first.BaseOffset()-base, int64(first.LeaderEpoch()), int64(p.source), p.position, int64(p.checksum),
			int64(len(p.batches)))
		for _, batch := range p.batches {
			o, kind := batch.Outline(), kindOf(batch)
			put(kind, int64(o.Size), int64(o.Offsets), o.MaxTimestamp-timestamp)
			if kind != plainBatch {
				put(o.ID, int64(o.Epoch), int64(o.Sequence))
			}
			base, timestamp = batch.EndOffset(), o.MaxTimestamp
		}
	}
	return data
}

func kindOf(batch record.Batch) int64 {
	switch {
	case batch.ProducerID() < 0, batch.Count() == 0, batch.IsControl() && !batch.IsMarker():
		// Only an import brings the last two, and they mean nothing to any producer's state.
		return plainBatch
	case batch.IsControl():
		// This cannot fail, since it is a marker.
		if commits, _ := batch.MarkerCommits(); commits {
			return commitMarker
		}
		return abortMarker
	case batch.IsTransactional():
		return transactionalBatch
	default:
		return idempotentBatch
	}
}

// summaryDecoder reads the numbers of a summary. After one that is missing or out of range, damaged stays set.
type summaryDecoder struct {
	rest    []byte
	damaged bool
	// offset is the end of the last batch, and timestamp its largest timestamp.
	offset, timestamp int64
}

func (d *summaryDecoder) next(lowest, highest int64) int64 {
	value, n := binary.Varint(d.rest)
	if d.damaged = d.damaged || n <= 0 || value < lowest || value > highest; d.damaged {
		return lowest
	}
	d.rest = d.rest[n:]
	return value
}

// decodeSummary returns the pointers of a range, in a row that has that many objects.
func decodeSummary(r model.Range, objects int) ([]pointer, error) {
	d := summaryDecoder{rest: r.Summary, offset: r.Base, damaged: r.Base < 0 || r.End <= r.Base}
	var pointers []pointer
	var size int64
	for len(d.rest) > 0 && !d.damaged {
		d.offset += d.next(0, r.End-d.offset)
		epoch := int32(d.next(math.MinInt32, math.MaxInt32))
		p := pointer{source: int(d.next(0, int64(objects))), position: d.next(0, math.MaxInt32)}
		p.checksum = uint32(d.next(0, math.MaxUint32))
		for count := d.next(1, math.MaxInt32); count > 0 && !d.damaged; count-- {
			batch := d.batch(r.End)
			batch.Assign(d.offset, epoch)
			p.batches, d.offset, size = append(p.batches, batch), batch.EndOffset(), size+batch.Size()
		}
		pointers = append(pointers, p)
	}
	if d.damaged || size != int64(r.Size) {
		return nil, errBadSummary
	}
	return pointers, nil
}

// batch reads the next batch, which must not reach beyond end.
func (d *summaryDecoder) batch(end int64) record.Batch {
	kind := d.next(plainBatch, commitMarker)
	o := record.Outline{Producer: record.Anonymous(), Size: int32(d.next(record.HeaderSize, math.MaxInt32))}
	o.Offsets = int32(d.next(1, min(end-d.offset, math.MaxInt32)))
	d.timestamp += d.next(math.MinInt64, math.MaxInt64)
	o.MaxTimestamp = d.timestamp
	if kind != plainBatch {
		o.ID, o.Epoch = d.next(0, math.MaxInt64), int16(d.next(math.MinInt16, math.MaxInt16))
		o.Sequence, o.Transactional = int32(d.next(math.MinInt32, math.MaxInt32)), kind == transactionalBatch
	}
	if kind == abortMarker || kind == commitMarker {
		return o.Marker(kind == commitMarker)
	}
	return o.Header()
}
