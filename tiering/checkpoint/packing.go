package checkpoint

import (
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/segment"
)

// An object takes two PUTs, one of them for its index, so these sizes decide what a GiB costs.
const (
	// A segment of at least this size gets an object of its own. Smaller ones share packs of up to packBytes.
	ownObjectBytes = 64 << 20
	packBytes      = 128 << 20
	// If a topic's partitions lose their records at different times, a pack of them would soon be rewritten.
	unevenOwnObjectBytes = 16 << 20
)

// packKind is what the segments of a pack have in common. All small segments are of one kind, so that light traffic
// takes one pack. Large ones are packed with those that expire together with them, and so need never be rewritten.
type packKind struct {
	large  bool
	expiry topicconfig.Expiry
}

// groupByObject divides the segments among data objects, and keeps their order within each.
func groupByObject(segments []*Segment) [][]*Segment {
	type pack struct {
		group int
		size  int64
	}
	var groups [][]*Segment
	open := map[packKind]*pack{}
	for _, s := range segments {
		if s.Size >= ownObjectBytes || s.Expiry.Uneven && s.Size >= unevenOwnObjectBytes {
			groups = append(groups, []*Segment{s})
			continue
		}
		var kind packKind
		if s.Size >= segment.LargeBytes {
			kind = packKind{large: true, expiry: s.Expiry}
		}
		p := open[kind]
		if p == nil || p.size+s.Size > packBytes {
			p = &pack{group: len(groups)}
			open[kind], groups = p, append(groups, nil)
		}
		groups[p.group], p.size = append(groups[p.group], s), p.size+s.Size
	}
	return groups
}
