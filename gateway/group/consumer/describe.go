package consumer

import (
	"cmp"
	"maps"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/assignor"
)

// Member is a member as administrators see it. Its slices are sorted and must not be changed.
type Member struct {
	group.Identity
	Client     group.Client
	Rack       string
	Epoch      int32
	TopicNames []string
	Pattern    string
	Assigned   []group.Partition
	Target     []group.Partition
}

// Description is a group as administrators see it.
type Description struct {
	State group.State
	// Epoch is ahead of TargetEpoch when a member has left, until the next heartbeat computes a new target.
	Epoch, TargetEpoch int32
	Assignor           string
	Members            []Member
}

// Describe returns the group's present state.
func (g *Group) Describe() Description {
	d := Description{State: g.State(), Epoch: g.epoch, TargetEpoch: g.epoch}
	d.Assignor = cmp.Or(g.assignor, assignor.Default)
	if g.outdated {
		d.Epoch++
	}
	if len(g.members) == 0 {
		d.TargetEpoch, d.Assignor = d.Epoch, assignor.Default // there is nothing to compute
	}
	for _, m := range g.sortedMembers() {
		// A partition counts as the member's until it reports having given it up.
		held := maps.Clone(m.assigned)
		maps.Copy(held, m.revoking)
		d.Members = append(d.Members, Member{
			Identity:   m.Identity,
			Client:     m.client,
			Rack:       m.rack,
			Epoch:      m.epoch,
			TopicNames: m.topicNames,
			Pattern:    m.pattern,
			Assigned:   held.sorted(),
			Target:     m.target,
		})
	}
	return d
}
