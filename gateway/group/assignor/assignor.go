// Package assignor shares partitions among the members of a consumer-protocol group (KIP-848). Both assignors are
// deterministic, and sticky: they leave a partition where it is unless balance needs it elsewhere.
package assignor

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/varvelog/varve/gateway/group"
)

// Topic is a topic that can be assigned.
type Topic struct {
	ID         group.TopicID
	Partitions int32
}

// Member is what an assignor knows of a member.
type Member struct {
	Topics []Topic // without repeats
	// Current is the member's last share. No partition is in two members' shares.
	Current []group.Partition
}

// Func returns a sorted share for each member, in the order of members. Every partition of a subscribed topic goes to
// exactly one subscriber.
type Func func(members []Member) [][]group.Partition

// Default names the assignor of a group whose members ask for none.
const Default = "uniform"

// Named returns the assignor that clients know by name, or nil.
func Named(name string) Func {
	switch name {
	case Default:
		return assignUniform
	case "range":
		return assignRange
	default:
		return nil
	}
}

// A pool is a set of topics that have the same subscribers.
type pool struct {
	topics      []Topic
	subscribers []int // indexes of members, ascending
}

// pools divides the topics by their subscribers and, if bySize, by their number of partitions.
func pools(members []Member, bySize bool) []*pool {
	subscribers := map[Topic][]int{}
	for i, m := range members {
		for _, t := range m.Topics {
			subscribers[t] = append(subscribers[t], i)
		}
	}
	var all []*pool
	byKey := map[string]*pool{}
	byID := func(a, b Topic) int { return bytes.Compare(a.ID[:], b.ID[:]) }
	for _, t := range slices.SortedFunc(maps.Keys(subscribers), byID) {
		var key []byte
		if bySize {
			key = binary.AppendUvarint(key, uint64(t.Partitions))
		}
		for _, i := range subscribers[t] {
			key = binary.AppendUvarint(key, uint64(i))
		}
		p := byKey[string(key)]
		if p == nil {
			p = &pool{subscribers: subscribers[t]}
			byKey[string(key)] = p
			all = append(all, p)
		}
		p.topics = append(p.topics, t)
	}
	return all
}

// owners maps each partition to the index of the member that has it.
type owners map[group.Partition]int

func currentOwners(members []Member) owners {
	o := owners{}
	for i, m := range members {
		for _, p := range m.Current {
			o[p] = i
		}
	}
	return o
}

// ownerPosition returns the position of the partition's owner among the pool's subscribers, if it is one of them.
func (o owners) ownerPosition(p *pool, partition group.Partition) (int, bool) {
	owner, ok := o[partition]
	if !ok {
		return 0, false
	}
	return slices.BinarySearch(p.subscribers, owner)
}

func sorted(shares [][]group.Partition) [][]group.Partition {
	for _, share := range shares {
		slices.SortFunc(share, group.Partition.Compare)
	}
	return shares
}
