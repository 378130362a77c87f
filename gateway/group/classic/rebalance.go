package classic

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/gateway/group"
)

// rebalance opens the join phase, unless it is open, and closes it again if every member has already joined.
func (g *Group) rebalance(now time.Time) {
	if g.state != group.PreparingRebalance {
		for _, m := range g.members {
			m.owesSync = false
			if m.syncing != 0 {
				g.refuseParked(m, group.ErrRebalancing)
				m.renew(now)
			}
		}
		g.enter(now, group.PreparingRebalance)
	}
	g.closeJoinPhaseIfReady(now)
}

func (g *Group) enter(now time.Time, state group.State) {
	g.state = state
	g.revision++
	g.resetPhaseDeadline(now)
}

func (g *Group) resetPhaseDeadline(now time.Time) {
	g.phaseDeadline = time.Time{}
	if g.state != group.PreparingRebalance && g.state != group.CompletingRebalance {
		return
	}
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	g.phaseDeadline = now.Add(longest)
}

func (g *Group) closeJoinPhaseIfReady(now time.Time) {
	if g.state != group.PreparingRebalance {
		return
	}
	waiting := len(g.pendingIDs) > 0 || !g.delayUntil.IsZero() ||
		slices.ContainsFunc(g.members, func(m *member) bool { return m.joining == 0 })
	if !waiting || len(g.members) == 0 {
		g.closeJoinPhase(now)
	}
}

// closeJoinPhase starts the next generation. Members that have not rejoined are removed, except static ones, which stay
// until their sessions time out.
func (g *Group) closeJoinPhase(now time.Time) {
	g.delayUntil = time.Time{}
	g.removeIf(func(m *member) bool { return m.joining == 0 && m.InstanceID == "" })
	if len(g.members) == 0 {
		g.generation++
		g.protocol = ""
		g.enter(now, group.Empty)
		return
	}
	if g.leader == nil || g.leader.joining == 0 {
		i := slices.IndexFunc(g.members, func(m *member) bool { return m.joining != 0 })
		if i < 0 {
			g.resetPhaseDeadline(now)
			return
		}
		g.leader = g.members[i]
	}
	g.generation++
	g.protocol = g.electProtocol()
	g.enter(now, group.CompletingRebalance)
	for _, m := range g.members {
		m.assignment = nil
		m.newcomer = false
		m.owesSync = true
	}
	for _, m := range g.members {
		if m.joining != 0 {
			g.replies = append(g.replies, Reply{Ticket: m.joining, Join: g.joinResult(m)})
			m.joining = 0
			m.renew(now)
		}
	}
}

// electProtocol lets each member vote for its favourite among the protocols that all offer. A tie goes to the first to
// reach that many votes.
func (g *Group) electProtocol() string {
	votes := map[string]int{}
	winner, most := "", 0
	for _, m := range g.members {
		name := m.protocols[slices.IndexFunc(m.protocols, g.shared)].Name
		if votes[name]++; votes[name] > most {
			winner, most = name, votes[name]
		}
	}
	return winner
}

// SyncRequest asks for a member's assignment. The leader's carries everyone's.
type SyncRequest struct {
	group.Identity
	Generation int32
	// ProtocolType and Protocol are checked unless nil.
	ProtocolType, Protocol *string
	Assignments            map[string][]byte
}

// SyncResult is one member's share of a generation.
type SyncResult struct {
	ProtocolType string
	Protocol     string
	Assignment   []byte
}

// Sync answers once the leader has supplied the generation's assignments.
func (g *Group) Sync(now time.Time, ticket Ticket, req SyncRequest) {
	if err := g.sync(now, ticket, req); err != nil {
		g.replies = append(g.replies, Reply{Ticket: ticket, Err: err})
	}
}

func (g *Group) sync(now time.Time, ticket Ticket, req SyncRequest) error {
	m, err := g.findCurrent(req.Identity, req.Generation)
	if err != nil {
		return err
	}
	if (req.ProtocolType != nil && *req.ProtocolType != g.protocolType) ||
		(req.Protocol != nil && *req.Protocol != g.protocol) {
		return group.ErrInconsistentProtocol
	}
	if g.state == group.PreparingRebalance {
		return group.ErrRebalancing
	}
	if g.state == group.CompletingRebalance && m == g.leader {
		if err := g.assign(req.Assignments); err != nil {
			return err
		}
	}
	g.refuseParked(m, group.ErrRebalancing)
	m.syncing, m.owesSync = ticket, false
	if g.state != group.Stable {
		return nil
	}
	for _, m := range g.members {
		if m.syncing != 0 {
			result := SyncResult{ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: m.assignment}
			g.replies = append(g.replies, Reply{Ticket: m.syncing, Sync: result})
			m.syncing = 0
			m.renew(now)
		}
	}
	return nil
}

// assign records the leader's assignments, which makes the group stable. The phase's deadline still applies to the
// members that have yet to sync.
func (g *Group) assign(assignments map[string][]byte) error {
	size := 0
	for _, m := range g.members {
		size += len(assignments[m.MemberID])
	}
	if size > group.MaxGroupBytes {
		return fmt.Errorf("%w: assignments of %d bytes, limit %d", group.ErrTooLarge, size, group.MaxGroupBytes)
	}
	for _, m := range g.members {
		m.assignment = bytes.Clone(assignments[m.MemberID])
	}
	g.state = group.Stable
	g.revision++
	return nil
}

// Bytes returns the most that the request can add to Group.Bytes.
func (r SyncRequest) Bytes() (n int64) {
	for _, assignment := range r.Assignments {
		n += int64(len(assignment))
	}
	return n
}
