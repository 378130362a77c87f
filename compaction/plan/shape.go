package plan

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// Retention mostly drops whole segments, so a segment holds at most an eighth of the topic's limit of time or size.
	retentionSlices = 8
	// A pack is rewritten whenever one of its segments goes. So if they go one by one, it is no larger than this.
	unevenPackBytes = 16 << 20
)

// Shape bounds the segment that a rewrite makes.
type Shape struct {
	Bytes int64
	// Span is the most time between its first and last checkpoint.
	Span int64
	// A segment written after youngAfter is still within min.compaction.lag.ms. It would hold back the key compaction
	// of older ones that were merged with it, so such a merge spans no more than youngSpan.
	youngAfter, youngSpan int64
	// cleanEnd is how far key compaction has come, or 0 if the topic is not compacted.
	cleanEnd int64
}

// ShapeOf returns the bounds for a partition's segments.
func ShapeOf(state model.CompactionState, limits Limits) Shape {
	shape, c := Shape{Bytes: limits.SegmentBytes, Span: math.MaxInt64, youngAfter: math.MaxInt64}, state.Config
	if c.Delete && c.RetentionBytes >= 0 {
		shape.Bytes = min(shape.Bytes, c.RetentionBytes/retentionSlices, c.SegmentBytes)
	}
	if c.Delete && c.RetentionMs >= 0 {
		shape.Span = c.RetentionMs / retentionSlices
	}
	if c.Compact {
		shape.cleanEnd = state.CleanEnd
	}
	if c.Compact && c.MinCompactionLagMs > 0 {
		shape.youngAfter, shape.youngSpan = state.Now-c.MinCompactionLagMs, c.MinCompactionLagMs/retentionSlices
	}
	return shape
}

// Take returns the first of segments, and as many after it as fit in with it.
func (h Shape) Take(segments []Segment) []Segment {
	n, size := 1, segments[0].Size
	for ; n < min(len(segments), MaxInputs); n++ {
		s := segments[n]
		span := s.WrittenAt - segments[0].FirstWrittenAt
		tooLong := span > h.Span || s.WrittenAt > h.youngAfter && span > h.youngSpan
		if size += s.Size; s.Base != segments[n-1].End || size > h.Bytes || tooLong {
			break
		}
	}
	return segments[:n]
}

// Split divides segments into the runs that each make one segment. Clean and dirty segments stay apart, because the
// dirty ratio is worked out from whole segments.
func (h Shape) Split(segments []Segment) (runs [][]Segment) {
	for len(segments) > 0 {
		run := h.Take(segments)
		if dirty := slices.IndexFunc(run, func(s Segment) bool { return s.End > h.cleanEnd }); dirty > 0 {
			run = run[:dirty]
		}
		runs, segments = append(runs, run), segments[len(run):]
	}
	return runs
}

// PackKind is what the segments of a rewritten pack have in common. They expire together, so that the pack is not
// rewritten again. And they have one leader, so that no broker reads another's partitions along with its own.
type PackKind struct {
	Expiry topicconfig.Expiry
	Leader model.SessionID
}

// KindOf returns the kind of pack that a partition's segments go in.
func KindOf(state model.CompactionState) PackKind {
	return PackKind{state.Config.Expiry(), state.Leader}
}

// Bytes returns the largest size of a pack of this kind.
func (k PackKind) Bytes(limits Limits) int64 {
	if k.Expiry.Uneven {
		return min(unevenPackBytes, limits.SegmentBytes)
	}
	return limits.SegmentBytes
}

// SortForPacking puts partitions in the order in which they are rewritten: by kind of pack, and then as packs are
// sorted, so that each input is read from its start to its end.
func SortForPacking(states []model.CompactionState) {
	uneven := func(e topicconfig.Expiry) int {
		if e.Uneven {
			return 1
		}
		return 0
	}
	slices.SortFunc(states, func(a, b model.CompactionState) int {
		x, y := a.Config.Expiry(), b.Config.Expiry()
		return cmp.Or(bytes.Compare(a.Leader[:], b.Leader[:]), cmp.Compare(x.AfterMs, y.AfterMs), uneven(x)-uneven(y),
			bytes.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Index, b.Index))
	})
}

// Place is where a new segment goes.
type Place int

// Tiny segments have packs of their own, since they alone may be merged again.
const (
	InTinyPack Place = iota + 1
	InPack
	InOwnObject
)

// PlaceOf returns where the segment goes that is made of a run. It has an object of its own if it fills half of a pack,
// or if it is large and has had one before.
func PlaceOf(state model.CompactionState, run []Segment, limits Limits) Place {
	switch size := BytesOf(run); {
	case size >= KindOf(state).Bytes(limits)/2, len(run) == 1 && !packed(run[0]) && size >= segment.LargeBytes:
		return InOwnObject
	case size < tinyBytes:
		return InTinyPack
	default:
		return InPack
	}
}
