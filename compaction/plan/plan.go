// Package plan decides what the background jobs do. It is pure: it works on rows alone, with no clock and no I/O. Times
// and durations are in milliseconds, and segments are given in the order of their offsets.
//
// Partition plans trimming and key compaction (keys.go). merge.go decides which objects are rewritten together, and
// when; shape.go, which segments and packs that makes; and retention.go, where logs start.
package plan

import (
	"slices"
	"strings"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

// Segment is one segment's row.
type Segment = model.DatedSegment

const (
	minute = 60_000
	day    = 24 * 60 * minute

	// MaxInputs is the most segments that one rewrite replaces.
	MaxInputs = 1024
)

// Work is what a partition needs now.
type Work struct {
	// Trim is a segment with records below the log start, whose object must therefore be repacked.
	Trim *Segment
	// Pass is a pass of key compaction.
	Pass *Pass
	// DueAt is when time alone may change the answer, or 0.
	DueAt int64
}

// Limits are the sizes and times that plans aim for.
type Limits struct {
	// SegmentBytes is the largest size of a segment or a pack that a rewrite makes.
	SegmentBytes int64
	// Delay is how long an object may keep deleted records, and the length of the shortest merge window.
	Delay int64
}

// Partition plans a partition's work. oldest are its segments from the log start on: all of them if the topic is
// compacted, and else at least the first if the log start has moved.
func Partition(state model.CompactionState, oldest []Segment, limits Limits) Work {
	c := &clock{now: state.Now}
	w := Work{Pass: nextPass(state, oldest, c)}
	if len(oldest) > 0 && max(oldest[0].Base, state.TrimmedTo) < state.LogStart {
		w.Trim = &oldest[0]
	}
	if slices.ContainsFunc(oldest, func(s Segment) bool { return s.Postponed }) {
		c.passed(state.Now, limits.Delay) // Look again when the damaged object may be tried again.
	}
	w.DueAt = c.next
	return w
}

// clock answers questions about the time, and remembers when the first of its answers will change.
type clock struct{ now, next int64 }

// passed reports whether span has gone by since then.
func (c *clock) passed(then, span int64) bool {
	if c.now-then >= span {
		return true
	}
	// The wait is capped at a year, because a setting may be as large as an int64, and a date in Postgres may not.
	if at := then + min(span, c.now-then+365*day); c.next == 0 || at < c.next {
		c.next = at
	}
	return false
}

func packed(s Segment) bool { return strings.HasPrefix(s.ObjectKey, segment.PacksFolder) }

// BytesOf returns the size of segments.
func BytesOf(segments []Segment) (sum int64) {
	for _, s := range segments {
		sum += s.Size
	}
	return sum
}
