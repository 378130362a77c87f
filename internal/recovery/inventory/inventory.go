// Package inventory finds a log in the bucket with no database.
//
// The bucket's segments overlap: replaced ones wait out the grace period, and a
// checkpoint or a rewrite may never have been recorded. All of them hold only
// committed records, and one exists once its index does.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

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
	// Segment has only its offsets, generation and key while Index is nil.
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

// FromKey describes the segment of an object of its own, without reading its index.
func FromKey(object bucket.Object) (*Found, bool) {
	f := &Found{Segment: model.Segment{ObjectKey: object.Key}, ObjectSize: object.Size, Modified: object.Modified}
	topic, rest, _ := strings.Cut(strings.TrimPrefix(object.Key, segment.SegmentsFolder), "/")
	var badTopic error
	f.Topic, badTopic = uuid.Parse(topic)
	_, badName := fmt.Sscanf(rest, "%d/%d.%d.%d.", &f.Place.Partition, &f.Base, &f.End, &f.Generation)
	return f, badTopic == nil && badName == nil
}

// Unreadable is an object whose segments are unknown, since it or its index is damaged.
type Unreadable struct {
	Object string `json:"object"`
	Detail string `json:"detail"`
}

// Describe reads the indexes of objects. It leaves out an object that has been
// deleted since it was listed.
func Describe(ctx context.Context, b bucket.Bucket, objects []bucket.Object) (found []*Found, unreadable []Unreadable, err error) {
	for r := range inflight.Map(ctx, width, slices.Values(objects), func(ctx context.Context, o bucket.Object) ([]*Found, error) {
		encoded, err := b.Get(ctx, segment.IndexKey(o.Key))
		if err != nil {
			return nil, err
		}
		return describe(o, encoded)
	}) {
		found = append(found, r.Out...)
		switch {
		case r.Err == nil || errors.Is(r.Err, bucket.ErrNotFound):
		case IsDamage(r.Err):
			unreadable = append(unreadable, Unreadable{r.In.Key, r.Err.Error()})
		default:
			return nil, nil, fmt.Errorf("read the index of %q: %w", r.In.Key, r.Err)
		}
	}
	return found, unreadable, nil
}

// describe returns the segments that come before any damage.
func describe(object bucket.Object, encoded []byte) (found []*Found, err error) {
	for rest := encoded; len(rest) > 0 || len(found) == 0; {
		position := len(encoded) - len(rest)
		var x *segment.Index
		if x, rest, err = segment.DecodeIndex(rest); err != nil {
			return found, err
		}
		if x.Position+x.Size > object.Size {
			return found, bucket.ErrShort
		}
		row := x.Row(0, object.Key, position, len(encoded)-len(rest))
		x.Blocks = nil
		found = append(found, &Found{Place{x.Topic, x.Partition}, row, object.Size, object.Modified, x})
	}
	return found, nil
}

// ReadIndex returns the segment's whole index.
func (f *Found) ReadIndex(ctx context.Context, b bucket.Bucket) (*segment.Index, error) {
	x, err := ReadIndex(ctx, b, f.ObjectKey, f.IndexPosition, f.IndexSize)
	if err == nil && (f.Place != Place{x.Topic, x.Partition} || x.Base != f.Base || x.End != f.End) {
		return nil, fmt.Errorf("%q: %w: it describes another segment", segment.IndexKey(f.ObjectKey), segment.ErrBadIndex)
	}
	return x, err
}
