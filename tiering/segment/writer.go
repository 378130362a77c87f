package segment

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
)

// Writer stores segments in the bucket under the keys of one session.
type Writer struct {
	Bucket bucket.Bucket
	Keys   *Keys
}

// Write uploads a data object and then its index object, so that whoever finds an index can count on its data. The
// indexes describe the segments in data, in order. One segment gets an object of its own, and several make a pack.
//
// Write returns a row for each index, and the caller fills in its Partition. It returns the object even with an error,
// because a PUT that has failed may still have left something to delete.
func (w Writer) Write(ctx context.Context, data bucket.Body, indexes ...*Index) (model.Object, []model.Segment, error) {
	var key string
	if len(indexes) == 1 {
		key = w.Keys.Segment(indexes[0].Header)
	} else {
		key = w.Keys.Pack(time.Now(), indexes...)
	}
	var encoded []byte
	rows := make([]model.Segment, len(indexes))
	for i, x := range indexes {
		position := len(encoded)
		encoded = x.AppendTo(encoded)
		rows[i] = x.row(key, position, len(encoded))
	}
	object := model.Object{Key: key, IndexKey: IndexKey(key), Size: data.Size}
	if err := w.Bucket.Put(ctx, object.Key, data); err != nil {
		return object, nil, err
	}
	return object, rows, w.Bucket.Put(ctx, object.IndexKey, bucket.BytesBody(encoded))
}

// FirstTimestamp returns the time that retention counts from for a batch's first record. A record that has none is as
// old as its checkpoint.
func FirstTimestamp(batch record.Batch, writtenAt int64) int64 {
	if first := batch.FirstTimestamp(); first >= 0 {
		return first
	}
	return writtenAt
}

// Builder makes a new segment out of the batches of existing ones. It writes them to a buffer or a spool, and keeps the
// index that Write needs.
type Builder struct {
	// Index is complete once Finish has returned.
	Index *Index
	data  io.Writer
	// unmarked has the offsets of the abort markers that have not been added.
	unmarked map[int64]bool
}

// NewBuilder starts a segment at h.Base at the start of its data object. aborts are those of the segments that
// its batches come from, and open are the transactions that are open at its end.
func NewBuilder(data io.Writer, h Header, aborts []model.Abort, open []OpenTransaction) *Builder {
	h.Position = 0
	b := &Builder{Index: NewIndex(h), data: data, unmarked: map[int64]bool{}}
	b.Index.Aborts, b.Index.Open = slices.Clone(aborts), open
	for _, a := range aborts {
		b.unmarked[a.MarkerOffset] = true
	}
	return b
}

// StartAt puts the segment at a position in its data object, behind others. It must be called before Add.
func (b *Builder) StartAt(position int64) { b.Index.Position = position }

// Add appends a verified batch. Batches must come in the order of their offsets.
func (b *Builder) Add(batch record.Batch) error {
	if batch.IsControl() {
		delete(b.unmarked, batch.BaseOffset())
	}
	b.Index.Extend(batch.EndOffset(), int64(len(batch)), batch.MaxTimestamp())
	_, err := b.data.Write(batch)
	return err
}

// Finish makes the segment reach to end, even if its last batches were left out. If records were removed, it raises the
// generation. It drops each abort whose marker was not added, since that would hide the producer's later records, and
// returns the offsets of those markers. A stored index lists only the aborts whose markers are in its own segment, so
// an abort is dropped only if the caller has left its marker out.
func (b *Builder) Finish(end int64, removedRecords bool) (droppedAborts []int64) {
	x := b.Index
	if x.End < end {
		x.Extend(end, 0, -1)
	}
	if removedRecords {
		x.Generation++
	}
	x.Aborts = slices.DeleteFunc(x.Aborts, func(a model.Abort) bool { return b.unmarked[a.MarkerOffset] })
	return slices.Sorted(maps.Keys(b.unmarked))
}
