package assignor

import (
	"cmp"
	"slices"

	"github.com/varvelog/varve/gateway/group"
)

// assignUniform evens out the number of partitions that members hold, over all topics: nobody keeps a partition that a
// member with two fewer could take.
func assignUniform(members []Member) [][]group.Partition {
	current := currentOwners(members)
	load := make([]int, len(members))
	var assignments []*poolAssignment
	for _, p := range pools(members, false) {
		assignments = append(assignments, keepCurrent(p, current, load))
	}
	// Topics with few subscribers go first, as they leave the least choice.
	slices.SortStableFunc(assignments, func(x, y *poolAssignment) int {
		return cmp.Compare(len(x.subscribers), len(y.subscribers))
	})
	for _, a := range assignments {
		for _, partition := range a.free {
			a.give(a.leastLoaded(), partition)
		}
	}
	// Each move lowers the sum of the squared loads, so this ends.
	for moved := true; moved; {
		moved = false
		for _, a := range assignments {
			for a.moveOne() {
				moved = true
			}
		}
	}
	shares := make([][]group.Partition, len(members))
	for _, a := range assignments {
		for pos, i := range a.subscribers {
			shares[i] = append(shares[i], a.held[pos]...)
		}
	}
	return sorted(shares)
}

// poolAssignment is one pool while it is being shared out. A pos is a position among its subscribers.
type poolAssignment struct {
	*pool
	held [][]group.Partition // by pos
	free []group.Partition
	load []int // by member, shared by all assignments
}

func keepCurrent(p *pool, current owners, load []int) *poolAssignment {
	a := &poolAssignment{pool: p, held: make([][]group.Partition, len(p.subscribers)), load: load}
	for _, t := range p.topics {
		for index := range t.Partitions {
			partition := group.Partition{Topic: t.ID, Index: index}
			if pos, ok := current.ownerPosition(p, partition); ok {
				a.give(pos, partition)
			} else {
				a.free = append(a.free, partition)
			}
		}
	}
	return a
}

func (a *poolAssignment) loadAt(pos int) int { return a.load[a.subscribers[pos]] }

func (a *poolAssignment) give(pos int, partition group.Partition) {
	a.held[pos] = append(a.held[pos], partition)
	a.load[a.subscribers[pos]]++
}

func (a *poolAssignment) leastLoaded() int {
	best := 0
	for pos := range a.subscribers {
		if a.loadAt(pos) < a.loadAt(best) {
			best = pos
		}
	}
	return best
}

// moveOne passes a partition from the most loaded subscriber that has one to the least loaded, if that helps.
func (a *poolAssignment) moveOne() bool {
	to := a.leastLoaded()
	from := to
	for pos, held := range a.held {
		if len(held) > 0 && a.loadAt(pos) > a.loadAt(from) {
			from = pos
		}
	}
	if a.loadAt(from)-a.loadAt(to) < 2 {
		return false
	}
	last := len(a.held[from]) - 1
	a.give(to, a.held[from][last])
	a.held[from] = a.held[from][:last]
	a.load[a.subscribers[from]]--
	return true
}
