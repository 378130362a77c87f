package history

import (
	"slices"
	"testing"
)

func entry(serial int, offset int64) Entry { return Entry{ID{"p", serial}, Place{0, offset}} }

func acknowledge(h *History, entries ...Entry) {
	for _, e := range entries {
		h.Acknowledged(e)
	}
}

func read(h *History, from int64, entries ...Entry) {
	reading := h.BeginReading("reader", Place{0, from})
	for _, e := range entries {
		reading.Saw(e)
	}
}

func commitOffset(h *History, offset int64) { h.Committing(Place{0, offset})(true, false) }

func TestCheck(t *testing.T) {
	a, b, c := entry(0, 0), entry(1, 1), entry(2, 2)
	for name, tc := range map[string]struct {
		events func(*History)
		want   []Kind
	}{
		"a clean run": {events: func(h *History) {
			acknowledge(h, a, b, c)
			read(h, 0, a, b, c)
			read(h, 1, b)
			h.FoundOffset(Place{0, 0}, h.Now())
			commitOffset(h, 3)
			h.FoundOffset(Place{0, 3}, h.Now())
			h.FoundEnd(Place{0, 3}, h.Now())
			h.Finish([]Entry{a, b, c})
		}},
		"a stored record that was never acknowledged": {
			events: func(h *History) { acknowledge(h, a); h.Finish([]Entry{a, b}) },
		},
		"an acknowledged record is gone": {
			func(h *History) { acknowledge(h, a, b); h.Finish([]Entry{a}) }, []Kind{Lost},
		},
		"the whole log is gone":     {func(h *History) { acknowledge(h, a); h.Finish(nil) }, []Kind{Lost}},
		"a consumed record is gone": {func(h *History) { read(h, 0, a, b); h.Finish([]Entry{a}) }, []Kind{Lost}},
		"a retry is stored again":   {func(h *History) { h.Finish([]Entry{a, entry(0, 1)}) }, []Kind{Repeated}},
		"two records change places": {
			func(h *History) { acknowledge(h, entry(1, 0), entry(0, 1)) }, []Kind{Reordered},
		},
		"an offset is given twice": {
			func(h *History) { acknowledge(h, a); read(h, 0, entry(1, 0)) }, []Kind{TwoRecords},
		},
		"a record that nobody sent":  {func(h *History) { read(h, 0, entry(9, 0)) }, []Kind{Invented}},
		"a record in another place":  {func(h *History) { acknowledge(h, Entry{a.ID, Place{1, 0}}) }, []Kind{Invented}},
		"a consumer skips":           {func(h *History) { read(h, 0, a, c) }, []Kind{Skipped}},
		"a consumer starts too late": {func(h *History) { read(h, 0, b, c) }, []Kind{Skipped}},
		"a consumer rewinds":         {func(h *History) { read(h, 0, a, b, a) }, []Kind{Rewound}},
		"a client gives up":          {func(h *History) { h.Complain("out of range") }, []Kind{ClientError}},
		"an older offset comes back": {
			func(h *History) { commitOffset(h, 1); commitOffset(h, 2); h.FoundOffset(Place{0, 1}, h.Now()) },
			[]Kind{OffsetLost},
		},
		"the offset is forgotten": {
			func(h *History) { commitOffset(h, 1); h.FoundOffset(Place{0, 0}, h.Now()) }, []Kind{OffsetLost},
		},
		"an offset that nobody committed": {
			func(h *History) { commitOffset(h, 1); h.FoundOffset(Place{0, 2}, h.Now()) }, []Kind{OffsetLost},
		},
		"a lookup overlaps a commit": {events: func(h *History) {
			commitOffset(h, 1)
			began := h.Now()
			commitOffset(h, 2)
			h.FoundOffset(Place{0, 1}, began)
			h.FoundOffset(Place{0, 2}, began)
		}},
		"a commit in flight shows": {
			events: func(h *History) { h.Committing(Place{0, 1}); h.FoundOffset(Place{0, 1}, h.Now()) },
		},
		"an unanswered commit lands late": {events: func(h *History) {
			h.Committing(Place{0, 1})(true, true)
			commitOffset(h, 2)
			h.FoundOffset(Place{0, 1}, h.Now())
		}},
		"the end is stale": {
			func(h *History) { acknowledge(h, a, b); h.FoundEnd(Place{0, 1}, h.Now()) }, []Kind{StaleEnd},
		},
		"a lookup of the end overlaps a write": {events: func(h *History) {
			began := h.Now()
			acknowledge(h, a)
			h.FoundEnd(Place{0, 0}, began)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var h History
			for _, e := range []Entry{a, b, c} {
				h.Sent(e.ID, e.Partition)
			}
			tc.events(&h)
			violations := h.Check()
			var got []Kind
			for _, v := range violations {
				got = append(got, v.Kind)
			}
			if !slices.Equal(slices.Compact(got), tc.want) {
				t.Errorf("Check() = %v, want kinds %q", violations, tc.want)
			}
		})
	}
}
