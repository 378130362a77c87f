// Package plan decides what the background jobs do. It works on rows alone: no
// clock, no I/O. Times and spans are in milliseconds, and segments are given in
// the order of their offsets.
package plan

import (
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

// Work is the rewrites that a partition needs now. Each kind changes segments,
// so the partition is planned again before the next kind.
type Work struct {
	// Trim holds records below the log start.
	Trim   *Segment
	Pass   *Pass
	Merges [][]Segment
	// DueAt is when time alone may change the answer, or 0.
	DueAt int64
	// UntrimmedSince is the survey's next value of that field.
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

// Partition plans a partition's rewrites. oldest are its segments from the log
// start on: all of them if the topic is compacted, and else at least the first
// if the log start has moved. small are those that merging may grow.
func Partition(v model.Survey, oldest, small []Segment, limits Limits) Work {
	c := &clock{now: v.Now}
	var w Work
	if len(oldest) > 0 && max(oldest[0].Base, v.TrimmedTo) < v.LogStart {
		if w.UntrimmedSince = v.UntrimmedSince; w.UntrimmedSince == 0 {
			w.UntrimmedSince = v.Now
		}
		if c.passed(w.UntrimmedSince, limits.TrimAfter) && !oldest[0].Postponed {
			w.Trim = &oldest[0]
		}
	}
	w.Pass, w.Merges = nextPass(v, oldest, c), merges(v, small, ShapeOf(v, limits), c)
	for _, segments := range [][]Segment{oldest, small} {
		for _, s := range segments {
			if s.Postponed {
				c.passed(v.Now, limits.TrimAfter)
			}
		}
	}
	w.DueAt = c.next
	return w
}

// clock answers questions about the time, and remembers when the first of its
// answers will change.
type clock struct{ now, next int64 }

// passed reports whether span has gone by since then.
func (c *clock) passed(then, span int64) bool {
	if c.now-then >= span {
		return true
	}
	// Settings reach to the end of int64, and Postgres's dates do not.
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
