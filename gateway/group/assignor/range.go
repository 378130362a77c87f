package assignor

import "github.com/varvelog/varve/gateway/group"

// assignRange shares out each topic evenly by itself. Topics with the same subscribers and size are co-partitioned: one
// member gets the same index of each, which is what a stream join over them needs.
func assignRange(members []Member) [][]group.Partition {
	current := currentOwners(members)
	shares := make([][]group.Partition, len(members))
	for _, p := range pools(members, true) {
		for pos, indexes := range shareIndexes(p, current) {
			i := p.subscribers[pos]
			for _, t := range p.topics {
				for _, index := range indexes {
					shares[i] = append(shares[i], group.Partition{Topic: t.ID, Index: index})
				}
			}
		}
	}
	return sorted(shares)
}

// shareIndexes returns the partition indexes of each of the pool's subscribers.
func shareIndexes(p *pool, current owners) [][]int32 {
	size := int(p.topics[0].Partitions)
	quota, spare := size/len(p.subscribers), size%len(p.subscribers)
	held := make([][]int32, len(p.subscribers))
	// take gives the index to the subscriber at pos, if that is under its quota or can have one of those left over.
	take := func(pos int, index int32) bool {
		switch n := len(held[pos]); {
		case n == quota && spare > 0:
			spare--
		case n >= quota:
			return false
		}
		held[pos] = append(held[pos], index)
		return true
	}
	keep := func(index int32) bool {
		for _, t := range p.topics {
			if pos, ok := current.ownerPosition(p, group.Partition{Topic: t.ID, Index: index}); ok {
				return take(pos, index)
			}
		}
		return false
	}
	var free []int32
	for index := range int32(size) {
		if !keep(index) {
			free = append(free, index)
		}
	}
	pos := 0
	for _, index := range free {
		for !take(pos, index) {
			pos++
		}
	}
	return held
}
