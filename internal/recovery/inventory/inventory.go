// Package inventory finds a log in the bucket with no database. List and Describe find the segments, Cover chooses
// among them, and Piece.Open reads the result.
//
// The segments in a bucket overlap: replaced ones stay for the grace period, and a checkpoint or a rewrite may never
// have been recorded. All of them hold only committed records. A segment counts as soon as its index exists.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// width is how many indexes are read at once.
const width = 64

// Place names a partition.
type Place struct {
	Topic     model.TopicID
	Partition int32
}

// Found is a segment in the bucket.
type Found struct {
	Place
	// Segment is the segment's row. If Index is nil, only its offsets, generation and key are known.
	model.Segment
	// ObjectSize is that of the whole data object.
	ObjectSize int64
	Modified   time.Time
	// Index may lack its blocks, to save memory.
	Index *segment.Index
}

// List returns the data objects under prefix that have an index.
func List(ctx context.Context, b bucket.Bucket, prefix string) ([]bucket.Object, error) {
	return listAfter(ctx, b, prefix, "")
}

func listAfter(ctx context.Context, b bucket.Bucket, prefix, after string) ([]bucket.Object, error) {
	var objects []bucket.Object
	// An index sorts just before its data.
	expected := ""
	for object, err := range b.List(ctx, prefix, after) {
		if err != nil {
			return nil, err
		}
		if data := segment.DataKeyOf(object.Key); data != object.Key {
			expected = data
		} else if object.Key == expected {
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// ListWithPacks returns all the packs, and the objects of single segments under prefix. A rewrite moves records in both
// directions between the two, and a new pack sorts last. So it lists the packs, the others, and then the newer packs.
func ListWithPacks(ctx context.Context, b bucket.Bucket, prefix string) (packs, own []bucket.Object, err error) {
	if packs, err = List(ctx, b, segment.PacksFolder); err != nil {
		return nil, nil, err
	}
	if own, err = List(ctx, b, prefix); err != nil {
		return nil, nil, err
	}
	last := ""
	if len(packs) > 0 {
		last = packs[len(packs)-1].Key
	}
	newer, err := listAfter(ctx, b, segment.PacksFolder, last)
	return append(packs, newer...), own, err
}

// FromKey describes a segment that has an object of its own, without reading its index.
func FromKey(object bucket.Object) (*Found, bool) {
	h, ok := segment.ParseKey(object.Key)
	row := model.Segment{Base: h.Base, End: h.End, Generation: h.Generation, ObjectKey: object.Key}
	return &Found{Place{h.Topic, h.Partition}, row, object.Size, object.Modified, nil}, ok
}

// Unreadable is an object whose segments are unknown, since it or its index is damaged.
type Unreadable struct {
	Object string `json:"object"`
	Detail string `json:"detail"`
}

// Missed is what Describe could not read.
type Missed struct {
	Unreadable []Unreadable
	// Deleted says that an object has been deleted since it was listed. Its records may have moved to a newer one.
	Deleted bool
}

// Describe reads the indexes of objects, and calls each with their segments, in order and with their whole indexes. It
// keeps none of them. If wanted is set, the segments of other partitions are left out; it must be safe for concurrent
// use.
func Describe(
	ctx context.Context, b bucket.Bucket, objects []bucket.Object, wanted func(Place) bool, each func(*Found),
) (missed Missed, err error) {
	read := func(ctx context.Context, o bucket.Object) ([]*Found, error) { return describe(ctx, b, o, wanted) }
	for r := range inflight.Map(ctx, width, slices.Values(objects), read) {
		for _, f := range r.Out {
			each(f)
		}
		switch {
		case r.Err == nil:
		case errors.Is(r.Err, bucket.ErrNotFound):
			missed.Deleted = true
		case segment.IsDamage(r.Err):
			missed.Unreadable = append(missed.Unreadable, Unreadable{r.In.Key, r.Err.Error()})
		default:
			return missed, fmt.Errorf("read the index of %q: %w", r.In.Key, r.Err)
		}
	}
	return missed, nil
}

// describe returns the object's wanted segments that come before any damage.
func describe(ctx context.Context, b bucket.Bucket, o bucket.Object, wanted func(Place) bool) ([]*Found, error) {
	var found []*Found
	segments, err := segment.ReadIndexes(ctx, b, o.Key)
	for _, s := range segments {
		x := s.Index
		if x.Position+x.Size > o.Size {
			return found, bucket.ErrShort
		}
		if place := (Place{x.Topic, x.Partition}); wanted == nil || wanted(place) {
			found = append(found, &Found{place, s.Row, o.Size, o.Modified, x})
		}
	}
	return found, err
}

// ReadIndex returns the segment's whole index, and reads it unless Index has its blocks.
func (f *Found) ReadIndex(ctx context.Context, b bucket.Bucket) (*segment.Index, error) {
	if f.Index != nil && f.Index.Blocks != nil {
		return f.Index, nil
	}
	x, err := f.readUncheckedIndex(ctx, b)
	if err == nil && (f.Place != Place{x.Topic, x.Partition} || x.Base != f.Base || x.End != f.End) {
		return nil, fmt.Errorf("%q: %w", segment.IndexKey(f.ObjectKey), segment.ErrWrongIndex)
	}
	return x, err
}

func (f *Found) readUncheckedIndex(ctx context.Context, b bucket.Bucket) (*segment.Index, error) {
	if f.IndexSize > 0 {
		return segment.ReadIndex(ctx, b, f.Segment)
	}
	// The segment is known only from its key, so it is the first in its object.
	segments, err := segment.ReadIndexes(ctx, b, f.ObjectKey)
	if len(segments) > 0 {
		return segments[0].Index, nil
	}
	if errors.Is(err, segment.ErrBadIndex) {
		err = fmt.Errorf("%q: %w", segment.IndexKey(f.ObjectKey), err)
	}
	return nil, err
}
