package classic

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/varvelog/varve/gateway/group"
)

// Member is a member as others see it. Its slices must not be changed.
type Member struct {
	group.Identity
	Client     group.Client
	Metadata   []byte
	Assignment []byte
}

// Description is a group as administrators see it. The protocol and the members' metadata are given only while the
// group is stable.
type Description struct {
	State        group.State
	ProtocolType string
	Protocol     string
	Members      []Member
}

// Describe returns the group's present state.
func (g *Group) Describe() Description {
	d := Description{
		State:        g.state,
		ProtocolType: g.protocolType,
		Members:      g.describeMembers(g.state == group.Stable),
	}
	if g.state == group.Stable {
		d.Protocol = g.protocol
	}
	return d
}

func (g *Group) describeMembers(withMetadata bool) []Member {
	members := make([]Member, len(g.members))
	for i, m := range g.members {
		members[i] = Member{Identity: m.Identity, Client: m.client, Assignment: m.assignment}
		if withMetadata {
			members[i].Metadata = m.metadata(g.protocol)
		}
	}
	return members
}

// Subscriptions returns the names of the topics that the members consume. It reports false if it cannot tell, because
// they are not consumers or their metadata cannot be read.
func (g *Group) Subscriptions() (map[string]bool, bool) {
	if len(g.members) > 0 && g.protocolType != group.ConsumerProtocolType {
		return nil, false
	}
	topics := map[string]bool{}
	for _, m := range g.members {
		for _, p := range m.protocols {
			// Every version of the consumer protocol starts with its number and the topics.
			r := kbin.Reader{Src: p.Metadata}
			r.Int16()
			for range r.ArrayLen() {
				topics[r.String()] = true
			}
			if !r.Ok() {
				return nil, false
			}
		}
	}
	return topics, true
}
