package inventory

import (
	"cmp"
	"slices"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

// Piece is some offsets of a partition, and the segment that they are taken from.
type Piece struct {
	*Found
	From, To int64
	// Compacted are the other segments over these offsets that key compaction has written, and that may be more recent.
	// A record that one of them lacks has been compacted away, and is left out of the piece.
	Compacted []*Found
}

// Whole reports whether the piece is all of its segment.
func (p Piece) Whole() bool { return p.From == p.Base && p.To == p.End }

// Cover chooses a segment for each offset that some segment holds, and returns the pieces that end above logStart, in
// order.
//
// The higher generation wins, and then the wider segment. That alone could bring back a value whose tombstone is gone,
// because a rewrite that was never recorded may outrank the later one that removed the value. So each piece also lists
// the compacted segments that lost.
func Cover(found []*Found, logStart int64) []Piece {
	ahead := slices.DeleteFunc(slices.Clone(found), func(f *Found) bool { return f.End <= max(f.Base, logStart) })
	slices.SortFunc(ahead, func(a, b *Found) int { return cmp.Compare(a.Base, b.Base) })
	var pieces []Piece
	var over []*Found // The segments that hold the offset at. Those in ahead begin above it.
	for at := int64(0); len(ahead)+len(over) > 0; {
		if len(over) == 0 {
			at = ahead[0].Base
		}
		for len(ahead) > 0 && ahead[0].Base <= at {
			over, ahead = append(over, ahead[0]), ahead[1:]
		}
		best := slices.MaxFunc(over, rank)
		if n := len(pieces); n == 0 || pieces[n-1].Found != best {
			pieces = append(pieces, Piece{Found: best, From: at})
		}
		piece := &pieces[len(pieces)-1]
		for _, other := range over {
			if other != best && mayBeLatest(other, over) && !slices.Contains(piece.Compacted, other) {
				piece.Compacted = append(piece.Compacted, other)
			}
		}
		if at = best.End; len(ahead) > 0 {
			at = min(at, ahead[0].Base)
		}
		piece.To = at
		over = slices.DeleteFunc(over, func(f *Found) bool { return f.End <= at })
	}
	return slices.DeleteFunc(pieces, func(p Piece) bool { return p.To <= logStart })
}

func rank(a, b *Found) int {
	return cmp.Or(cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.End-a.Base, b.End-b.Base),
		a.Modified.Compare(b.Modified), cmp.Compare(a.ObjectKey, b.ObjectKey))
}

// mayBeLatest reports whether f may be the latest compaction of its offsets. It is ruled out only if the same session
// has since written a higher generation. Between sessions a date proves nothing: one that was paused and fenced can
// upload a stale rewrite at any time.
func mayBeLatest(f *Found, over []*Found) bool {
	writer, _ := segment.WriterOf(f.ObjectKey)
	return f.Generation > 0 && !slices.ContainsFunc(over, func(later *Found) bool {
		if later.Generation <= f.Generation || !f.Modified.Before(later.Modified) {
			return false
		}
		laterWriter, _ := segment.WriterOf(later.ObjectKey)
		return laterWriter == writer
	})
}

// SpansRestore reports whether the segment holds the offset at which a restore ended the log. Only such a segment needs
// its Index for Retired.
func (f *Found) SpansRestore(points []model.RestorePoint) bool {
	return slices.ContainsFunc(points, func(p model.RestorePoint) bool { return f.Base <= p.End && p.End < f.End })
}

// Retired reports whether a broker of a retired database wrote the segment too late for a restore to include it. Its
// offsets have since been given to other records, so it must be ignored.
func (f *Found) Retired(points []model.RestorePoint) bool {
	return f.Index != nil && slices.ContainsFunc(points, func(p model.RestorePoint) bool {
		return f.Index.LeaderEpoch < p.LeaderEpoch && f.End > p.End
	})
}

// Gap is offsets that the log once held and the bucket lacks.
type Gap struct {
	First int64 `json:"first_offset"`
	Last  int64 `json:"last_offset"`
}

// Gaps returns what the pieces leave out between logStart and end.
func Gaps(pieces []Piece, logStart, end int64) []Gap {
	gaps, at := []Gap{}, logStart
	for _, p := range slices.Concat(pieces, []Piece{{From: end}}) {
		if p.From > at {
			gaps = append(gaps, Gap{at, p.From - 1})
		}
		at = max(at, p.To)
	}
	return gaps
}

// End returns where a log ends: after its pieces, and no lower than known.
func End(pieces []Piece, known int64) int64 {
	if len(pieces) == 0 {
		return known
	}
	return max(known, pieces[len(pieces)-1].To)
}
