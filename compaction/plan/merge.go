package plan

import (
	"math"
	"slices"
	"time"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// A merge that leaves its output short takes at least fanIn segments, and
	// makes each of them at least growth times larger.
	fanIn  = 8
	growth = 4
	// A partition is busy if it fills a segment within a day, in no more than
	// this many pieces. Its pieces wait for the one merge that fills it.
	busyPieces = 256
	// Retention mostly drops whole segments, so one holds at most this part of the limit.
	retentionSlices = 8
)

// Shape bounds the segment that a rewrite makes.
type Shape struct {
	Bytes int64
	// Span is the most time between its first and last checkpoint.
	Span int64
	// A segment written after youngAfter is within min.compaction.lag.ms, and
	// would hold back the compaction of older ones that joined it.
	youngAfter, youngSpan int64
}

// ShapeOf returns the bounds for a partition's segments.
func ShapeOf(v model.Survey, limits Limits) Shape {
	shape, c := Shape{Bytes: limits.SegmentBytes, Span: math.MaxInt64, youngAfter: math.MaxInt64}, v.Config
	if c.Delete && c.RetentionBytes >= 0 {
		shape.Bytes = min(shape.Bytes, c.RetentionBytes/retentionSlices, c.SegmentBytes)
	}
	if c.Delete && c.RetentionMs >= 0 {
		shape.Span = c.RetentionMs / retentionSlices
	}
	if c.Compact && c.MinCompactionLagMs > 0 {
		shape.youngAfter, shape.youngSpan = v.Now-c.MinCompactionLagMs, c.MinCompactionLagMs/retentionSlices
	}
	return shape
}

// Take returns the first of segments, and as many after it as fit in with it.
func (h Shape) Take(segments []Segment) []Segment {
	n, size := 1, segments[0].Size
	for ; n < min(len(segments), MaxInputs); n++ {
		s := segments[n]
		span := s.WrittenAt - segments[0].FirstWrittenAt
		if size += s.Size; s.Base != segments[n-1].End || size > h.Bytes || span > h.Span || s.WrittenAt > h.youngAfter && span > h.youngSpan {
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

// merges leaves packed segments to Drain, which reads a pack once for all.
func merges(v model.Survey, small []Segment, shape Shape, c *clock) (groups [][]Segment) {
	unavailable := func(s Segment) bool { return packed(s) || s.Postponed }
	// The dirty ratio needs to know which bytes are clean.
	clean := func(s Segment) bool { return v.Config.Compact && s.End <= v.CleanEnd }
	for len(small) > 0 {
		if first := small[0]; unavailable(first) || first.Size >= shape.Bytes/2 {
			small = small[1:]
			continue
		}
		run := shape.Take(small)
		// A run is closed if nothing can ever join it.
		closed := run[len(run)-1].End < v.TieredEnd
		if stop := slices.IndexFunc(run, func(s Segment) bool {
			return unavailable(s) || clean(s) != clean(run[0]) || s.Size >= shape.Bytes/2
		}); stop >= 0 {
			run, closed = run[:stop], run[stop].Size >= shape.Bytes/2
		}
		if small = small[len(run):]; !closed {
			run = tier(run, shape, c)
		}
		if len(run) > 1 {
			groups = append(groups, run)
		}
	}
	return groups
}

// tier returns the longest tail of an open run that is worth merging already.
func tier(run []Segment, shape Shape, c *clock) []Segment {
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

// These bound one drain, and bring it forward.
const (
	drainPacks = 64
	drainBytes = 512 << 20
)

// Drain is packs of one writer, oldest first. They hold much the same
// partitions, so each partition gets one segment out of all of them.
type Drain struct {
	Writer model.SessionID
	Packs  []string
}

// Drains returns the drains that are due, given the live packs oldest first.
func Drains(packs []model.LivePack, maxAge time.Duration) (due []Drain) {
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
		d, size := Drain{Writer: writer}, int64(0)
		for _, p := range byWriter[writer] {
			if len(d.Packs) < drainPacks && size < drainBytes {
				d.Packs, size = append(d.Packs, p.Key), size+p.Size
			}
		}
		if byWriter[writer][0].Age >= maxAge || len(d.Packs) == drainPacks || size >= drainBytes {
			due = append(due, d)
		}
	}
	return due
}
