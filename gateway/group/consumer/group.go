// Package consumer is the state machine of the consumer group protocol (KIP-848). The coordinator computes a target
// assignment for each member (target.go), and moves the member toward it step by step, in the answers to its heartbeats
// (heartbeat.go). A partition goes to its next owner only once the last one has reported giving it up, or has been
// removed.
//
// A Group is not safe for concurrent use. Whenever Revision has changed, the caller must store a Snapshot before it
// answers a heartbeat.
package consumer

import (
	"maps"
	"slices"
	"time"

	"github.com/varvelog/varve/gateway/group"
)

// Member epochs with a meaning of their own.
const (
	JoinEpoch  = 0
	LeaveEpoch = -1
	// PauseEpoch is how a static member leaves. Its partitions are kept for it for one session timeout.
	PauseEpoch = -2
)

// grants maps partitions to the member epoch at which they were assigned.
type grants map[group.Partition]int32

func (g grants) sorted() []group.Partition {
	return slices.SortedFunc(maps.Keys(g), group.Partition.Compare)
}

// profile is what a member's heartbeats say about it.
type profile struct {
	group.Identity
	client           group.Client
	rack             string
	rebalanceTimeout time.Duration
	topicNames       []string // sorted
	pattern          string
	assignor         string
}

func (p *profile) bytes() int {
	n := len(p.MemberID) + len(p.InstanceID) + len(p.client.ID) + len(p.client.Host) + len(p.rack) + len(p.pattern)
	for _, name := range p.topicNames {
		n += len(name) + 1
	}
	return n
}

type member struct {
	profile
	epoch         int32
	previousEpoch int32             // still accepted, in case the reply that raised it was lost
	target        []group.Partition // sorted
	assigned      grants
	revoking      grants // the member has been told to give these up, and has not yet confirmed it

	deadline       time.Time
	revokeDeadline time.Time
}

// Group is one consumer-protocol group.
type Group struct {
	settings group.Settings
	epoch    int32 // rises with each new target
	assignor string
	// topicsDigest covers the subscribed topics as they were when the target was computed.
	topicsDigest uint64

	members map[string]*member
	static  map[string]*member
	owners  map[group.Partition]*member // of assigned and revoking partitions
	bytes   int

	// topicSet is the one that the group last looked at.
	topicSet *TopicSet
	patterns map[string]*pattern
	// outdated means that members have changed since the target was computed.
	outdated bool
	revision uint64
}

// New returns an empty group.
func New(settings group.Settings) *Group {
	return &Group{
		settings: settings,
		epoch:    1,
		members:  map[string]*member{},
		static:   map[string]*member{},
		owners:   map[group.Partition]*member{},
		patterns: map[string]*pattern{},
	}
}

// State returns the group's phase.
func (g *Group) State() group.State {
	if len(g.members) == 0 {
		return group.Empty
	}
	if g.outdated {
		return group.Reconciling
	}
	for _, m := range g.members {
		if !g.reconciled(m) {
			return group.Reconciling
		}
	}
	return group.Stable
}

// reconciled reports whether the member has reached its target.
func (g *Group) reconciled(m *member) bool {
	return m.epoch == g.epoch && len(m.revoking) == 0 && len(m.assigned) == len(m.target)
}

// ProtocolType returns the only type that this protocol has.
func (g *Group) ProtocolType() string { return group.ConsumerProtocolType }

// Revision rises with each change that has to be stored.
func (g *Group) Revision() uint64 { return g.revision }

func (g *Group) find(id group.Identity) (*member, error) {
	return group.Find(id, g.members, g.static)
}

func (g *Group) index(m *member) {
	g.members[m.MemberID] = m
	if m.InstanceID != "" {
		g.static[m.InstanceID] = m
	}
	g.bytes += m.bytes()
}

func (g *Group) unindex(m *member) {
	delete(g.members, m.MemberID)
	delete(g.static, m.InstanceID)
	g.bytes -= m.bytes()
}

func (g *Group) remove(m *member) {
	g.release(m.assigned)
	g.release(m.revoking)
	g.unindex(m)
	g.outdated = true
	g.revision++
}

// release frees partitions for other members.
func (g *Group) release(partitions grants) {
	for p := range partitions {
		delete(g.owners, p)
	}
	clear(partitions)
}

func (g *Group) sortedMembers() []*member {
	members := make([]*member, 0, len(g.members))
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		members = append(members, g.members[id])
	}
	return members
}

// partitionBytes is about what a partition takes in a target, a member's grants and the map of owners.
const partitionBytes = 96

// Bytes returns about how much memory the group's members take.
func (g *Group) Bytes() int64 {
	return int64(g.bytes + len(g.members)*group.MemberOverheadBytes + len(g.owners)*partitionBytes)
}
