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
const width = 32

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
	// Index lacks its blocks, which are most of its size.
	Index *segment.Index
}

// List returns the data objects under prefix that have an index.
func List(ctx context.Context, b bucket.Bucket, prefix string) ([]bucket.Object, error) {
	var objects []bucket.Object
	// An index sorts just before its data.
	expected := ""
	for object, err := range b.List(ctx, prefix, "") {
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

// Describe reads the indexes of objects. It leaves out an object that has been deleted since it was listed.
func Describe(ctx context.Context, b bucket.Bucket, objects []bucket.Object) ([]*Found, []Unreadable, error) {
	var found []*Found
	var unreadable []Unreadable
	read := func(ctx context.Context, o bucket.Object) ([]*Found, error) { return describe(ctx, b, o) }
	for r := range inflight.Map(ctx, width, slices.Values(objects), read) {
		found = append(found, r.Out...)
		switch {
		case r.Err == nil || errors.Is(r.Err, bucket.ErrNotFound):
		case segment.IsDamage(r.Err):
			unreadable = append(unreadable, Unreadable{r.In.Key, r.Err.Error()})
		default:
			return nil, nil, fmt.Errorf("read the index of %q: %w", r.In.Key, r.Err)
		}
	}
	return found, unreadable, nil
}

// describe returns the object's segments that come before any damage.
func describe(ctx context.Context, b bucket.Bucket, object bucket.Object) (found []*Found, err error) {
	segments, err := segment.ReadIndexes(ctx, b, object.Key)
	for _, s := range segments {
		x := s.Index
		if x.Position+x.Size > object.Size {
			return found, bucket.ErrShort
		}
		x.Blocks = nil
		found = append(found, &Found{Place{x.Topic, x.Partition}, s.Row, object.Size, object.Modified, x})
	}
	return found, err
}

// ReadIndex returns the segment's whole index.
func (f *Found) ReadIndex(ctx context.Context, b bucket.Bucket) (*segment.Index, error) {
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
