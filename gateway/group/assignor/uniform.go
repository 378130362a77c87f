package assignor

import (
	"cmp"
	"slices"

	"github.com/varvelog/varve/gateway/group"
)

// assignUniform evens out the number of partitions that members hold, over all
// topics: nobody keeps a partition that a member with two fewer could take.
func assignUniform(members []Member) [][]group.Partition {
	current := currentOwners(members)
	load := make([]int, len(members))
	var deals []*deal
	for _, p := range pools(members, false) {
		deals = append(deals, keepCurrent(p, current, load))
	}
	// Topics with few subscribers go first, as they leave the least choice.
	slices.SortStableFunc(deals, func(a, b *deal) int { return cmp.Compare(len(a.subscribers), len(b.subscribers)) })
	for _, d := range deals {
		for _, partition := range d.free {
			d.give(d.lightest(), partition)
		}
	}
	// Each move lowers the sum of the squared loads, so this ends.
	for moved := true; moved; {
		moved = false
		for _, d := range deals {
			for d.moveOne() {
				moved = true
			}
		}
	}
	shares := make([][]group.Partition, len(members))
	for _, d := range deals {
		for seat, i := range d.subscribers {
			shares[i] = append(shares[i], d.held[seat]...)
		}
	}
	return sorted(shares)
}

// A deal is one pool being shared out. A seat is a position among its subscribers.
type deal struct {
	*pool
	held [][]group.Partition // by seat
	free []group.Partition
	load []int // by member, shared by all deals
}

func keepCurrent(p *pool, current owners, load []int) *deal {
	d := &deal{pool: p, held: make([][]group.Partition, len(p.subscribers)), load: load}
	for _, t := range p.topics {
		for index := range t.Partitions {
			partition := group.Partition{Topic: t.ID, Index: index}
			if seat, ok := current.seat(p, partition); ok {
				d.give(seat, partition)
			} else {
				d.free = append(d.free, partition)
			}
		}
	}
	return d
}

func (d *deal) loadAt(seat int) int { return d.load[d.subscribers[seat]] }

func (d *deal) give(seat int, partition group.Partition) {
	d.held[seat] = append(d.held[seat], partition)
	d.load[d.subscribers[seat]]++
}

func (d *deal) lightest() int {
	best := 0
	for seat := range d.subscribers {
		if d.loadAt(seat) < d.loadAt(best) {
			best = seat
		}
	}
	return best
}

// moveOne passes a partition from the heaviest holder to the lightest subscriber, if that helps.
func (d *deal) moveOne() bool {
	to := d.lightest()
	from := to
	for seat, held := range d.held {
		if len(held) > 0 && d.loadAt(seat) > d.loadAt(from) {
			from = seat
		}
	}
	if d.loadAt(from)-d.loadAt(to) < 2 {
		return false
	}
	last := len(d.held[from]) - 1
	d.give(to, d.held[from][last])
	d.held[from] = d.held[from][:last]
	d.load[d.subscribers[from]]--
	return true
}
