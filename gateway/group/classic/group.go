// Package classic is the state machine of Kafka's classic group protocol. A rebalance has two phases: all members join
// (join.go), and then their leader computes the assignments and all sync to get theirs (rebalance.go). The members'
// metadata and assignments are opaque bytes, so eager and cooperative consumers, Kafka Connect and others all work
// alike.
//
// A Group is not safe for concurrent use. A join or a sync may have to wait for other members, and is then said to be
// parked. So each comes with a Ticket, and its answer appears in Replies, at once or after a later call. Whenever
// Revision has changed, the caller must store a Snapshot before it passes those replies on.
package classic

import (
	"slices"
	"time"

	"github.com/varvelog/varve/gateway/group"
)

// Ticket pairs a join or a sync with its reply. Zero is not a ticket.
type Ticket uint64

// Reply answers one ticket. Join or Sync is filled in, whichever the request was.
type Reply struct {
	Ticket Ticket
	Err    error
	Join   JoinResult
	Sync   SyncResult
}

// Protocol is an assignor that a member offers, with the member's input to it.
type Protocol struct {
	Name     string
	Metadata []byte
}

type member struct {
	group.Identity
	client           group.Client
	sessionTimeout   time.Duration
	rebalanceTimeout time.Duration
	protocols        []Protocol
	assignment       []byte

	deadline         time.Time
	joining, syncing Ticket // the parked request, if any
	owesSync         bool   // has not asked for this generation's assignment
	newcomer         bool   // has not been part of a generation
}

func (m *member) parked() bool { return m.joining != 0 || m.syncing != 0 }

func (m *member) renew(now time.Time) { m.deadline = now.Add(m.sessionTimeout) }

func (m *member) metadata(protocol string) []byte {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

// Group is one classic group.
type Group struct {
	settings     group.Settings
	state        group.State
	generation   int32
	protocolType string
	protocol     string
	leader       *member

	members    []*member // oldest first
	byID       map[string]*member
	static     map[string]*member
	pendingIDs map[string]time.Time // ids handed out but not yet used, with their deadlines
	offers     map[string]int       // how many members offer each protocol
	bytes      int

	phaseDeadline time.Time // when the join or sync phase stops waiting for late members
	delayUntil    time.Time // set while the first rebalance waits for more members

	revision uint64
	replies  []Reply
}

// New returns an empty group.
func New(settings group.Settings) *Group {
	return &Group{
		settings:   settings,
		state:      group.Empty,
		byID:       map[string]*member{},
		static:     map[string]*member{},
		pendingIDs: map[string]time.Time{},
		offers:     map[string]int{},
	}
}

// State returns the group's phase.
func (g *Group) State() group.State { return g.state }

// ProtocolType returns the type that the members, or the last of them, declared.
func (g *Group) ProtocolType() string { return g.protocolType }

// Revision rises with each change that has to be stored.
func (g *Group) Revision() uint64 { return g.revision }

// Replies returns the answers that have become ready, once each.
func (g *Group) Replies() []Reply {
	replies := g.replies
	g.replies = nil
	return replies
}

func (g *Group) find(id group.Identity) (*member, error) {
	return group.Find(id, g.byID, g.static)
}

func (g *Group) findCurrent(id group.Identity, generation int32) (*member, error) {
	m, err := g.find(id)
	if err == nil && generation != g.generation {
		return nil, group.ErrStaleGeneration
	}
	return m, err
}

func (g *Group) add(m *member) {
	g.members = append(g.members, m)
	g.index(m)
}

func (g *Group) index(m *member) {
	g.byID[m.MemberID] = m
	if m.InstanceID != "" {
		g.static[m.InstanceID] = m
	}
	for _, p := range m.protocols {
		g.offers[p.Name]++
	}
	g.bytes += memberBytes(m.Identity, m.client, m.protocols)
}

func (g *Group) unindex(m *member) {
	delete(g.byID, m.MemberID)
	delete(g.static, m.InstanceID)
	for _, p := range m.protocols {
		if g.offers[p.Name]--; g.offers[p.Name] == 0 {
			delete(g.offers, p.Name)
		}
	}
	g.bytes -= memberBytes(m.Identity, m.client, m.protocols)
}

func memberBytes(id group.Identity, client group.Client, protocols []Protocol) int {
	n := len(id.MemberID) + len(id.InstanceID) + len(client.ID) + len(client.Host)
	for _, p := range protocols {
		n += len(p.Name) + len(p.Metadata)
	}
	return n
}

// removeIf drops the members that gone selects and reports whether there were any.
func (g *Group) removeIf(gone func(*member) bool) bool {
	before := len(g.members)
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if !gone(m) {
			return false
		}
		g.refuseParked(m, group.ErrUnknownMember)
		g.unindex(m)
		if g.leader == m {
			g.leader = nil
		}
		g.revision++
		return true
	})
	return len(g.members) < before
}

func (g *Group) refuseParked(m *member, err error) {
	for _, ticket := range []Ticket{m.joining, m.syncing} {
		if ticket != 0 {
			g.replies = append(g.replies, Reply{Ticket: ticket, Err: err})
		}
	}
	m.joining, m.syncing = 0, 0
}

// Bytes returns about how much memory the group's members take.
func (g *Group) Bytes() int64 {
	n := g.bytes + len(g.protocolType) + (len(g.members)+len(g.pendingIDs))*group.MemberOverheadBytes
	for _, m := range g.members {
		n += len(m.assignment)
	}
	return int64(n)
}
