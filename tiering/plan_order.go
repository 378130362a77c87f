package tiering

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
)

// This file keeps a consumer's partitions in step through the journal's objects, and says which objects come next.

const (
	// The plans of one fetch, and what is read ahead behind them, each end with the journal row in which they reach
	// one of these.
	maxPlannedBytes   = 8 << 20
	maxPlannedObjects = 32
	// This counts whole objects. A GET brings more than is wanted, and it must all stay cached until it has been used.
	maxPlannedObjectBytes = 20 << 20
	// The bytes that are read ahead are aheadFactor times those of the plans, but at least minAheadBytes.
	aheadFactor   = 4
	minAheadBytes = 1 << 20
)

// use is a consumer's need for some bytes of a journal object.
type use struct {
	row    int64
	object *hot.Object
	bytes  int64
}

// window is how much further plans may reach: in the bytes that are wanted, and in the objects that have them.
type window struct {
	bytes       int64
	objects     int
	objectBytes int64
}

func newWindow(bytes int64) window { return window{bytes, maxPlannedObjects, maxPlannedObjectBytes} }

func (w *window) takeObject(o *hot.Object) {
	w.objects, w.objectBytes = w.objects-1, w.objectBytes-o.Size
}

func (w *window) isSpent() bool { return w.bytes <= 0 || w.objects <= 0 || w.objectBytes <= 0 }

// appendUses adds the uses of a partition's extents, until those have maxBytes or too many objects.
func appendUses(uses []use, extents []hot.Extent, maxBytes int64) []use {
	objects, last := 0, ""
	for i := range extents {
		e := &extents[i]
		if o := e.Origin.Object; o != nil {
			if o.Key != last {
				objects, last = objects+1, o.Key
			}
			uses = append(uses, use{e.JournalID, o, e.Size})
		}
		if maxBytes -= e.Size; maxBytes <= 0 || objects >= maxPlannedObjects {
			break
		}
	}
	return uses
}

// lastRow returns the journal row in which the uses, oldest first, spend the window.
func lastRow(uses []use, w window) int64 {
	slices.SortFunc(uses, func(a, b use) int { return cmp.Compare(a.row, b.row) })
	taken := map[string]bool{}
	for _, u := range uses {
		if !taken[u.object.Key] {
			taken[u.object.Key] = true
			w.takeObject(u.object)
		}
		if w.bytes -= u.bytes; w.isSpent() {
			return u.row
		}
	}
	return math.MaxInt64
}

// KeepInStep limits the drafts of one fetch to the oldest objects that any of them needs. A consumer that has fallen
// behind then takes all its partitions from an object while that is cached, and does not come back to it for each. The
// first draft keeps a batch, so that no partition waits for ever. A draft may be nil.
func KeepInStep(drafts []*Draft) {
	var uses []use
	for _, d := range drafts {
		if d != nil && !d.withBytes && d.HasBatches() {
			uses = appendUses(uses, d.s.extents[d.from:d.to], d.maxBytes)
		}
	}
	last, keep := lastRow(uses, newWindow(maxPlannedBytes)), 1
	for _, d := range drafts {
		if d == nil || !d.HasBatches() {
			continue
		}
		later := d.s.extents[d.from+keep : d.to]
		n := sort.Search(len(later), func(i int) bool { return later[i].JournalID > last })
		// Batches that the plan holds itself need no object, so they need not wait.
		for bytes := int64(0); n < len(later) && bytes < d.maxBytes && d.sendsBytes(d.from+keep+n); n++ {
			bytes += later[n].Size
		}
		d.to, keep = d.from+keep+n, 0
	}
}

// Lookahead finds the objects that a consumer will need after its plans. While its broker still waits for one GET, it
// can then start the next, and no record has to wait for two.
type Lookahead struct {
	cursors []lookaheadCursor
	window
}

type lookaheadCursor struct {
	partition *Partition
	at        Position
}

// NewLookahead returns the lookahead for plans that point at that many bytes. It has no partitions yet.
func NewLookahead(plannedBytes int64) *Lookahead {
	bytes := min(max(aheadFactor*plannedBytes, minAheadBytes), maxPlannedBytes)
	return &Lookahead{window: newWindow(bytes)}
}

// Add adds a partition, and where its consumer will be after the plan.
func (a *Lookahead) Add(p *Partition, at Position) {
	a.cursors = append(a.cursors, lookaheadCursor{p, at})
}

// Spent reports whether it has looked as far ahead as it may.
func (a *Lookahead) Spent() bool { return a.isSpent() }

// Next returns what the consumer will want of each object that has not been returned before.
func (a *Lookahead) Next() (demands []cold.Demand) {
	unread := make([][]hot.Extent, len(a.cursors))
	var uses []use
	for i, c := range a.cursors {
		// A partition that has stopped has no extents here.
		s, _ := c.partition.snapshot()
		if c.at.Offset >= s.tieredEnd {
			unread[i] = s.hotBetween(c.at.Offset, s.Limit(c.at.CommittedOnly))
			uses = appendUses(uses, unread[i], a.bytes)
		}
	}
	last, position := lastRow(uses, a.window), map[string]int{}
	for i, extents := range unread {
		for n, left := 0, a.bytes; n < len(extents) && extents[n].JournalID <= last && left > 0; {
			if e := extents[n]; e.Origin.Object == nil || e.Origin.Continues {
				n, left, a.cursors[i].at.Offset = n+1, left-e.Size, e.End
				continue
			}
			p, after := journal.PointerAt(extents, n)
			at, known := position[p.Object.Key]
			if !known {
				at, position[p.Object.Key] = len(demands), len(demands)
				demands = append(demands, cold.Demand{Object: *p.Object})
			}
			demands[at].Add(cold.Range{Start: p.Position, End: p.Position + p.Size})
			n, left, a.cursors[i].at.Offset = after, left-p.Size, p.End
		}
	}
	for _, d := range demands {
		a.bytes -= d.Bytes
		a.takeObject(&d.Object)
	}
	return demands
}
