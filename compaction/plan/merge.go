package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

// Merging goes by windows of time, of which each is four times as long as the last. When a window ends, the objects
// that were written in it are looked at together. They are merged, or they wait for the end of the next longer window.
// So all brokers agree on what belongs together, and the segments of a merged pack expire at much the same time.

const (
	// With the default Delay, windows last from half an hour to 341 days, and the patient ones for up to 8 hours.
	windowLevels  = 8
	patientLevels = 3

	// A segment that has been rewritten is merged again only while it is smaller than this.
	tinyBytes = 256 << 10
	// A merge pays for itself if it leaves no more than one in this many rows, or objects.
	fanIn = 8
	// As most bytes are merged only once, a merge waits for a longer window while it can. It stops waiting at
	// manyObjects, or at enoughObjects if its segments will be well above tinyBytes.
	manyObjects   = 384
	enoughObjects = 128

	// MaxObjects is the most objects that one merge or repack reads.
	MaxObjects = 2048
)

// Object is a data object and the segments in it that are still part of a log.
type Object struct {
	model.StoredObject
	Segments []Segment
	// writtenAt is the time of its newest checkpoint, and span the shortest Shape.Span of its partitions.
	writtenAt, span int64
	mergeable       bool
}

// Describe returns an object's description. It leaves out the segments of partitions that are not in states.
func Describe(
	stored model.StoredObject, segments []Segment, states map[int64]model.CompactionState, limits Limits,
) Object {
	o := Object{StoredObject: stored, span: math.MaxInt64, mergeable: true}
	for _, s := range segments {
		state, known := states[s.Partition]
		if !known {
			continue
		}
		span := ShapeOf(state, limits).Span
		o.Segments, o.writtenAt, o.span = append(o.Segments, s), max(o.writtenAt, s.WrittenAt), min(o.span, span)
		life := state.Config.Expiry().AfterMs
		expiresSoon := life >= 0 && state.Now-Dated(s, s.MaxTimestamp) > life-span
		if expiresSoon || s.Size >= segment.LargeBytes || s.Rewritten && s.Size >= tinyBytes {
			o.mergeable = false
		}
	}
	o.mergeable = o.mergeable && len(o.Segments) > 0
	return o
}

// HasUnusedBytes reports whether the object holds anything but its segments.
func (o Object) HasUnusedBytes() bool { return BytesOf(o.Segments) < o.Size }

// windowEnds returns when the windows end in which the object may be merged, the shortest first. An object counts as
// written one Delay later than it was, so that records which are deleted at once are never merged.
func (o Object) windowEnds(limits Limits) (ends []int64) {
	for length := limits.Delay; o.mergeable && len(ends) < windowLevels && length <= o.span; length *= 4 {
		ends = append(ends, windowEnd(o.writtenAt+limits.Delay, length))
	}
	return ends
}

func windowEnd(at, length int64) int64 { return (at/length + 1) * length }

// NextMergeAt returns when to look at the object again, if it is not merged at the time for which it was scheduled.
//
// Every object is also looked at once it has existed for a Delay. Until then, an older broker may drop a segment of it
// without marking it. Afterwards, such a broker repacks the object itself.
func (o Object) NextMergeAt(scheduled int64, limits Limits) int64 {
	if scheduled == model.MergeUnscheduled {
		return windowEnd(o.writtenAt+limits.Delay, limits.Delay)
	}
	times := append(o.windowEnds(limits), windowEnd(o.CreatedAt+limits.Delay, limits.Delay))
	if times = slices.DeleteFunc(times, func(at int64) bool { return at <= scheduled }); len(times) == 0 {
		return model.MergeNever
	}
	return slices.Min(times)
}

// Share is what a Set holds of one partition.
type Share struct {
	model.OffsetRange
	Rows int
	// runs counts the runs of adjoining segments, and may count a run twice if it was added out of order.
	runs, bytes int64
}

// Set is objects that are rewritten together. It keeps a sum for each partition and no rows, so its size does not
// depend on how many there are. Objects are added oldest first.
type Set struct {
	Keys   map[string]bool
	Shares map[int64]Share
	// oldest is the first object's writtenAt, and span the shortest of the objects' spans.
	oldest, span int64
	// urgent says that the objects should not wait for a longer window.
	urgent bool
}

// NewSet returns an empty set.
func NewSet() *Set {
	return &Set{Keys: map[string]bool{}, Shares: map[int64]Share{}, span: math.MaxInt64}
}

func (m *Set) add(o Object) {
	if len(m.Keys) == 0 {
		m.oldest = o.writtenAt
	}
	m.Keys[o.Key], m.span = true, min(m.span, o.span)
	for _, s := range o.Segments {
		share, seen := m.Shares[s.Partition]
		if !seen {
			share.OffsetRange = model.OffsetRange{Partition: s.Partition, Base: s.Base, End: s.End}
		}
		if s.Base != share.End && s.End != share.Base {
			share.runs++
		}
		share.Base, share.End = min(share.Base, s.Base), max(share.End, s.End)
		share.Rows, share.bytes = share.Rows+1, share.bytes+s.Size
		m.Shares[s.Partition] = share
	}
}

// AddToMerge adds the object if one of its windows ends at the time for which it was scheduled, and reports that.
func (m *Set) AddToMerge(o Object, scheduled int64, limits Limits) bool {
	ends := o.windowEnds(limits)
	if !slices.Contains(ends, scheduled) {
		return false
	}
	m.urgent = m.urgent || scheduled >= ends[min(patientLevels, len(ends)-1)]
	m.add(o)
	return true
}

// WorthMerging reports whether a merge of the set pays for itself, and should not wait.
func (m *Set) WorthMerging(states map[int64]model.CompactionState, limits Limits) bool {
	var rows, rowsAfter, size, objectsAfter int64
	sizes := map[PackKind]int64{}
	for partition, share := range m.Shares {
		state := states[partition]
		rows, size = rows+int64(share.Rows), size+share.bytes
		rowsAfter += max(share.runs, share.bytes/max(ShapeOf(state, limits).Bytes, 1))
		sizes[KindOf(state)] += share.bytes
	}
	for kind, size := range sizes {
		objectsAfter += 1 + size/kind.Bytes(limits)
	}
	objects := int64(len(m.Keys))
	pays := objects >= fanIn && (rows >= fanIn*rowsAfter || objects >= fanIn*objectsAfter)
	return pays && (m.urgent || objects >= manyObjects || objects >= enoughObjects && size >= 2*tinyBytes*rowsAfter)
}

// Repacks returns the objects to rewrite without their unused bytes, oldest first. They are given with those first that
// have had such bytes longest. None is due until the first has had them for a Delay. Then all go together that have had
// them for half as long, which joins their segments too.
func Repacks(unused []model.UnusedObject, limits Limits) []model.UnusedObject {
	if len(unused) == 0 || unused[0].UnusedFor < limits.Delay {
		return nil
	}
	due := slices.DeleteFunc(slices.Clone(unused), func(o model.UnusedObject) bool {
		return o.UnusedFor < limits.Delay/2
	})
	slices.SortFunc(due, func(a, b model.UnusedObject) int { return cmp.Compare(a.WrittenAt, b.WrittenAt) })
	return due
}

// AddToRepack adds the object unless it was written too long after the first, and reports whether it did. The packs of
// such a set would expire bit by bit, and be rewritten each time.
func (m *Set) AddToRepack(o Object, limits Limits) bool {
	if len(m.Keys) > 0 && o.writtenAt-m.oldest > min(m.span, o.span, limits.Delay<<(2*patientLevels)) {
		return false
	}
	m.add(o)
	return true
}
