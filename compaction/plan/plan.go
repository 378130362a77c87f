// Package plan decides what the background jobs do. It is pure: it works on rows alone, with no clock and no I/O. Times
// and durations are in milliseconds, and segments are given in the order of their offsets.
//
// Start with Partition, which plans trimming, key compaction (keys.go) and merging (merge.go). retention.go decides
// where logs start.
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

// Work is the rewrites that a partition needs now. Each kind changes segments, so the partition is planned again before
// the next kind.
type Work struct {
	// Trim is a segment to rewrite without its records below the log start.
	Trim *Segment
	// Pass is a pass of key compaction.
	Pass *Pass
	// Merges are runs of adjoining segments that each become one.
	Merges [][]Segment
	// DueAt is when time alone may change the answer, or 0.
	DueAt int64
	// UntrimmedSince is the next value of that field of the partition's state.
	UntrimmedSince int64
}

// Idle reports whether there is nothing to do.
func (w Work) Idle() bool { return w.Pass == nil && w.Trim == nil && len(w.Merges) == 0 }

// Limits are the sizes and times that plans aim for.
type Limits struct {
	// SegmentBytes is the size that merging works toward.
	SegmentBytes int64
	// TrimAfter is how long a segment may keep records below the log start.
	TrimAfter int64
}

// Partition plans a partition's rewrites. oldest are its segments from the log start on: all of them if the topic is
// compacted, and else at least the first if the log start has moved. small are those that merging may grow.
func Partition(state model.CompactionState, oldest, small []Segment, limits Limits) Work {
	c := &clock{now: state.Now}
	var w Work
	if len(oldest) > 0 && max(oldest[0].Base, state.TrimmedTo) < state.LogStart {
		if w.UntrimmedSince = state.UntrimmedSince; w.UntrimmedSince == 0 {
			w.UntrimmedSince = state.Now
		}
		if c.passed(w.UntrimmedSince, limits.TrimAfter) && !oldest[0].Postponed {
			w.Trim = &oldest[0]
		}
	}
	w.Pass = nextPass(state, oldest, c)
	w.Merges = merges(state, small, ShapeOf(state, limits), c)
	postponed := func(s Segment) bool { return s.Postponed }
	if slices.ContainsFunc(oldest, postponed) || slices.ContainsFunc(small, postponed) {
		c.passed(state.Now, limits.TrimAfter) // Look again when the damaged object may be tried again.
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

func bytesOf(segments []Segment) (sum int64) {
	for _, s := range segments {
		sum += s.Size
	}
	return sum
}
