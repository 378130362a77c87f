package plan

import (
	"math"
	"slices"
	"time"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// A merge that does not make a full segment must pay for itself: it takes at least fanIn segments, and its output
	// is at least growth times the size of its first input.
	fanIn  = 8
	growth = 4
	// A partition is busy if it fills a segment within a day, from no more than this many small ones. Those are not
	// merged until one merge can make a full segment of them.
	busyPieces = 256
	// Retention mostly drops whole segments, so a segment holds at most an eighth of the topic's limit of time or size.
	retentionSlices = 8
)

// Shape bounds the segment that a rewrite makes.
type Shape struct {
	Bytes int64
	// Span is the most time between its first and last checkpoint.
	Span int64
	// A segment written after youngAfter is still within min.compaction.lag.ms. It would hold back the key compaction
	// of older ones that were merged with it, so such a merge spans no more than youngSpan.
	youngAfter, youngSpan int64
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

// Split divides segments into the runs that each make one segment.
func (h Shape) Split(segments []Segment) (runs [][]Segment) {
	for len(segments) > 0 {
		run := h.Take(segments)
		runs, segments = append(runs, run), segments[len(run):]
	}
	return runs
}

// merges returns the runs of small segments that are worth merging. It leaves segments in packs to the repack, which
// reads a pack once for all its partitions.
func merges(state model.CompactionState, small []Segment, shape Shape, c *clock) (groups [][]Segment) {
	unavailable := func(s Segment) bool { return packed(s) || s.Postponed }
	// Clean and dirty segments are not merged with each other, because the dirty ratio is worked out from whole
	// segments.
	clean := func(s Segment) bool { return state.Config.Compact && s.End <= state.CleanEnd }
	for len(small) > 0 {
		if first := small[0]; unavailable(first) || first.Size >= shape.Bytes/2 {
			small = small[1:]
			continue
		}
		run := shape.Take(small)
		// A run is closed if nothing can ever join it.
		closed := run[len(run)-1].End < state.TieredEnd
		if stop := slices.IndexFunc(run, func(s Segment) bool {
			return unavailable(s) || clean(s) != clean(run[0]) || s.Size >= shape.Bytes/2
		}); stop >= 0 {
			run, closed = run[:stop], run[stop].Size >= shape.Bytes/2
		}
		if small = small[len(run):]; !closed {
			run = worthMerging(run, shape, c)
		}
		if len(run) > 1 {
			groups = append(groups, run)
		}
	}
	return groups
}

// worthMerging returns the longest tail of a run that is worth merging now, although more segments may join it later.
func worthMerging(run []Segment, shape Shape, c *clock) []Segment {
	for size := bytesOf(run); len(run) >= fanIn; size, run = size-run[0].Size, run[1:] {
		if run[0].Size*growth > size {
			continue
		}
		if busy := size/int64(len(run)) >= shape.Bytes/busyPieces; busy && !c.passed(run[0].WrittenAt, day) {
			return nil
		}
		return run
	}
	return nil
}

// A repack takes up to this many packs or bytes. One that would be full is due at once.
const (
	repackPacks = 64
	repackBytes = 512 << 20
)

// Repack is packs whose segments are moved together into objects of their own. They are of one writer, oldest first.
// Such packs hold much the same partitions, so each partition gets one segment out of all of them.
type Repack struct {
	Writer model.SessionID
	Packs  []string
}

// Repacks returns the repacks that are due, given the live packs oldest first.
func Repacks(packs []model.LivePack, maxAge time.Duration) (due []Repack) {
	var writers []model.SessionID
	byWriter := map[model.SessionID][]model.LivePack{}
	for _, p := range packs {
		writer, _ := segment.WriterOf(p.Key)
		if byWriter[writer] == nil {
			writers = append(writers, writer)
		}
		byWriter[writer] = append(byWriter[writer], p)
	}
	for _, writer := range writers {
		d, size := Repack{Writer: writer}, int64(0)
		for _, p := range byWriter[writer] {
			if len(d.Packs) < repackPacks && size < repackBytes {
				d.Packs, size = append(d.Packs, p.Key), size+p.Size
			}
		}
		if byWriter[writer][0].Age >= maxAge || len(d.Packs) == repackPacks || size >= repackBytes {
			due = append(due, d)
		}
	}
	return due
}
