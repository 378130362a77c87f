package inventory

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

// listed returns a segment that a session wrote at some second.
func listed(base, end int64, generation int32, session byte, second int64) *Found {
	key := segment.NewKeys(model.SessionID{session}).
		Segment(segment.Header{Base: base, End: end, Generation: generation})
	row := model.Segment{Base: base, End: end, Generation: generation, ObjectKey: key}
	return &Found{Segment: row, Modified: time.Unix(second, 0)}
}

// show gives each piece's offsets, and the positions in found of its segment and of its Compacted ones.
func show(pieces []Piece, found []*Found) string {
	var parts []string
	for _, p := range pieces {
		part := fmt.Appendf(nil, "%d-%d:%d", p.From, p.To, slices.Index(found, p.Found))
		for _, other := range p.Compacted {
			part = fmt.Append(part, "+", slices.Index(found, other))
		}
		parts = append(parts, string(part))
	}
	return strings.Join(parts, " ")
}

func TestCover(t *testing.T) {
	for name, c := range map[string]struct {
		found    []*Found
		logStart int64
		want     string
	}{
		"nothing":                   {},
		"in any order":              {[]*Found{listed(5, 9, 0, 1, 0), listed(0, 5, 0, 1, 0)}, 0, "0-5:1 5-9:0"},
		"around a gap":              {[]*Found{listed(0, 3, 0, 1, 0), listed(5, 9, 0, 1, 0)}, 0, "0-3:0 5-9:1"},
		"from the log start":        {[]*Found{listed(0, 5, 0, 1, 0), listed(5, 9, 0, 1, 0)}, 6, "5-9:1"},
		"the wider wins":            {[]*Found{listed(0, 5, 0, 1, 9), listed(0, 9, 0, 1, 0)}, 0, "0-9:1"},
		"the newer of equals wins":  {[]*Found{listed(0, 5, 0, 1, 9), listed(0, 5, 0, 2, 0)}, 0, "0-5:0"},
		"a higher generation wins":  {[]*Found{listed(0, 9, 0, 1, 9), listed(3, 5, 1, 1, 0)}, 0, "0-3:0 3-5:1 5-9:0"},
		"one session's later pass":  {[]*Found{listed(0, 9, 1, 1, 0), listed(0, 9, 2, 1, 1)}, 0, "0-9:1"},
		"one session's lower pass":  {[]*Found{listed(0, 9, 1, 1, 1), listed(0, 9, 2, 1, 0)}, 0, "0-9:1+0"},
		"another session's earlier": {[]*Found{listed(0, 9, 1, 1, 0), listed(0, 9, 2, 2, 1)}, 0, "0-9:1+0"},
	} {
		must.Equal(t, name, c.want, show(Cover(c.found, c.logStart), c.found))
	}
}

func TestEachOffsetIsInOneGapOrInOnePieceOfItsBestSegment(t *testing.T) {
	seeds.Run(t, 3, func(t *testing.T, seed uint64) {
		const end = 40
		random := rand.New(rand.NewPCG(seed, 0))
		for range 300 {
			var found []*Found
			for i := range random.Int64N(8) {
				base := random.Int64N(end - 10)
				found = append(found, listed(base, base+1+random.Int64N(10), random.Int32N(3), byte(i), i))
			}
			logStart := random.Int64N(10)
			pieces := Cover(found, logStart)
			for offset := logStart; offset < end; offset++ {
				var want, got []*Found
				holders := slices.DeleteFunc(slices.Clone(found), func(f *Found) bool {
					return offset < f.Base || offset >= f.End
				})
				if len(holders) > 0 {
					want = append(want, slices.MaxFunc(holders, rank))
				}
				for _, p := range pieces {
					if p.From <= offset && offset < p.To {
						got = append(got, p.Found)
					}
				}
				inGap := slices.ContainsFunc(Gaps(pieces, logStart, end), func(g Gap) bool {
					return g.First <= offset && offset <= g.Last
				})
				if !slices.Equal(got, want) || inGap != (want == nil) {
					t.Fatalf(
						"offset %d of %s is in %v, want %v; in a gap: %v",
						offset,
						show(pieces, found),
						got,
						want,
						inGap,
					)
				}
			}
		}
	})
}

func TestALogEndsNoLowerThanItIsKnownTo(t *testing.T) {
	pieces := Cover([]*Found{listed(0, 5, 0, 1, 0)}, 0)
	must.Equal(t, "ends", []int64{5, 8, 8}, []int64{End(pieces, 3), End(pieces, 8), End(nil, 8)})
}

func TestASegmentIsRetiredIfAnOldEpochWroteItPastARestore(t *testing.T) {
	points := []model.RestorePoint{{LeaderEpoch: 100, End: 10}}
	for _, c := range []struct {
		base, end      int64
		epoch          int32
		spans, retired bool
	}{
		{0, 10, 5, false, false},
		{0, 11, 5, true, true},
		{10, 20, 5, true, true},
		{10, 20, 100, true, false},
		{20, 30, 100, false, false},
	} {
		f := listed(c.base, c.end, 0, 1, 0)
		f.Index = &segment.Index{Header: segment.Header{LeaderEpoch: c.epoch}}
		if f.SpansRestore(points) != c.spans || f.Retired(points) != c.retired {
			t.Errorf("%+v: spans %v, retired %v", c, f.SpansRestore(points), f.Retired(points))
		}
	}
}
