package history

import (
	"slices"
	"testing"
)

func TestTransfersAreJudged(t *testing.T) {
	// The teller aborts order 0, then commits it. It never learns the outcome of its first try at order 1, and commits
	// a second.
	const aborted, first, doubtful, second = 0, 1, 2, 3
	type kinds = []Kind
	for name, c := range map[string]struct {
		// Each entry in these lists stands for one leg of that transfer.
		log, seen       []int
		resumed, offset int64
		want            kinds
	}{
		"sound": {
			log: []int{first, first, second, second}, seen: []int{first}, resumed: 1, offset: 2,
		},
		"aborted record read": {
			log:     []int{first, first, second, second},
			seen:    []int{aborted},
			resumed: 1,
			offset:  2,
			want:    kinds{AbortedRead},
		},
		"read, and then aborted": {
			log:     []int{first, first, second, second},
			seen:    []int{doubtful},
			resumed: 1,
			offset:  2,
			want:    kinds{AbortedRead},
		},
		"one leg": {log: []int{first, second, second}, resumed: 1, offset: 2, want: kinds{Torn}},
		"a leg twice": {
			log: []int{first, first, first, second, second}, resumed: 1, offset: 2, want: kinds{Repeated},
		},
		"records without the offset": {
			log: []int{first, first, second, second}, resumed: 1, offset: 1, want: kinds{Torn},
		},
		"an order served twice": {
			log: []int{first, first, doubtful, doubtful, second, second}, resumed: 1, offset: 2, want: kinds{Torn},
		},
		"the offset without records": {
			log: []int{first, first, second, second}, resumed: 1, offset: 3, want: kinds{Torn},
		},
		"a commit gone whole": {log: []int{first, first}, resumed: 1, offset: 1, want: kinds{CommitLost}},
		"resumed too early":   {log: []int{first, first, second, second}, offset: 2, want: kinds{CommitLost}},
	} {
		t.Run(name, func(t *testing.T) {
			h := NewTransfers()
			tries := []Transfer{h.Begin("a", 0), h.Begin("a", 0), h.Begin("a", 1), h.Begin("a", 1)}
			h.Committing(tries[first])
			h.Committed(tries[first])
			h.Committing(tries[doubtful])
			h.Resumed("a", c.resumed)
			h.Committing(tries[second])
			h.Committed(tries[second])
			for _, i := range c.seen {
				h.Saw(Leg{Transfer: tries[i]})
			}
			var log []Leg
			for n, i := range c.log {
				log = append(log, Leg{Transfer: tries[i], Side: n % LegsPerTransfer})
			}
			h.Finish(log, map[string]int64{"a": c.offset})
			var got kinds
			for _, v := range h.Check() {
				got = append(got, v.Kind)
			}
			if got = slices.Compact(got); !slices.Equal(got, c.want) {
				t.Errorf("found %q, want %q", h.Check(), c.want)
			}
		})
	}
}
