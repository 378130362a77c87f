package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
)

// Kind is a guarantee that can be broken.
type Kind string

// The kinds of violation.
const (
	Lost        Kind = "a record was lost"
	Repeated    Kind = "a record was stored twice"
	Reordered   Kind = "a producer's records were reordered"
	Invented    Kind = "a record was never sent there"
	TwoRecords  Kind = "an offset names two records"
	Skipped     Kind = "a consumer skipped"
	Rewound     Kind = "a consumer rewound"
	OffsetLost  Kind = "a group's committed offset was lost"
	StaleEnd    Kind = "a log's end left out an acknowledged record"
	ClientError Kind = "a client got an error that it cannot retry"
)

// Violation is one broken guarantee.
type Violation struct {
	Kind   Kind
	Detail string
}

func (v Violation) String() string { return string(v.Kind) + ": " + v.Detail }

// examplesPerKind keeps a report readable, since one bug breaks a check many times over.
const examplesPerKind = 5

type report func(kind Kind, format string, args ...any)

var rules = []func(*History, report){
	(*History).checkPlaces,
	(*History).checkSurvival,
	(*History).checkReadings,
	(*History).checkGroupOffsets,
	(*History).checkEnds,
	(*History).checkComplaints,
}

// Check returns the first few violations of each kind. It may be called at any time: only the search for lost records
// waits for Finish.
func (h *History) Check() []Violation {
	h.mu.Lock()
	defer h.mu.Unlock()
	var found []Violation
	counts := map[Kind]int{}
	for _, rule := range rules {
		rule(h, func(kind Kind, format string, args ...any) {
			if counts[kind]++; counts[kind] <= examplesPerKind {
				found = append(found, Violation{kind, fmt.Sprintf(format, args...)})
			}
		})
	}
	return found
}

// claims yields every statement about a record's position that a client was given, along with who was given it.
func (h *History) claims(yield func(Entry, string) bool) {
	for _, a := range h.acknowledgements {
		if !yield(a.Entry, "its producer") {
			return
		}
	}
	for _, r := range h.readings {
		for _, e := range r.entries {
			if !yield(e, r.reader) {
				return
			}
		}
	}
	for place, id := range h.final {
		if !yield(Entry{id, place}, "the final log") {
			return
		}
	}
}

func (h *History) checkPlaces(broken report) {
	ids, places := map[Place]ID{}, map[ID]Place{}
	for e, witness := range h.claims {
		if partition, sent := h.sent[e.ID]; !sent || partition != e.Partition {
			broken(Invented, "%s has %v at %v", witness, e.ID, e.Place)
		}
		if other, taken := ids[e.Place]; !taken {
			ids[e.Place] = e.ID
		} else if other != e.ID {
			broken(TwoRecords, "%v is %v, and for %s it is %v", e.Place, other, witness, e.ID)
		}
		if other, placed := places[e.ID]; !placed {
			places[e.ID] = e.Place
		} else if other != e.Place {
			broken(Repeated, "%v is at %v, and for %s at %v", e.ID, other, witness, e.Place)
		}
	}

	type stream struct {
		producer  string
		partition int32
	}
	last := map[stream]int{}
	byOffset := func(a, b Place) int { return cmp.Compare(a.Offset, b.Offset) }
	for _, place := range slices.SortedFunc(maps.Keys(ids), byOffset) {
		id := ids[place]
		s := stream{id.Producer, place.Partition}
		if before, seen := last[s]; seen && id.Serial < before {
			broken(Reordered, "%v at %v follows serial %d", id, place, before)
		}
		last[s] = id.Serial
	}
}

func (h *History) checkSurvival(broken report) {
	if h.final == nil {
		return
	}
	for e, witness := range h.claims {
		if h.final[e.Place] != e.ID {
			broken(Lost, "%s was told of %v at %v, and the final log does not have it there", witness, e.ID, e.Place)
		}
	}
}

func (h *History) checkReadings(broken report) {
	for _, r := range h.readings {
		next := r.from
		for _, e := range r.entries {
			if e.Offset > next.Offset {
				broken(Skipped, "%s was at %v and got offset %d", r.reader, next, e.Offset)
			} else if e.Offset < next.Offset {
				broken(Rewound, "%s was at %v and got offset %d", r.reader, next, e.Offset)
			}
			next.Offset = e.Offset + 1
		}
	}
}

// checkGroupOffsets checks that no committed offset is lost. A lookup must find the last commit that was acknowledged
// before the lookup began, or a commit that may have taken effect after that one.
func (h *History) checkGroupOffsets(broken report) {
	byPlace, acknowledged := map[Place][]*commit{}, map[int32][]*commit{}
	for _, c := range h.commits {
		byPlace[c.Place] = append(byPlace[c.Place], c)
		if c.acknowledged {
			acknowledged[c.Partition] = append(acknowledged[c.Partition], c)
		}
	}
	for _, commits := range acknowledged {
		slices.SortFunc(commits, func(a, b *commit) int { return cmp.Compare(a.ended, b.ended) })
	}
	for _, l := range h.offsetLookups {
		last, commits := &commit{}, acknowledged[l.Partition]
		if n := sort.Search(len(commits), func(i int) bool { return commits[i].ended > l.began }); n > 0 {
			last = commits[n-1]
		}
		// A refusal such as a timeout does not say that the commit will not land.
		mayBeLater := func(c *commit) bool { return c.unanswered || !c.acknowledged || c.ended > last.began }
		if l.Offset != last.Offset && !slices.ContainsFunc(byPlace[l.Place], mayBeLater) {
			broken(OffsetLost, "a lookup found %v after offset %d was committed", l.Place, last.Offset)
		}
	}
}

func (h *History) checkEnds(broken report) {
	ends, unseen := map[int32]int64{}, h.acknowledgements
	byBeginning := func(a, b lookup) int { return cmp.Compare(a.began, b.began) }
	for _, l := range slices.SortedFunc(slices.Values(h.endLookups), byBeginning) {
		for ; len(unseen) > 0 && unseen[0].at < l.began; unseen = unseen[1:] {
			ends[unseen[0].Partition] = max(ends[unseen[0].Partition], unseen[0].Offset+1)
		}
		if l.Offset < ends[l.Partition] {
			broken(StaleEnd, "a lookup found %v after offset %d was acknowledged", l.Place, ends[l.Partition]-1)
		}
	}
}

func (h *History) checkComplaints(broken report) {
	for _, complaint := range h.complaints {
		broken(ClientError, "%s", complaint)
	}
}
